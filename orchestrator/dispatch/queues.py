"""Where jobs are announced: Redis for workers anywhere, or a worker of our own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict
from importlib.util import find_spec
from typing import Protocol

from hepaflow.db import jobs, nodes
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.orchestrator.settings import Settings
from hepaflow.workers.runtime.gpus import visible_gpus
from hepaflow.workers.threads import ONE_THREAD

NAMES = "cpu", "gpu"

Announced = list[tuple[int, str]]


class Queue(Protocol):
    def lengths(self) -> dict[int, int]:
        """For each priority, the messages that a new one would join."""

    def publish(self, priority: int, announced: Announced) -> None: ...
    def close(self) -> None: ...
    def has_hardware(self) -> bool:
        """Whether someone has provided for this queue's work, so that it may be started unasked."""

    def has_worker(self) -> bool:
        """Whether its jobs can be done at all, if only on a CPU."""


class RedisQueue:
    def __init__(self, site: Installation, url: str, installation: str, queue: str) -> None:
        from hepaflow.workers.runtime.app import make_app
        from hepaflow.workers.runtime.broker import Broker

        self._site, self._broker, self._app, self._queue = site, Broker(url, installation), make_app(url), queue

    def lengths(self) -> dict[int, int]:
        return self._broker.lengths(self._queue)

    def has_hardware(self) -> bool:
        with self._site.engine.connect() as connection:
            return any(node.role == self._queue and not node.standby for node in nodes.alive(connection))

    def has_worker(self) -> bool:
        with self._site.engine.connect() as connection:
            return any(node.role == self._queue for node in nodes.alive(connection))

    def publish(self, priority: int, announced: Announced) -> None:
        from hepaflow.workers.runtime.app import publish

        publish(self._app, self._queue, priority, announced)

    def close(self) -> None:
        self._app.close()
        self._broker.close()


class EmbeddedQueue:
    """Starts its worker when there is first something to do."""

    def __init__(self, site: Installation, slots: int, queue: str) -> None:
        self._site, self._node = site, nodes.Node(nodes.own_name(f"run-{queue}"), queue, slots)
        self._process: subprocess.Popen[str] | None = None

    def start(self) -> subprocess.Popen[str]:
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "hepaflow.workers.runtime.embedded"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | (ONE_THREAD if self._node.role == "cpu" else {}),
                start_new_session=True,
            )
            settings = {"site": asdict(self._site), "node": asdict(self._node)}
            print(json.dumps(settings), file=self._process.stdin, flush=True)
        return self._process

    def has_hardware(self) -> bool:
        return self._node.role == "cpu" or bool(visible_gpus())

    def has_worker(self) -> bool:
        return self._node.role == "cpu" or find_spec("torchvision") is not None

    def lengths(self) -> dict[int, int]:
        return dict.fromkeys(jobs.PRIORITIES, self._exchange([]) if self._process else 0)

    def publish(self, priority: int, announced: Announced) -> None:
        self._exchange(announced)

    def _exchange(self, announced: Announced) -> int:
        process = self.start()
        assert process.stdout
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(announced), file=process.stdin, flush=True)
        if not (reply := process.stdout.readline()):
            raise SetupError("The worker stopped. Nothing is lost: run the same command again.")
        return int(reply)

    def close(self) -> None:
        if self._process:
            # Nothing needs a gentle end: a result is stored whole or not at all.
            with contextlib.suppress(ProcessLookupError, BrokenPipeError), self._process:
                os.killpg(self._process.pid, signal.SIGKILL)
            jobs.release(self._site.engine, self._node.name)
            nodes.leave(self._site.engine, self._node.name)


@contextlib.contextmanager
def open_queues(settings: Settings, site: Installation) -> Iterator[dict[str, Queue]]:
    installation, url = site.join(), settings.broker_url
    with contextlib.ExitStack() as stack:
        queues: dict[str, Queue] = {}
        for name in NAMES:
            queue = RedisQueue(site, url, installation, name) if url else EmbeddedQueue(site, settings.slot_count, name)
            queues[name] = stack.enter_context(contextlib.closing(queue))
        yield queues
