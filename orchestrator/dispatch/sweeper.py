"""Announcing queued jobs a bounded number ahead of the workers, and taking back those whose lease ran out."""

import time
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import Engine

from hepaflow.db import jobs, outages
from hepaflow.db.connection import at_once
from hepaflow.db.nodes import BEAT_SECONDS
from hepaflow.orchestrator.dispatch.queues import Queue
from hepaflow.orchestrator.progress import say

Result = TypeVar("Result")

AHEAD = 256
"""For each queue and priority, or twice the workers' slots if that is more."""

_LOST_AFTER = 2.0
_GRACE = 2.5 * BEAT_SECONDS
"""After an outage, workers get this long to renew the leases that ran out in it."""


class Sweeper:
    def __init__(self, engine: Engine, queues: dict[str, Queue]) -> None:
        self._engine, self._queues = engine, queues
        self._watching_since = self._expired_at = time.monotonic()
        self.slots = 0

    def sweep(self, queue: str, kind: str | None = None, lowest: int = jobs.LAST) -> int:
        """Only jobs of that `kind`, if one is given, down to that priority. Returns how many were announced."""
        self._expire()
        ahead, count = max(AHEAD, 2 * self.slots), 0
        short = {step: n for step, n in self._queues[queue].lengths().items() if step <= lowest and n <= ahead // 2}
        with at_once(self._engine) as connection:
            for priority, waiting in short.items():
                # If the queue is empty while announced jobs still wait, their messages were lost.
                lost_after = None if waiting else _LOST_AFTER
                if found := jobs.take_for_publishing(connection, queue, priority, ahead - waiting, lost_after, kind):
                    self._queues[queue].publish(priority, found)
                    count += len(found)
        return count

    def _expire(self) -> None:
        if (gap := time.monotonic() - self._expired_at) < 1:
            return
        if gap > _GRACE:
            self._watching_since = time.monotonic()
        began = time.monotonic()
        if (watched := began - self._watching_since) > _GRACE:
            jobs.expire(self._engine, watched)
        self._expired_at = began

    def with_retry(self, action: Callable[[], Result]) -> Result:
        """Outlast an outage of the database or the broker."""
        from hepaflow.workers.runtime import broker

        def cause(error: BaseException) -> str | None:
            if text := outages.outage(error):
                self._watching_since = time.monotonic() + 1
            return text or broker.outage(error)

        return outages.with_retry(action, say, cause)
