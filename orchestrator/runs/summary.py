"""What a command did, in a few lines. They name no patient."""

import shlex
from collections.abc import Iterator

from sqlalchemy import Connection, func, select

from hepaflow.db.enums import ModelKind, Split, State
from hepaflow.db.queries import champions, imported, listed_problems
from hepaflow.db.tables import decisions, jobs, models
from hepaflow.orchestrator.datasets.cohort import Cohort
from hepaflow.orchestrator.datasets.results import Results, load_results, table_of
from hepaflow.orchestrator.progress import counted, say
from hepaflow.orchestrator.report.status import file_counts, model_warnings, stage_counts
from hepaflow.orchestrator.runs.pipeline import Pipeline
from hepaflow.orchestrator.settings import DEFAULT_WORKSPACE
from hepaflow.workers.learning.statistics import Estimate

# The reasons for other codes may quote a cell, a segment or a file name, so the summary gives only their remedies.
_QUOTABLE = {"too-few-patients", "job-failed", "job-quarantined", "engine-missing"}
_FIGURES = {
    "duct_sensitivity": "ducts found",
    "auc": "cross-validated AUC",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "clinical_auc": "AUC of a forest on clinical variables",
}


def summarise(pipeline: Pipeline, cohort: Cohort, notes: list[str]) -> str:
    """Says it too."""
    with pipeline.site.engine.connect() as connection:
        lines = [*_work(connection, pipeline.dispatcher.started_at), *_problems(connection)]
        for kind in ModelKind:
            lines += _models(connection, cohort, kind, pipeline.dispatcher.run_id)
        say(text := "\n".join([*lines, *(f"Warning: {each}" for each in model_warnings(connection)), *notes]))
    here = (workspace := pipeline.settings.workspace) == DEFAULT_WORKSPACE.absolute()
    option = "" if here else f" --workspace {shlex.quote(str(workspace))}"
    say(f"Results: hepaflow export predictions{option} (or features, problems, models)")
    return text


def _work(connection: Connection, since: float) -> Iterator[str]:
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


def _problems(connection: Connection) -> Iterator[str]:
    listed = listed_problems().subquery()
    query = select(listed.c.code, func.count(), func.min(listed.c.reason), func.min(listed.c.remedy))
    rows = connection.execute(query.group_by(listed.c.code).order_by(func.count().desc(), listed.c.code)).all()
    yield "Left out:" if rows else "Left out: nothing."
    for code, count, reason, remedy in rows:
        yield f"  {count:,} × {code}: {f'{reason} ' if code in _QUOTABLE else ''}{remedy}"


def _models(connection: Connection, cohort: Cohort, kind: ModelKind, run_id: int) -> Iterator[str]:
    """Those in use, and those that this run has decided on."""
    table = table_of(kind)
    used = set(connection.scalars(select(table.c.model_id).where(table.c.current).distinct()))
    serving = [model for model in champions(connection, kind) if model.id in used]
    decided = select(decisions.c.model_id).join(models).where(decisions.c.run_id == run_id, models.c.kind == kind)
    for number in sorted({*connection.scalars(decided), *(model.id for model in serving)}):
        yield f"Model: {model_line(connection, number)}"
    if serving:
        mark = "" if all(model.validated for model in serving) else " (unvalidated model)"
        results = load_results(connection, cohort, kind).of_split(Split.TEST)
        versions = sorted({row.model_id for row in results.rows} or {model.id for model in serving})
        named = f"version{'s' * (len(versions) > 1)} {', '.join(map(str, versions))}"
        yield f"Test AUC of {kind} {named}: {_measured(results, kind)}{mark}."
    for model in serving + imported(connection, kind):
        if model.provenance.get("imported"):
            results = load_results(connection, cohort, kind, model)
            yield f"External AUC of version {model.id}: {_measured(results, kind)}."
    flagged = select(table.c.flags, func.count()).join(models).where(table.c.current, models.c.kind == kind)
    for flags, count in connection.execute(flagged.where(table.c.flags != "").group_by(table.c.flags)):
        yield f"Unlike the training data: {counted(count, f'{kind} prediction')} flagged {flags}."


def _measured(results: Results, kind: ModelKind) -> str:
    if (estimate := results.auc) is None:
        return "not given, since it has under 2 labelled patients of a class"
    subjects = counted(len(results.rows), *(("study", "studies") if kind is ModelKind.DETECTOR else ("lesion",)))
    return f"{estimate} on {subjects} of {counted(len(set(results.patients)), 'patient')}"


def model_line(connection: Connection, version: int) -> str:
    model = connection.execute(models.select().where(models.c.id == version)).one()
    standing = model.standing + ("" if model.validated or model.standing == "declined" else ", unvalidated")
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
