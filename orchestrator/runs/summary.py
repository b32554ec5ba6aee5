"""What a command did, in a few lines. They name no patient."""

import shlex
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, Row, func, select

from hepaflow.db.enums import ModelStatus, Split, State
from hepaflow.db.queries import listed_problems, served_counts
from hepaflow.db.tables import decisions, jobs, models, predictions, problems
from hepaflow.orchestrator.datasets.cohort import Cohort
from hepaflow.orchestrator.datasets.results import Results, load_results
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.orchestrator.export.status import file_counts, model_warnings, phase_check, stage_counts
from hepaflow.orchestrator.models.kind import Dataset, datasets
from hepaflow.orchestrator.progress import counted, say
from hepaflow.orchestrator.settings import DEFAULT_WORKSPACE
from hepaflow.workers.tasks import EXTRACT

# The reasons for other codes may quote a cell, a segment or a file name, so the summary gives only their remedies.
_QUOTABLE = {
    "too-few-patients",
    "no-model",
    "origin-confounded",
    "phase-check-failed",
    "job-failed",
    "job-quarantined",
    "engine-missing",
}
_NO_LESION = "no-lesion-found"
"""It is listed with the problems, but it is a result."""


def summarise(run: RunContext, cohort: Cohort, notes: list[str]) -> str:
    """Says it too."""
    with run.site.engine.connect() as connection:
        lines = [
            *_found(connection, run.dispatcher.started_at),
            *_automatic(connection, cohort),
            *_problems(connection),
        ]
        for dataset in datasets(connection, cohort):
            lines += _serving(connection, dataset)
        lines += [*_decided(connection, run.dispatcher.run_id), *(f"Warning: {x}" for x in model_warnings(connection))]
    say(text := "\n".join(lines + notes))
    here = (workspace := run.settings.workspace) == DEFAULT_WORKSPACE.absolute()
    option = "" if here else f" --workspace {shlex.quote(str(workspace))}"
    say(f"Results: hepaflow export predictions{option} (or features, problems, models)")
    return text


def _found(connection: Connection, since: float) -> Iterator[str]:
    counts, outcomes = stage_counts(connection), file_counts(connection)
    query = select(jobs.c.kind, func.count()).where(jobs.c.state == State.DONE, jobs.c.finished_at >= since)
    done = dict(connection.execute(query.group_by(jobs.c.kind)).all())
    new = f" This run measured {counted(done[EXTRACT.name], 'outline')}." if EXTRACT.name in done else ""
    yield (
        f"Found {counted(counts['patients'], 'patient')}, {counted(counts['studies'], 'study', 'studies')} and "
        f"{counted(counts['lesions'], 'lesion')}: {counts['extracted']:,} with features, "
        f"{counts['predicted']:,} with a prediction.{new if done else ' Nothing was new, so no job was needed.'}"
    )
    if outcomes:
        yield f"Files: {sum(outcomes.values()):,} found; {', '.join(f'{n:,} {why}' for why, n in outcomes.items())}."


def _automatic(connection: Connection, cohort: Cohort) -> Iterator[str]:
    if check := phase_check(connection):
        yield check
    found = [lesion for lesion in cohort.lesions if lesion.automatic]
    clear = connection.execute(select(func.count()).where(problems.c.code == _NO_LESION)).scalar_one()
    if found or clear:
        studies = counted(len({lesion.study_id for lesion in found}), "study", "studies")
        yield f"The segmenter found {counted(len(found), 'lesion')} in {studies}, and no lesion in {clear:,}."


def _problems(connection: Connection) -> Iterator[str]:
    listed = listed_problems().where(problems.c.code != _NO_LESION).subquery()
    query = select(listed.c.code, func.count(), func.min(listed.c.reason), func.min(listed.c.remedy))
    rows = connection.execute(query.group_by(listed.c.code).order_by(func.count().desc(), listed.c.code)).all()
    yield "Left out:" if rows else "Left out: nothing."
    for code, count, reason, remedy in rows:
        yield f"  {count:,} × {code}: {f'{reason} ' if code in _QUOTABLE else ''}{remedy}"


def _serving(connection: Connection, dataset: Dataset) -> Iterator[str]:
    """A line for each model that scores anything."""
    served = served_counts(connection)
    flagged = select(predictions.c.flags, func.count()).where(predictions.c.current, predictions.c.flags != "")
    for model in (*dataset.champions(connection), *dataset.models(connection, ModelStatus.IMPORTED)):
        if model.id in served:
            results = load_results(connection, [model], dataset.samples, current=True).of_split(Split.TEST)
            flags = connection.execute(flagged.filter_by(model_id=model.id).group_by(predictions.c.flags))
            yield (
                f"{dataset.title} ({model.phases.replace('+', ' + ')}{'' if model.validated else '; unvalidated'}): "
                f"scores {dataset.counted(served[model.id])}{''.join(f', {n:,} flagged {x}' for x, n in flags)}. "
                f"Test AUC of {model.kind} version {model.id}: {_measured(results, dataset)}."
            )
        if model.job_id is None and (model.id in served or model.standing == ModelStatus.IMPORTED):
            results = load_results(connection, [model], dataset.samples, current=False)
            yield f"External AUC of version {model.id}: {_measured(results, dataset)}."


def _measured(results: Results, dataset: Dataset) -> str:
    if (estimate := results.auc) is None:
        return "not given, since it has under 2 labelled patients of a class"
    return f"{estimate} on {dataset.counted(len(results.rows))} of {counted(len(set(results.patients)), 'patient')}"


def _decided(connection: Connection, run_id: int) -> Iterator[str]:
    decided = select(decisions.c.model_id).where(decisions.c.run_id == run_id)
    query = select(models.c.standing, func.count()).where(models.c.id.in_(decided)).group_by(models.c.standing)
    if counts := [f"{count:,} {status}" for status, count in connection.execute(query.order_by(models.c.standing))]:
        yield f"Models decided on: {', '.join(counts)}. `hepaflow models list` has them all."


def model_line(model: Row[Any]) -> str:
    aucs = {"cross-validated": model.cv_auc, "validation": model.validation_auc}
    parts = [f"{name} AUC {value:.3f}" for name, value in aucs.items() if value is not None]
    about = ", ".join([model.task, model.phases, *parts])
    return f"{model.kind} version {model.id} ({model.standing}): {about}. {model.decision}"
