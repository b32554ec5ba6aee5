"""Where jobs are announced: Redis for workers anywhere, or a worker of our own."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from dataclasses import asdict
from typing import Protocol

from db import jobs
from db.errors import SetupError
from db.site import Site
from workers.gpus import visible_gpus
from workers.threads import ONE_THREAD

Announced = list[tuple[int, str]]


class Queue(Protocol):
    def length(self) -> int: ...
    def publish(self, announced: Announced) -> None: ...
    def close(self) -> None: ...
    def has_hardware(self) -> bool:
        """Whether someone has provided for this queue's work, so that it may be started unasked."""


class RedisQueue:
    def __init__(self, url: str, installation: str, queue: str) -> None:
        from workers.app import make_app
        from workers.broker import join_broker

        self._client, self._app = join_broker(url, installation), make_app(url)
        self._queue = queue

    def length(self) -> int:
        return int(self._client.llen(self._queue))

    def has_hardware(self) -> bool:
        from workers.broker import has_worker

        return has_worker(self._client, self._queue)

    def publish(self, announced: Announced) -> None:
        from workers.app import publish

        publish(self._app, announced)

    def close(self) -> None:
        self._app.close()
        self._client.close()


class EmbeddedQueue:
    """Starts its worker when there is first something to do."""

    def __init__(self, site: Site, slots: int, queue: str) -> None:
        self._site, self._slots, self._queue = site, slots, queue
        self._name = f"run-{queue}-{os.getpid()}@{socket.gethostname()}"
        self._process: subprocess.Popen[str] | None = None

    def start(self) -> subprocess.Popen[str]:
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "workers.embedded"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | (ONE_THREAD if self._queue == "cpu" else {}),
                start_new_session=True,
            )
            settings = {"site": asdict(self._site), "name": self._name, "slots": self._slots, "queue": self._queue}
            print(json.dumps(settings), file=self._process.stdin, flush=True)
        return self._process

    def has_hardware(self) -> bool:
        return self._queue == "cpu" or bool(visible_gpus())

    def length(self) -> int:
        return self._exchange([]) if self._process else 0

    def publish(self, announced: Announced) -> None:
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
            jobs.release(self._site.engine, self._name)
