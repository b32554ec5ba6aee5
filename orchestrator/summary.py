"""What a command did, in a few lines. They name no patient."""

import shlex
from collections.abc import Iterator

import numpy as np
from sqlalchemy import Connection, func, select

from db.queries import listed_problems
from db.tables import jobs, models, predictions
from db.words import ModelKind, Split, State
from orchestrator.cohort import load_cohort, patients_by_class
from orchestrator.progress import counted
from orchestrator.settings import DEFAULT_WORKSPACE, Settings
from orchestrator.status import file_counts, stage_counts
from orchestrator.training import champions
from workers.learning.statistics import auc_with_interval

# The reasons for other codes may quote a cell, a segment or a file name, so the summary gives only their remedies.
_QUOTABLE = {"too-few-patients", "job-failed", "job-quarantined", "engine-missing"}


def summary(connection: Connection, settings: Settings, since: float) -> Iterator[str]:
    query = select(jobs.c.kind, func.count()).where(jobs.c.state == State.DONE, jobs.c.finished_at >= since)
    done = connection.execute(query.group_by(jobs.c.kind).order_by(func.min(jobs.c.finished_at))).all()
    yield f"Done: {', '.join(counted(count, f'{kind} job') for kind, count in done) or 'no job was needed'}."
    if outcomes := file_counts(connection):
        yield f"Files: {sum(outcomes.values()):,} found; {', '.join(f'{n:,} {why}' for why, n in outcomes.items())}."
    counts = stage_counts(connection)
    yield (
        f"Stored: {counted(counts['patients'], 'patient')}, {counted(counts['studies'], 'study', 'studies')}, "
        f"{counted(counts['stacks'], 'stack')}, {counted(counts['lesions'], 'lesion')}; "
        f"{counts['extracted']:,} with features, {counts['predicted']:,} with a prediction."
    )
    yield from _problems(connection)
    for kind in ModelKind:
        yield from _models(connection, kind)
    here = settings.workspace == DEFAULT_WORKSPACE.absolute()
    option = "" if here else f" --workspace {shlex.quote(str(settings.workspace))}"
    yield f"Results: hepaflow export predictions{option} (or features, problems, models)"


def _problems(connection: Connection) -> Iterator[str]:
    listed = listed_problems().subquery()
    query = select(listed.c.code, func.count(), func.min(listed.c.reason), func.min(listed.c.remedy))
    rows = connection.execute(query.group_by(listed.c.code).order_by(func.count().desc(), listed.c.code)).all()
    yield "Left out:" if rows else "Left out: nothing."
    for code, count, reason, remedy in rows:
        yield f"  {count:,} × {code}: {f'{reason} ' if code in _QUOTABLE else ''}{remedy}"


def _models(connection: Connection, kind: ModelKind) -> Iterator[str]:
    query = select(*predictions.c["lesion_id", "probability", "model_id"]).join(models)
    current = {
        row.lesion_id: row for row in connection.execute(query.where(predictions.c.current, models.c.kind == kind))
    }
    used = {row.model_id for row in current.values()}
    serving = [model for model in champions(connection) if model.id in used]
    for model in serving:
        yield f"Model: {model_line(connection, model.id)}"
    if not serving:
        return
    tested = [lesion for lesion in load_cohort(connection).labelled(Split.TEST) if lesion.id in current]
    if min(patients_by_class(tested)) < 2:
        yield "Test AUC: not given, since the test split has under 2 patients of a class."
        return
    labels, patients = np.array([each.label for each in tested]), np.array([each.patient_id for each in tested])
    estimate = auc_with_interval(labels, np.array([current[each.id].probability for each in tested]), patients)
    mark = "" if all(model.validated for model in serving) else " (unvalidated model)"
    yield f"Test AUC: {estimate} on {counted(len(tested), 'lesion')} of {counted(len(set(patients)), 'patient')}{mark}."


def model_line(connection: Connection, version: int) -> str:
    model = connection.execute(models.select().where(models.c.id == version)).one()
    standing = model.standing + ("" if model.validated else ", unvalidated")
    made_of = model.settings.get("backbone") or f"{counted(model.kept, 'feature')} kept"
    return (
        f"{model.kind} version {version} ({standing}), {model.phases}: {made_of}, "
        f"cross-validated AUC {model.cv_auc:.3f}. {model.decision}"
    )
