"""Where the work stands."""

from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection, func, select, union_all

from hepaflow.db import nodes, runs, tables
from hepaflow.db.connection import Now
from hepaflow.db.enums import Command, ModelStatus, State
from hepaflow.db.jobs import OPEN
from hepaflow.db.queries import SCANNED, champions, eligible, listed_problems, served_counts
from hepaflow.db.rows import setting
from hepaflow.db.tables import files, jobs, outlines, predictions, stacks, studies
from hepaflow.orchestrator.progress import counted, moment
from hepaflow.workers.runtime.registry import named_with

_RECENT_SECONDS = 60


def stage_counts(connection: Connection) -> dict[str, int]:
    def different(column: Any, *conditions: Any) -> Any:
        return select(func.count()).select_from(select(column).where(*conditions).group_by(column).subquery())

    imaged = union_all(*(select(table.c.study_id).where(~table.c.missing) for table in (stacks, tables.markings)))
    each = (
        select(func.count().label("studies")).where(studies.c.id.in_(imaged)).group_by(studies.c.patient_id).subquery()
    )
    patients, examined = connection.execute(select(func.count(), func.sum(each.c.studies))).one()
    extracted = outlines.c.job_id.in_(select(tables.features.c.job_id))
    queries = {
        "stacks": select(func.count()).where(~stacks.c.missing),
        "lesions": different(outlines.c.lesion_id, ~outlines.c.missing),
        "extracted": different(outlines.c.lesion_id, ~outlines.c.missing, extracted),
        "searched": different(predictions.c.study_id, predictions.c.current, predictions.c.boxes.is_not(None)),
        "predicted": different(predictions.c.lesion_id, predictions.c.current, predictions.c.lesion_id.is_not(None)),
    }
    counts = {name: connection.execute(query).scalar_one() for name, query in queries.items()}
    return {"patients": patients, "studies": int(examined or 0), **counts}


def file_counts(connection: Connection) -> dict[str, int]:
    """The files of archives and masks folders by outcome, the commonest first."""
    scanned = select(tables.folders.c.id).join(tables.sources).where(SCANNED)
    query = select(files.c.outcome, func.count()).where(~files.c.missing, files.c.folder_id.in_(scanned))
    counts = Counter(dict(connection.execute(query.group_by(files.c.outcome)).all()))
    found = connection.scalar(scanned.with_only_columns(func.sum(tables.folders.c.files))) or 0
    return dict((counts + Counter({"not-read-yet": found - counts.total()})).most_common())


def status(connection: Connection) -> dict[str, Any]:
    def tally(column: Any, *conditions: Any) -> dict[str, int]:
        query = select(column, func.count()).where(*conditions).group_by(column).order_by(column)
        return dict(connection.execute(query).all())

    training = (
        select(jobs.c.id, jobs.c.result)
        .where(OPEN, jobs.c.queue == "gpu", jobs.c.kind.in_(named_with("training")))
        .order_by(jobs.c.id)
    )
    by_kind: dict[str, dict[str, int]] = {}
    waiting, left = Counter[str](), 0
    groups = jobs.c.kind, jobs.c.state, jobs.c.queue
    for kind, state, queue, count in connection.execute(select(*groups, func.count()).group_by(*groups)):
        by_kind.setdefault(kind, {})[state] = count
        waiting[queue] += count if state == State.QUEUED else 0
        left += count if state in (State.QUEUED, State.RUNNING) else 0
    alive, queues = nodes.alive(connection), dict(sorted((+waiting).items()))
    busy = tally(jobs.c.worker, jobs.c.state == State.RUNNING, jobs.c.lease_until > Now())
    return {
        "counts": stage_counts(connection),
        "files": file_counts(connection),
        "splits": tally(tables.splits.c.split),
        "jobs": by_kind,
        "queues": queues,
        "workers": {
            n.name: {"slots": n.slots, "busy": busy.get(n.name, 0)} for n in alive if n.role != nodes.SCHEDULER
        },
        "schedulers": [node.name for node in alive if node.role == nodes.SCHEDULER],
        "last_night": last_night(connection),
        "warnings": [*_warnings(connection, alive, queues), *model_warnings(connection)],
        "training": [{"job": job_id, **progress} for job_id, progress in connection.execute(training) if progress],
        "problems": tally(listed_problems().subquery().c.code),
        "champions": [
            {"model": row.kind, "version": row.id, "phases": row.phases, "validated": row.validated, "task": row.task}
            for row in champions(connection)
        ],
        "seconds_left": _seconds_left(connection, left),
    }


def last_night(connection: Connection) -> dict[str, Any] | None:
    if (run := runs.latest(connection, Command.NIGHTLY)) is None:
        return None
    return {"run": run.id, "started": moment(run.started_at), "state": run.state, "summary": run.summary or ""}


def phase_check(connection: Connection) -> str:
    """Empty if no pixels were read."""
    if not (check := setting(connection, "phase check")):
        return ""
    named = f"The pixels named {counted(check['named'], 'pass', 'passes')}."
    if not check["compared"]:
        return f"{named} No pass is named otherwise, so they could not be checked."
    return f"{named} They agree with {check['agreed']:,} of the {check['compared']:,} that are named otherwise."


def model_warnings(connection: Connection) -> Iterator[str]:
    """About the models that serve, should serve, or wait to."""
    served = served_counts(connection)
    live = connection.execute(eligible(connection, ModelStatus.CHAMPION, ModelStatus.AWAITING).order_by("id")).all()
    if unsound := [str(model.id) for model in live if model.unsound]:
        yield f"Out of service, as no better than chance: version {', '.join(unsound)}. See `hepaflow models list`."
    for model in (each for each in live if not each.unsound):
        name = f"The {model.standing} {model.kind} version {model.id}"
        if waits := model.standing == ModelStatus.AWAITING:
            yield f"The {model.kind} version {model.id} awaits approval: `hepaflow models promote {model.id}`."
        changes = {
            f"{counted(model.corrected, 'label that has', 'labels that have')} since been corrected": model.corrected,
            f"{counted(others := model.changed - model.corrected, 'sample')} since changed or gone": others,
        }
        if (texts := [text for text, count in changes.items() if count]) and (waits or model.id in served):
            yield f"{name} was trained on {', and '.join(texts)}."


def _warnings(connection: Connection, alive: list[Any], queues: dict[str, int]) -> Iterator[str]:
    roles = {node.role for node in alive}
    for queue in sorted(queues.keys() - roles):
        remedy = f"Start `hepaflow worker {queue}`, or on one machine run the same command again."
        yield f"The {queue} queue has {counted(queues[queue], 'job')} and no worker. {remedy}"
    yield from nodes.complaints(alive)
    left = select(tables.runs.c.id).where(
        runs.ORPHANED, tables.runs.c.command != Command.OTHER, tables.runs.c.owner.is_not(None)
    )
    for run_id in () if nodes.SCHEDULER in roles else connection.scalars(left):
        yield f"Run {run_id} was interrupted, and no scheduler carries it on. Start one, or run it again."


def _seconds_left(connection: Connection, left: int) -> int | None:
    """At the pace of the last minute. None if nothing has ended in it."""
    if not left:
        return 0
    recent = select(func.count(), Now() - func.min(jobs.c.started_at)).where(
        jobs.c.finished_at > Now() - _RECENT_SECONDS
    )
    ended, seconds = connection.execute(recent).one()
    return round(left * seconds / ended) if ended else None


def status_lines(facts: dict[str, Any]) -> Iterator[str]:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"

    yield f"Counts: {listed(facts['counts'])}"
    if facts["files"]:
        yield f"Files: {listed(facts['files'])}"
    yield f"Patients by split: {listed(facts['splits'])}"
    for kind, states in facts["jobs"].items():
        yield f"Jobs to {kind}: {listed(states)}"
    yield f"Waiting, by queue: {listed(facts['queues'])}"
    workers = (f"{name} ({own['busy']} of {own['slots']} busy)" for name, own in facts["workers"].items())
    yield f"Workers: {', '.join(workers) or 'none'}"
    yield f"Schedulers: {', '.join(facts['schedulers']) or 'none'}"
    for each in facts["training"]:
        where = ", ".join(f"{name} {round(value, 3)}" for name, value in each.items() if name != "seconds_left")
        yield f"Training: {where}, about {timedelta(seconds=each['seconds_left'])} left"
    yield f"Problems: {listed(facts['problems'])}"
    for model in facts["champions"]:
        mark = "" if model["validated"] else " (unvalidated)"
        yield f"Champion: {model['task']}, {model['model']} version {model['version']}, {model['phases']}{mark}"
    if (left := facts["seconds_left"]) != 0:
        yield f"Time left: {'unknown, since no job has ended lately' if left is None else timedelta(seconds=left)}"
    if night := facts["last_night"]:
        why = f" {night['summary'].splitlines()[0]}" if night["state"] == State.FAILED else ""
        yield f"Last night: {night['state']}, started {night['started']}.{why}"
    yield from (f"Warning: {text}" for text in facts["warnings"])
