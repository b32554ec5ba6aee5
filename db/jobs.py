"""Every change of a job's state. The database is the truth; a queue only announces that a job exists."""

import random
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    Row,
    Select,
    Text,
    bindparam,
    case,
    func,
    literal_column,
    select,
    true,
)

from hepaflow.db.connection import Now, at_once
from hepaflow.db.enums import State
from hepaflow.db.problems import Cause, Problem
from hepaflow.db.rows import batches, insert_new
from hepaflow.db.schema import REVISION
from hepaflow.db.tables import jobs, problems, settings

LEASE_SECONDS = 15.0
MOST_FAULTS = 3
MOST_CRASHES = 3

PRIORITIES = {0: 16, 3: 256, 6: 4096, 9: float("inf")}
"""The steps that Celery has on Redis, each with the most jobs that a run may wait for at that step."""
FIRST, LAST = min(PRIORITIES), max(PRIORITIES)

RATIONED = "fetch", "send"
"""These kinds burden a PACS, so each job is held until a run admits it."""
_HELD = 1e18

OPEN = jobs.c.state.in_([State.QUEUED, State.RUNNING])

Payload = TypeVar("Payload")
Result = TypeVar("Result")

ResultWriter = Callable[[Connection], Result]
"""Writes a job's result inside the transaction that ends the job. What it returns is kept on the job."""


class Plan(NamedTuple, Generic[Payload]):
    """`key` is a digest of the kind, the inputs' content, the settings and the method's version."""

    key: str
    payload: Payload


@dataclass(frozen=True)
class Job(Generic[Payload]):
    """One attempt at a job."""

    id: int
    kind: str
    payload: Payload
    attempt: int
    faults: int


def plan(
    connection: Connection, kind: str, queue: str, plans: Sequence[Plan[Any]], since: float, insist: bool = False
) -> list[int]:
    """Queue those jobs that do not exist or are worth another try. Returns the ids of all, in order.

    One that failed before `since` is, and with `insist` so is one that was rejected before then.
    """
    ended = jobs.c.state.in_([State.FAILED, *([State.REJECTED] if insist else [])]) & (jobs.c.finished_at < since)
    listed = select(jobs.c.key, jobs.c.id, (ended | (jobs.c.state == State.OBSOLETE)).label("again"))
    ids: dict[str, int] = {}
    for batch in batches(plans):
        query = listed.where(jobs.c.key.in_([each.key for each in batch]))
        found = connection.execute(query).all()
        _requeue(connection, [row.id for row in found if row.again])
        known = {row.key for row in found}
        common = {"kind": kind, "queue": queue, "state": State.QUEUED, "not_before": _HELD * (kind in RATIONED)}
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


def look_up(connection: Connection, keys: Iterable[str], since: float) -> dict[str, Row[Any]]:
    """The jobs that exist under those keys. One `is_due` if it is open, or if `plan` would queue it again."""
    failed = (jobs.c.state == State.FAILED) & (jobs.c.finished_at < since)
    result = case((jobs.c.state == State.DONE, jobs.c.result)).label("result")
    query = select(jobs.c.key, jobs.c.id, result, (OPEN | failed | (jobs.c.state == State.OBSOLETE)).label("is_due"))
    return {row.key: row for batch in batches(keys) for row in connection.execute(query.where(jobs.c.key.in_(batch)))}


def unsettled(connection: Connection, ids: Iterable[int]) -> list[int]:
    """Those that have neither a result nor a reason for its lack."""
    query = select(jobs.c.id).where(jobs.c.state.in_([State.QUEUED, State.RUNNING, State.OBSOLETE]))
    return [job_id for batch in batches(ids) for job_id in connection.scalars(query.where(jobs.c.id.in_(batch)))]


def retry(connection: Connection, *among: ColumnElement[bool]) -> int:
    """Queue the jobs that ended without a result, and return how many."""
    ended = jobs.c.state.in_([State.REJECTED, State.FAILED, State.QUARANTINED, State.CANCELLED])
    ids = list(connection.scalars(select(jobs.c.id).where(ended, *among)))
    _requeue(connection, ids)
    return len(ids)


def cancel(connection: Connection, *among: ColumnElement[bool]) -> int:
    """End open jobs until someone retries them, and return how many. A worker stops one when it renews its lease."""
    ended = jobs.update().where(OPEN, *among).values(state=State.CANCELLED, finished_at=Now())
    cancelled = connection.execute(ended.returning(jobs.c.id, jobs.c.kind)).all()
    _record(connection, cancelled, "job-cancelled", "It was cancelled.", "`hepaflow jobs retry` queues it again.")
    return len(cancelled)


def _requeue(connection: Connection, ids: list[int]) -> None:
    for batch in batches(ids):
        fresh = {"state": State.QUEUED, "faults": 0, "crashes": 0, "published_at": 0, "reason": None, "priority": LAST}
        held = case((jobs.c.kind.in_(RATIONED), _HELD), else_=0.0)
        # Another planner may have queued one meanwhile, and a worker may even have done it.
        still = jobs.c.state.not_in([State.QUEUED, State.RUNNING, State.DONE])
        connection.execute(jobs.update().where(jobs.c.id.in_(batch), still).values(**fresh, not_before=held))
        connection.execute(problems.delete().where(problems.c.job_id.in_(batch)))


def hurry(connection: Connection, kind: str, own: Iterable[int] | None) -> int | None:
    """Give a run's open jobs, or all of that kind, the priority that their number earns. None if there are none."""
    if own is None:
        query = select(jobs.c.id).where(OPEN, jobs.c.kind == kind)
        ids = list(connection.scalars(query.limit(int(sorted(PRIORITIES.values())[-2]) + 1)))
    else:
        ids = unsettled(connection, own)
    if not ids:
        return None
    priority = min(step for step, most in PRIORITIES.items() if len(ids) <= most)
    for batch in batches(ids if priority < LAST else ()):
        behind = jobs.update().where(jobs.c.id.in_(batch), jobs.c.priority > priority)
        connection.execute(behind.values(priority=priority, published_at=0))
    return priority


def admit(connection: Connection, kind: str, among: ColumnElement[bool], most: int) -> None:
    """Release held jobs, the most urgent first, until that many are under way. The caller holds the planners' lock."""
    own = select(jobs.c.id).where(jobs.c.kind == kind, among)
    under_way = len(connection.scalars(own.where(OPEN, jobs.c.not_before < _HELD)).all())
    held = own.where(jobs.c.state == State.QUEUED, jobs.c.not_before == _HELD).order_by(jobs.c.priority, jobs.c.id)
    connection.execute(jobs.update().where(_unlocked(held.limit(max(most - under_way, 0)))).values(not_before=0))


def _unlocked(query: Select[Any]) -> ColumnElement[bool]:
    """Without the rows that someone is changing. A frozen worker may hold one, and nobody must wait for it."""
    return jobs.c.id.in_(query.with_for_update(skip_locked=True))


def take_for_publishing(
    connection: Connection, queue: str, priority: int, most: int, lost_after: float | None, kind: str | None = None
) -> list[tuple[int, str]]:
    """The next (id, kind) to announce: those not yet announced, and those announced over `lost_after` seconds ago."""
    probe, taking = _publishing(queue, priority, lost_after, kind)
    if connection.scalar(probe) is None:  # Even an update of no row would take SQLite's one lock.
        return []
    return sorted((row.id, row.kind) for row in connection.execute(taking, {"most": most}))


@cache
def _publishing(queue: str, priority: int, lost_after: float | None, kind: str | None) -> tuple[Any, Any]:
    due = jobs.c.published_at == 0 if lost_after is None else jobs.c.published_at < Now() - lost_after
    query = select(jobs.c.id).filter_by(state=State.QUEUED, queue=queue, priority=priority)
    query = query.where(due, jobs.c.not_before <= Now(), jobs.c.kind == kind if kind else true()).order_by(jobs.c.id)
    taking = jobs.update().where(_unlocked(query.limit(bindparam("most")))).values(published_at=Now())
    return query.limit(1), taking.returning(jobs.c.id, jobs.c.kind)


_METHODS = select(settings.c.value.cast(Text)).where(settings.c.name == "methods").scalar_subquery()
_CLAIM = (
    jobs.update()
    .where(jobs.c.id == bindparam("job"), jobs.c.state == State.QUEUED, jobs.c.not_before <= Now())
    .where(bindparam("methods", type_=Text) == _METHODS)
    .where(literal_column("(SELECT version_num FROM alembic_version)", Text) == REVISION)
    .values(state=State.RUNNING, attempts=jobs.c.attempts + 1, started_at=Now(), lease_until=Now() + LEASE_SECONDS)
    .values(worker=bindparam("by"))
    .returning(jobs.c.id, jobs.c.kind, jobs.c.payload, jobs.c.attempts, jobs.c.faults)
)


def _attempt(job_id: int | ColumnElement[int], attempt: int | ColumnElement[int]) -> ColumnElement[bool]:
    return (jobs.c.id == job_id) & (jobs.c.attempts == attempt) & (jobs.c.state == State.RUNNING)


_CURRENT = jobs.update().where(_attempt(bindparam("job"), bindparam("attempt")))
_END = _CURRENT.values(finished_at=Now())


def claim(engine: Engine, job_id: int, worker: str, methods: int) -> Job[Any] | None:
    """None if the job is not waiting, as when its message came twice, or if the database has other versions.

    It waits for the disk. If a crash of the database undid it, two attempts would have one number.
    """
    with at_once(engine) as connection:
        row = connection.execute(_CLAIM, {"job": job_id, "by": worker, "methods": str(methods)}).first()
    return None if row is None else Job(*row)


def renew(connection: Connection, worker: str, ids: Collection[int]) -> set[tuple[int, int]]:
    """Returns the (id, attempt) of those that are still this worker's to do."""
    own = select(jobs.c.id).where(jobs.c.id.in_(ids), jobs.c.state == State.RUNNING, jobs.c.worker == worker)
    connection.execute(jobs.update().where(_unlocked(own)).values(lease_until=Now() + LEASE_SECONDS))
    return {(row.id, row.attempts) for row in connection.execute(own.add_columns(jobs.c.attempts))}


def report(engine: Engine, job: Job[Any], progress: Any) -> bool:
    """Show how far a long job is. False if the attempt was given up on."""
    with engine.begin() as connection:
        return bool(connection.execute(_CURRENT, {"job": job.id, "attempt": job.attempt, "result": progress}).rowcount)


def any_waiting(engine: Engine, kinds: Collection[str], seconds: float) -> bool:
    """Whether a job of these kinds was announced that long ago, and no worker has taken it."""
    waiting = jobs.c.state == State.QUEUED, jobs.c.published_at > 0, jobs.c.published_at < Now() - seconds
    with engine.connect() as connection:
        return connection.scalar(select(jobs.c.id).where(*waiting, jobs.c.kind.in_(kinds)).limit(1)) is not None


def give_way(engine: Engine, job: Job[Any]) -> None:
    """Let every job that is waiting pass."""
    with engine.begin() as connection:
        _put_back(connection, _attempt(job.id, job.attempt), priority=LAST)


def hand_back(engine: Engine, job: Job[Any], reason: str) -> None:
    """Without blame, since the fault is the node's or the database's.

    Other jobs go first for a while. Its length is left to chance, or the same node might be next every time.
    """
    with engine.begin() as connection:
        _put_back(connection, _attempt(job.id, job.attempt), reason=reason, not_before=Now() + random.uniform(1, 12))


def _end(connection: Connection, job: Job[Any], state: State, reason: str | None = None) -> bool:
    ending = {"job": job.id, "attempt": job.attempt, "state": state, "reason": reason}
    return bool(connection.execute(_END, ending).rowcount)


def finish(engine: Engine, job: Job[Any], store: ResultWriter[Any]) -> bool:
    """Store the result and end the job together. False, and nothing stored, if the attempt was given up on."""
    with engine.begin() as connection:
        if not _end(connection, job, State.DONE):
            return False
        if (result := store(connection)) is not None:
            connection.execute(jobs.update().where(jobs.c.id == job.id).values(result=result))
    return True


def reject(engine: Engine, job: Job[Any], cause: Cause) -> None:
    with engine.begin() as connection:
        if _end(connection, job, State.REJECTED, cause.code):
            _record(connection, [(job.id, job.kind)], cause.code, cause.reason, cause.remedy)


def fail(engine: Engine, job: Job[Any], reason: str) -> None:
    """Retry a fault that may pass, after 2 and then 8 seconds."""
    with engine.begin() as connection:
        if job.faults + 1 < MOST_FAULTS:
            later = {"faults": job.faults + 1, "not_before": Now() + 2 * 4**job.faults, "reason": reason}
            _put_back(connection, _attempt(job.id, job.attempt), **later)
        elif _end(connection, job, State.FAILED, reason):
            remedy = "Remove the cause. The next run tries again."
            _record(connection, [(job.id, job.kind)], "job-failed", f"It failed {MOST_FAULTS} times: {reason}", remedy)


def crash(engine: Engine, job_id: int, attempt: int, reason: str) -> None:
    """The attempt's process died, or had to be killed."""
    with engine.begin() as connection:
        _blame(connection, _attempt(job_id, attempt), reason)


def _blame(connection: Connection, which: ColumnElement[bool], reason: str) -> None:
    blamed = {"crashes": jobs.c.crashes + 1, "reason": reason}
    last = jobs.update().where(which, jobs.c.crashes + 1 >= MOST_CRASHES).returning(jobs.c.id, jobs.c.kind)
    ended = connection.execute(last.values(state=State.QUARANTINED, finished_at=Now(), **blamed)).all()
    why, remedy = f"It crashed {MOST_CRASHES} times. {reason}", "Check its input, then `hepaflow jobs retry`."
    _record(connection, ended, "job-quarantined", why, remedy)
    _put_back(connection, which, priority=FIRST, **blamed)


def expire(engine: Engine, watched: float) -> None:
    """Take back the jobs whose lease ran out.

    One counts as a crash only if it was alive within the last `watched` seconds, in which the caller has had the
    database in reach. Otherwise everything was down, which is not the job's fault.
    """
    lapsed = select(jobs.c.id).where(jobs.c.state == State.RUNNING, jobs.c.lease_until < Now())
    with engine.begin() as connection:
        if connection.scalar(lapsed.limit(1)) is not None:
            crashed = lapsed.where(jobs.c.lease_until - LEASE_SECONDS > Now() - watched)
            _blame(connection, _unlocked(crashed), "Its worker fell silent.")
            _put_back(connection, _unlocked(lapsed), priority=FIRST)


def release(engine: Engine, worker: str) -> None:
    """Take back, without blame, the jobs of a worker that was stopped on purpose."""
    with engine.begin() as connection:
        _put_back(connection, (jobs.c.state == State.RUNNING) & (jobs.c.worker == worker), priority=FIRST)


def _put_back(connection: Connection, which: ColumnElement[bool], **values: Any) -> None:
    connection.execute(jobs.update().where(which).values(state=State.QUEUED, published_at=0, **values))


def _record(connection: Connection, ended: Iterable[Sequence[Any]], code: str, reason: str, remedy: str) -> None:
    """A problem for each (id, kind). It goes when the job is queued again."""
    for batch in batches(ended):
        found = (Problem(f"{kind} job {job_id}", code, reason, remedy, job_id=job_id) for job_id, kind in batch)
        connection.execute(problems.insert(), [{"scope": f"job {each.job_id}", **asdict(each)} for each in found])


def count_open(connection: Connection, kinds: Collection[str], priority: int = LAST) -> int:
    query = select(func.count()).where(OPEN, jobs.c.kind.in_(kinds), jobs.c.priority <= priority)
    return connection.execute(query).scalar_one()
