"""Every change of a job's state. The database is the truth; a queue only announces that a job exists."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Engine, bindparam, func, select

from db.connection import Now
from db.problems import Cause, Problem, replace_problems
from db.rows import batches, insert_new
from db.tables import jobs, problems
from db.words import State

LEASE_SECONDS = 15.0
MOST_FAULTS = 3
MOST_CRASHES = 3

OPEN = jobs.c.state.in_([State.QUEUED, State.RUNNING])

Store = Callable[[Connection], Any]
"""Writes a job's result inside the transaction that ends the job. What it returns is kept on the job."""


class Plan(NamedTuple):
    """`key` is a digest of the kind, the inputs' content, the settings and the method's version."""

    key: str
    payload: Any


@dataclass(frozen=True)
class Job:
    """One attempt at a job."""

    id: int
    kind: str
    payload: Any
    attempt: int
    faults: int


def plan(connection: Connection, kind: str, queue: str, plans: Sequence[Plan], insist: bool = False) -> list[int]:
    """Queue those jobs that do not exist or are worth another try. Returns the ids of all, in order.

    With `insist`, a rejected one is worth another try too.
    """
    again = State.FAILED, State.OBSOLETE, *([State.REJECTED] if insist else [])
    ids: dict[str, int] = {}
    for batch in batches(plans):
        query = select(jobs.c.key, jobs.c.id, jobs.c.state).where(jobs.c.key.in_([each.key for each in batch]))
        found = connection.execute(query).all()
        _requeue(connection, [row.id for row in found if row.state in again])
        known = {row.key for row in found}
        common = {"kind": kind, "queue": queue, "state": State.QUEUED}
        if new := [{**common, **each._asdict()} for each in batch if each.key not in known]:
            insert_new(connection, jobs, new)
            found = connection.execute(query).all()
        ids.update((row.key, row.id) for row in found)
    return [ids[each.key] for each in plans]


def supersede(connection: Connection, kind: str, wanted: Collection[int], *among: ColumnElement[bool]) -> None:
    """Drop the unfinished jobs of a kind that are no longer wanted, with their problems."""
    unfinished = jobs.c.state.in_([state for state in State if state not in (State.DONE, State.OBSOLETE)])
    query = select(jobs.c.id).where(unfinished, jobs.c.kind == kind, *among)
    for batch in batches(set(connection.scalars(query)) - set(wanted)):
        connection.execute(jobs.update().where(jobs.c.id.in_(batch), unfinished).values(state=State.OBSOLETE))
        connection.execute(problems.delete().where(problems.c.job_id.in_(batch)))


def results(connection: Connection, ids: Iterable[int]) -> dict[int, Any]:
    """What each of those jobs that are done has kept."""
    query = select(jobs.c.id, jobs.c.result).where(jobs.c.state == State.DONE)
    return {
        job_id: result
        for batch in batches(ids)
        for job_id, result in connection.execute(query.where(jobs.c.id.in_(batch)))
    }


def retry(connection: Connection) -> int:
    """Queue every job that ended without a result, and return how many."""
    ended = jobs.c.state.in_([State.REJECTED, State.FAILED, State.QUARANTINED])
    ids = list(connection.scalars(select(jobs.c.id).where(ended)))
    _requeue(connection, ids)
    return len(ids)


def _requeue(connection: Connection, ids: list[int]) -> None:
    for batch in batches(ids):
        fresh = {"state": State.QUEUED, "faults": 0, "crashes": 0, "not_before": 0, "published_at": 0}
        connection.execute(jobs.update().where(jobs.c.id.in_(batch)).values(fresh))
        connection.execute(problems.delete().where(problems.c.job_id.in_(batch)))


def take_for_publishing(engine: Engine, kind: str, most: int, lost_after: float | None) -> list[tuple[int, str]]:
    """The next (id, kind) to announce: those not yet announced, and those announced over `lost_after` seconds ago."""
    due = jobs.c.published_at == 0 if lost_after is None else jobs.c.published_at < Now() - lost_after
    query = select(jobs.c.id, jobs.c.kind).where(jobs.c.state == State.QUEUED, due, jobs.c.kind == kind)
    query = query.where(jobs.c.not_before <= Now()).order_by(jobs.c.published_at, jobs.c.id).limit(most)
    with engine.begin() as connection:
        found = [(row.id, row.kind) for row in connection.execute(query)]
        if found:
            connection.execute(jobs.update().where(jobs.c.id.in_(dict(found))).values(published_at=Now()))
    return found


_CLAIM = (
    jobs.update()
    .where(jobs.c.id == bindparam("job"), jobs.c.state == State.QUEUED, jobs.c.not_before <= Now())
    .values(state=State.RUNNING, attempts=jobs.c.attempts + 1, started_at=Now(), lease_until=Now() + LEASE_SECONDS)
    .values(worker=bindparam("by"))
    .returning(jobs.c.id, jobs.c.kind, jobs.c.payload, jobs.c.attempts, jobs.c.faults)
)
_CURRENT = jobs.update().where(
    jobs.c.id == bindparam("job"), jobs.c.attempts == bindparam("attempt"), jobs.c.state == State.RUNNING
)
_RENEW = _CURRENT.values(lease_until=Now() + LEASE_SECONDS)
_END = _CURRENT.values(finished_at=Now())


def claim(engine: Engine, job_id: int, worker: str) -> Job | None:
    """None if the job is not waiting, as when its message came twice."""
    with engine.begin() as connection:
        row = connection.execute(_CLAIM, {"job": job_id, "by": worker}).first()
    return None if row is None else Job(*row)


def renew(engine: Engine, job: Job) -> None:
    with engine.begin() as connection:
        connection.execute(_RENEW, {"job": job.id, "attempt": job.attempt})


def report(engine: Engine, job: Job, progress: Any) -> bool:
    """Show how far a long job is. False if the attempt was given up on."""
    with engine.begin() as connection:
        return bool(connection.execute(_RENEW, {"job": job.id, "attempt": job.attempt, "result": progress}).rowcount)


def any_waiting(engine: Engine, kinds: Collection[str], seconds: float) -> bool:
    """Whether a job of these kinds was announced that long ago, and no worker has taken it."""
    waiting = jobs.c.state == State.QUEUED, jobs.c.published_at > 0, jobs.c.published_at < Now() - seconds
    with engine.connect() as connection:
        return connection.scalar(select(jobs.c.id).where(*waiting, jobs.c.kind.in_(kinds)).limit(1)) is not None


def give_way(engine: Engine, job: Job) -> None:
    """Go to the back of the queue, without blame."""
    with engine.begin() as connection:
        _put_back(
            connection, (jobs.c.id == job.id) & (jobs.c.attempts == job.attempt) & (jobs.c.state == State.RUNNING)
        )


def _end(connection: Connection, job: Job, state: State) -> bool:
    return bool(connection.execute(_END, {"job": job.id, "attempt": job.attempt, "state": state}).rowcount)


def finish(engine: Engine, job: Job, store: Store) -> bool:
    """Store the result and end the job together. False, and nothing stored, if the attempt was given up on."""
    with engine.begin() as connection:
        if not _end(connection, job, State.DONE):
            return False
        if (result := store(connection)) is not None:
            connection.execute(jobs.update().where(jobs.c.id == job.id).values(result=result))
    return True


def reject(engine: Engine, job: Job, cause: Cause) -> None:
    with engine.begin() as connection:
        if _end(connection, job, State.REJECTED):
            _record(connection, job.id, job.kind, cause.code, cause.reason, cause.remedy)


def fail(engine: Engine, job: Job, reason: str) -> None:
    """Retry a fault that may pass, after 2 and then 8 seconds."""
    with engine.begin() as connection:
        if job.faults + 1 < MOST_FAULTS:
            again = _CURRENT.values(state=State.QUEUED, faults=job.faults + 1, published_at=0)
            connection.execute(
                again.values(not_before=Now() + 2 * 4**job.faults), {"job": job.id, "attempt": job.attempt}
            )
        elif _end(connection, job, State.FAILED):
            remedy = "Remove the cause. The next run tries again."
            _record(connection, job.id, job.kind, "job-failed", f"It failed {MOST_FAULTS} times: {reason}", remedy)


def expire(engine: Engine, watching_since: float) -> None:
    """Take back the jobs whose lease ran out.

    One counts as a crash only if it was alive while the caller watched. Otherwise everything was down, which is not
    the job's fault.
    """
    lapsed = (jobs.c.state == State.RUNNING) & (jobs.c.lease_until < Now())
    with engine.begin() as connection:
        if connection.scalar(select(jobs.c.id).where(lapsed).limit(1)) is None:
            return
        crashed = lapsed & (jobs.c.lease_until > watching_since + LEASE_SECONDS)
        last = jobs.update().where(crashed, jobs.c.crashes + 1 >= MOST_CRASHES)
        quarantine = last.values(state=State.QUARANTINED, crashes=jobs.c.crashes + 1, finished_at=Now())
        for job_id, kind in connection.execute(quarantine.returning(jobs.c.id, jobs.c.kind)).all():
            reason = f"Its process died {MOST_CRASHES} times, perhaps for lack of memory."
            _record(connection, job_id, kind, "job-quarantined", reason, "Check its input, then `hepaflow jobs retry`.")
        _put_back(connection, crashed, crashes=jobs.c.crashes + 1)
        _put_back(connection, lapsed)


def release(engine: Engine, worker: str) -> None:
    """Take back, without blame, the jobs of a worker that was stopped on purpose."""
    with engine.begin() as connection:
        _put_back(connection, (jobs.c.state == State.RUNNING) & (jobs.c.worker == worker))


def _put_back(connection: Connection, which: ColumnElement[bool], **values: Any) -> None:
    connection.execute(jobs.update().where(which).values(state=State.QUEUED, published_at=0, **values))


def _record(connection: Connection, job_id: int, kind: str, code: str, reason: str, remedy: str) -> None:
    replace_problems(
        connection, f"job {job_id}", [Problem(f"{kind} job {job_id}", code, reason, remedy, job_id=job_id)]
    )


def count_open(connection: Connection, kind: str) -> dict[str, int]:
    """Jobs by state, of those queued or running."""
    query = select(jobs.c.state, func.count()).where(OPEN, jobs.c.kind == kind).group_by(jobs.c.state)
    return dict(connection.execute(query).all())
