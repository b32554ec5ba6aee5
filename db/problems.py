"""Stored reasons why something was left out."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from sqlalchemy import Connection

from hepaflow.db.rows import batches
from hepaflow.db.tables import problems


class Cause(Protocol):
    code: str
    reason: str
    remedy: str


@dataclass(frozen=True)
class Problem:
    subject: str
    code: str
    reason: str
    remedy: str
    study_id: int | None = None
    lesion_id: int | None = None
    job_id: int | None = None
    file: str | None = None

    @classmethod
    def of(cls, subject: str, cause: Cause, **links: Any) -> "Problem":
        return cls(subject, cause.code, cause.reason, cause.remedy, **links)


def replace_problems(connection: Connection, scope: str, found: Iterable[Problem]) -> None:
    """A problem lasts until the step that found it no longer does."""
    connection.execute(problems.delete().where(problems.c.scope == scope))
    for batch in batches(dict.fromkeys(found)):
        connection.execute(problems.insert(), [{"scope": scope, **asdict(problem)} for problem in batch])


def link_to_study(connection: Connection, job_id: int, study_id: int) -> None:
    """A job's own problem knows no study until the planner says which."""
    connection.execute(problems.update().where(problems.c.job_id == job_id).values(study_id=study_id))
