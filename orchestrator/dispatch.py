"""Announcing queued jobs, a bounded number ahead of the workers, until none is left."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement

from db import jobs
from db.connection import Now, exclusive
from db.site import Site
from db.words import State
from orchestrator.progress import progress, say
from orchestrator.queues import Queue
from workers.kinds import QUEUES

AHEAD = 256

_LOST_AFTER = 2.0
_PATIENCE = 10.0


class Dispatcher:
    def __init__(self, site: Site, queues: dict[str, Queue]) -> None:
        self._engine, self.queues = site.engine, queues
        with site.engine.connect() as connection:
            self.started_at: float = connection.execute(Now().select()).scalar_one()

    def sweep(self, kind: str) -> None:
        jobs.expire(self._engine, self.started_at)
        waiting = (queue := self.queues[QUEUES[kind]]).length()
        if waiting <= AHEAD // 2:
            # If the queue is empty while announced jobs still wait, their messages were lost.
            announced = jobs.take_for_publishing(self._engine, kind, AHEAD - waiting, None if waiting else _LOST_AFTER)
            if announced:
                queue.publish(announced)

    def drain(self, kind: str, activity: str) -> None:
        """Return when no job of this kind is queued or running."""
        total = left = sum(self._open(kind).values())
        if not total:
            return
        began = busy_at = time.monotonic()
        warned = False
        with progress(activity, total) as show:
            while left:
                self.sweep(kind)
                time.sleep(min(0.02 + (time.monotonic() - began) / 50, 0.1 if left > 8 else 0.03))
                counts, before = self._open(kind), left
                left = sum(counts.values())
                show(max(total - left, 0))
                if left != before or State.RUNNING in counts:
                    busy_at = time.monotonic()
                elif not warned and time.monotonic() - busy_at > _PATIENCE and self.queues[QUEUES[kind]].length():
                    say(f"Jobs are waiting, and no worker takes them. Start `hepaflow worker {QUEUES[kind]}`.")
                    warned = True

    def work(
        self, kind: str, activity: str, plans: Sequence[jobs.Plan], *among: ColumnElement[bool], insist: bool = False
    ) -> dict[int, Any]:
        """Plan these jobs in place of any others of their kind, and return each one's result in order, or None."""
        with exclusive(self._engine) as connection:
            jobs.supersede(connection, kind, ids := jobs.plan(connection, kind, QUEUES[kind], plans, insist), *among)
        self.drain(kind, activity)
        with self._engine.connect() as connection:
            return dict.fromkeys(ids) | jobs.results(connection, ids)

    def _open(self, kind: str) -> dict[str, int]:
        with self._engine.connect() as connection:
            return jobs.count_open(connection, kind)
