"""Taking slow work a round at a time, so that a model and a report exist long before a large archive is through."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlalchemy import Connection, Row

from hepaflow.db import jobs
from hepaflow.db.jobs import Plan
from hepaflow.db.problems import link_to_study
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.intake.archive.catalogue import Study
from hepaflow.workers.runtime.registry import Task

Plans = Mapping[Study, Plan[Any]]


@dataclass
class Round:
    """It takes every study that `goes_first`, and so many others as it has `room` for. The rest are `waiting`."""

    dispatcher: Dispatcher
    room: int
    admitted: set[int] = field(default_factory=set)
    waiting: set[int] = field(default_factory=set)

    def ended(self, connection: Connection, plans: Plans) -> dict[Study, Row[Any]]:
        """The studies' jobs that need no more work. If one has no `result`, its problem is linked to its study."""
        known = self._look_up(connection, plans)
        found = {study: job for study, plan in plans.items() if (job := known.get(plan.key)) and not job.is_due}
        for study, job in found.items():
            if job.result is None:
                link_to_study(connection, job.id, study.id)
        return found

    def admit(self, due: list[Study], goes_first: Callable[[Study], bool]) -> list[Study]:
        for study in due:
            if not goes_first(study) and study.id not in self.admitted:
                (self.admitted if len(self.admitted) < self.room else self.waiting).add(study.id)
        return [study for study in due if study.id in self.admitted or goes_first(study)]

    def start(
        self, connection: Connection, task: Task[Any, Any], plans: Plans, taken: list[Study]
    ) -> Callable[[], None]:
        """Queue the jobs of the `taken` studies. Returns a function that waits for them."""
        ids = self.dispatcher.plan(connection, task, [plans[study] for study in taken])
        self.drop_others(connection, task, plans)
        return partial(self.dispatcher.drain, task, ids)

    def drop_others(self, connection: Connection, task: Task[Any, Any], plans: Plans) -> None:
        """The jobs whose inputs have changed or are no longer wanted."""
        jobs.supersede(connection, task.name, [job.id for job in self._look_up(connection, plans).values()])

    def _look_up(self, connection: Connection, plans: Plans) -> dict[str, Row[Any]]:
        return jobs.look_up(connection, (plan.key for plan in plans.values()), self.dispatcher.started_at)
