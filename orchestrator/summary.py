"""What a command did, in a few lines. They name no patient."""

import shlex
from collections.abc import Iterator, Sequence

from sqlalchemy import Connection, func, select

from db.queries import champions, listed_problems
from db.tables import findings, jobs, models, predictions
from db.words import ModelKind, Split, State
from orchestrator.cohort import Lesion, load_cohort
from orchestrator.progress import counted
from orchestrator.promotion import Evidence
from orchestrator.scans import Scan, load_scans
from orchestrator.settings import DEFAULT_WORKSPACE, Settings
from orchestrator.status import file_counts, stage_counts
from workers.learning.statistics import Estimate, auc_with_interval

# The reasons for other codes may quote a cell, a segment or a file name, so the summary gives only their remedies.
_QUOTABLE = {"too-few-patients", "job-failed", "job-quarantined", "engine-missing"}
_FIGURES = {
    "duct_sensitivity": "ducts found",
    "auc": "cross-validated AUC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "clinical_auc": "AUC of a forest on clinical variables",
}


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
    if counts["searched"]:
        yield f"Searched for dilated ducts: {counted(counts['searched'], 'study', 'studies')}."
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
    by_study = kind is ModelKind.DETECTOR
    table = findings if by_study else predictions
    query = select(*table.c[("study_id", "share") if by_study else ("lesion_id", "probability")], table.c.model_id)
    rows = connection.execute(query.join(models).where(table.c.current, models.c.kind == kind)).all()
    scores, used = {row[0]: row[1] for row in rows}, {row.model_id for row in rows}
    serving = [model for model in champions(connection, kind) if model.id in used]
    for model in serving:
        yield f"Model: {model_line(connection, model.id)}"
    if not serving:
        return
    members: Sequence[Lesion | Scan] = load_scans(connection) if by_study else load_cohort(connection).lesions
    tested = Evidence.of([each for each in members if each.split == Split.TEST and each.label is not None], {0: scores})
    if min(tested.patients_by_class) < 2:
        yield "Test AUC: not given, since the test split has under 2 labelled patients of a class."
        return
    estimate = auc_with_interval(tested.labels, tested.scores[0], tested.patients)
    subjects = counted(len(tested.labels), *(("study", "studies") if by_study else ("lesion",)))
    mark = "" if all(model.validated for model in serving) else " (unvalidated model)"
    yield f"Test AUC: {estimate} on {subjects} of {counted(len(set(tested.patients)), 'patient')}{mark}."


def model_line(connection: Connection, version: int) -> str:
    model = connection.execute(models.select().where(models.c.id == version)).one()
    standing = model.standing + ("" if model.validated else ", unvalidated")
    if model.kind == ModelKind.DETECTOR:
        parts = [f"{model.settings['preset']} preset"]
        estimates = ((name, model.figures[key]) for key, name in _FIGURES.items() if key in model.figures)
        parts += [f"{name} {Estimate(**estimate)}" for name, estimate in estimates]
        parts += (
            [] if "threshold" in model.figures else ["no call, since that needs folds and bdtt labels of both kinds"]
        )
    else:
        parts = [model.settings.get("backbone") or f"{counted(model.kept, 'feature')} kept"]
        parts.append(f"cross-validated AUC {model.cv_auc:.3f}")
    return f"{model.kind} version {version} ({standing}), {model.phases}: {', '.join(parts)}. {model.decision}"
