"""The process beside each worker that renews its jobs' leases, and stops those that must not go on.

It is a process of its own, so that a job which hangs in C or holds the GIL can neither starve nor escape it.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

import psutil

from hepaflow.db import jobs, nodes, schema
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.db.outages import with_retry
from hepaflow.workers import versions
from hepaflow.workers.runtime.slots import Board, Slot

_LOOK_EVERY = 0.1
_MEMORY_SHARE = 0.8


class _Attempt(NamedTuple):
    job: int
    attempt: int
    pid: int


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


class Watchdog:
    def __init__(self, site: Installation, node: nodes.Node, board: Board) -> None:
        self._site, self._node, self._board, self._worker = site, node, board, os.getpid()
        self._gigabytes = site.job_gigabytes or _MEMORY_SHARE * psutil.virtual_memory().total / 1e9
        self._crashes: SimpleQueue[tuple[_Attempt, str] | None] = SimpleQueue()
        self._ended: dict[int, _Attempt] = {}

    def run(self) -> None:
        """Until the worker has stopped or died. The database has a thread, so that an outage suspends no limit."""
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, signal.SIG_IGN)
        (clerk := threading.Thread(target=self._keep_books, daemon=True)).start()
        while clerk.is_alive() and os.getppid() == self._worker and not self._board.stopped.value:
            time.sleep(_LOOK_EVERY)
            for index, attempt in self._busy():
                if reason := self._offence(self._board.slots[index], attempt.pid):
                    self._stop(index, attempt, reason)
        for index, attempt in self._busy():
            self._stop(index, attempt, "Its worker died.")
        self._crashes.put(None)
        clerk.join(5)

    def _busy(self) -> Iterator[tuple[int, _Attempt]]:
        for index, slot in enumerate(self._board.slots):
            attempt = _Attempt(slot.job, slot.attempt, slot.pid)
            if attempt.job and attempt.job == slot.job and self._ended.get(index) != attempt:
                yield index, attempt

    def _offence(self, slot: Slot, pid: int) -> str | None:
        if (seconds := time.monotonic() - slot.since) > self._site.job_seconds:
            return f"It ran for over {self._site.job_seconds:g} s, which is job_seconds."
        try:
            process = psutil.Process(pid)
            # Finding children walks all processes, and only a segmenter has any.
            family = process.children(recursive=True) if self._site.segmenter and seconds > 1 else []
            own = process.memory_info()
        except psutil.NoSuchProcess:
            own = None
        if own is None or not own.rss:
            return "Its process died, perhaps for lack of memory."
        used = own.rss - own.shared  # Without mapped files, which the system can drop.
        for member in family:
            with contextlib.suppress(psutil.Error):
                used += (info := member.memory_info()).rss - info.shared
        return (
            f"It took over {self._gigabytes:.3g} GB, which is job_gigabytes." if used > self._gigabytes * 1e9 else None
        )

    def _stop(self, index: int, attempt: _Attempt, reason: str | None) -> None:
        """With a `reason`, it counts against the job."""
        if (index, attempt) not in self._busy():
            return
        self._ended[index] = attempt
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(attempt.pid)
            for member in process, *process.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    member.kill()
        if reason:
            self._crashes.put((attempt, reason))

    def _keep_books(self) -> None:
        engine = self._site.engine
        while True:
            with_retry(self._beat, _say)
            try:
                crash = self._crashes.get(timeout=nodes.BEAT_SECONDS)
            except Empty:
                continue
            if crash is None:
                break
            if not self._board.draining.value:
                with_retry(partial(jobs.crash, engine, *crash[0][:2], crash[1]), _say)
        jobs.release(engine, self._node.name)
        nodes.leave(engine, self._node.name)

    def _beat(self) -> None:
        busy = [(index, attempt) for index, attempt in self._busy() if not _is_frozen(attempt.pid)]
        with self._site.engine.begin() as connection:
            try:
                schema.check(connection, versions.METHODS)
            except SetupError as error:
                return self._refuse(error)
            nodes.beat(connection, self._node)
            current = jobs.renew(connection, self._node.name, [attempt.job for _, attempt in busy]) if busy else set()
        if unwanted := [(index, attempt) for index, attempt in busy if attempt[:2] not in current]:
            time.sleep(0.5)  # One that has just finished needs a moment to clear its slot.
            for index, attempt in unwanted:
                self._stop(index, attempt, None)
        return None

    def _refuse(self, error: SetupError) -> None:
        if not self._board.refused.value:
            _say(f"hepaflow: This worker takes no more jobs. {error}")
            self._board.refused.value = True
            os.kill(self._worker, signal.SIGTERM)


def _is_frozen(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    except psutil.NoSuchProcess:
        return False
