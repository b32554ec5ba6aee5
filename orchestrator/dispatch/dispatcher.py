"""Seeing one run's jobs through. The fewer it waits for, the sooner they go, so a small run overtakes a backlog."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, Connection

from hepaflow.db import jobs, nodes, runs
from hepaflow.db.connection import Now, exclusive
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Payload, Plan, Result
from hepaflow.db.tables import problems
from hepaflow.orchestrator.dispatch.queues import Queue, RedisQueue
from hepaflow.orchestrator.dispatch.sweeper import Sweeper
from hepaflow.orchestrator.progress import progress, say
from hepaflow.orchestrator.settings import Settings
from hepaflow.workers.errors import InputError
from hepaflow.workers.runtime.registry import Task

Condition = ColumnElement[bool]

_PATIENCE = 10.0


class Dispatcher:
    def __init__(self, site: Installation, queues: dict[str, Queue], run_id: int) -> None:
        self._engine, self.queues, self.run_id = site.engine, queues, run_id
        self._sweeper, self._shared = Sweeper(site.engine, queues), isinstance(queues["cpu"], RedisQueue)
        self._said: set[str] = set()
        self._rations: dict[str, tuple[Condition, int]] = {}
        with site.engine.connect() as connection:
            self.started_at: float = connection.execute(Now().select()).scalar_one()

    def with_retry(self, action: Callable[[], Result]) -> Result:
        """A cluster's services come back. What fails on one machine without them needs its user."""
        return self._sweeper.with_retry(action) if self._shared else action()

    def is_alone(self, connection: Connection) -> bool:
        return runs.is_alone(connection, self.run_id)

    def count_open(self, *kinds: str, priority: int = jobs.LAST) -> int:
        with self._engine.connect() as connection:
            return jobs.count_open(connection, kinds, priority)

    def failure(self, job_id: int) -> InputError:
        """Why that job ended without a result."""
        with self._engine.connect() as connection:
            problem = connection.execute(problems.select().filter_by(job_id=job_id)).one()
        return InputError(problem.code, problem.reason, problem.remedy)

    def plan(
        self, connection: Connection, task: Task[Payload, Any], plans: Sequence[Plan[Payload]], insist: bool = False
    ) -> list[int]:
        """What has failed gets one more chance in each run."""
        return jobs.plan(connection, task.name, task.queue, plans, self.started_at, insist)

    def complete(self, task: Task[Any, Any], plan: Callable[[Connection], list[int]]) -> list[int]:
        """Plan, and wait for the jobs that `plan` returns. If another run has replaced any, plan again."""
        while True:
            with exclusive(self._engine) as connection:
                own = plan(connection)
            self.drain(task, own)
            with self._engine.connect() as connection:
                if not jobs.unsettled(connection, own):
                    return own

    def work(
        self, task: Task[Payload, Result], plans: Sequence[Plan[Payload]], *among: Condition, insist: bool = False
    ) -> dict[int, Result | None]:
        """Return each job's result in order, or None. They replace others of their kind that no run waits for."""

        def plan(connection: Connection) -> list[int]:
            ids = self.plan(connection, task, plans, insist)
            if self.is_alone(connection):
                jobs.supersede(connection, task.name, ids, *among)
            return ids

        ids = self.complete(task, plan)
        with self._engine.connect() as connection:
            return dict.fromkeys(ids) | jobs.results(connection, ids)

    def rationed(
        self, task: Task[Payload, Result], plans: Sequence[Plan[Payload]], same_pacs: Condition, at_once: int
    ) -> dict[int, Result | None]:
        """As `work`, with no more than so many under way for that PACS, among all runs and workers."""
        self._rations[task.name] = same_pacs, at_once
        with exclusive(self._engine) as connection:
            if self.is_alone(connection):  # Those that an earlier run left for another PACS would be held for ever.
                jobs.supersede(connection, task.name, (), ~same_pacs)
        return self.work(task, plans, same_pacs)

    def _sweep(self, task: Task[Any, Any], priority: int) -> None:
        if task.name in self._rations:
            with exclusive(self._engine) as connection:
                jobs.admit(connection, task.name, *self._rations[task.name])
        self._sweeper.sweep(task.queue, task.name, priority)

    def drain(self, task: Task[Any, Any], own: Collection[int] | None = None) -> None:
        """Return when the `own` jobs have ended, or all of that kind if no other run waits for the rest."""
        if not self.count_open(kind := task.name):
            return
        with exclusive(self._engine) as connection:
            mine = None if self.is_alone(connection) else own
            # A training is long, and no job should wait behind it.
            priority = jobs.LAST if task.role == "training" and mine != [] else jobs.hurry(connection, kind, mine)
        if priority is None or not (total := self.count_open(kind, priority=priority)):
            return
        began = count_at = look_at = time.monotonic()
        left = total
        with progress(task.activity, total) as show:
            while left:
                self.with_retry(partial(self._sweep, task, priority))
                # The slower jobs end, the less often it asks, which leaves the cores to the workers.
                pace = (time.monotonic() - began) / (max(total - left, 0) + 1)
                announced = 0.25 if kind in self._rations else min(left, 64)  # A rationed job waits for this loop.
                time.sleep(min(0.02 + pace * announced / 2, 0.02 + (time.monotonic() - began) / 20, 0.5))
                if (now := time.monotonic()) >= count_at:
                    left = self.with_retry(partial(self.count_open, kind, priority=priority))
                    count_at = now + min(left / 20_000, 5)  # Counting a backlog takes its time.
                    show(max(total - left, 0))
                if now >= look_at or not left:
                    self.with_retry(partial(self._look_around, task.queue, left > 0 and now - began > _PATIENCE))
                    look_at = now + 1

    def _look_around(self, queue: str, overdue: bool) -> None:
        with self._engine.connect() as connection:
            if runs.is_cancelled(connection, self.run_id):
                raise SetupError("The run was cancelled.")
            workers = [node for node in nodes.alive(connection) if node.role == queue]
        self._sweeper.slots = sum(node.slots for node in workers)
        notes = set(nodes.complaints(workers))
        for node in () if self._shared else workers:
            if node.fault and node.name == nodes.own_name(f"run-{queue}"):
                raise SetupError(
                    f"{node.fault} Nothing is lost: then run the same command again. "
                    "`hepaflow jobs cancel --all` gives up the jobs that wait."
                )
        if overdue and self._shared and not workers:
            notes.add(f"Jobs are waiting, and no worker takes them. Start `hepaflow worker {queue}`.")
        for note in sorted(notes - self._said):
            say(note)
        self._said |= notes


@dataclass(frozen=True)
class RunContext:
    """What each step of a run works with."""

    settings: Settings
    site: Installation
    dispatcher: Dispatcher
