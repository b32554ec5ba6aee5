"""Which model scores each sample, and getting the scores that are missing."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from hepaflow.db.enums import ModelStatus, Split
from hepaflow.db.jobs import Plan
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.db.rows import batches, digest
from hepaflow.db.tables import models, predictions
from hepaflow.orchestrator.datasets.cohort import Cohort, Sample, labelled
from hepaflow.orchestrator.datasets.results import stored_scores
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.orchestrator.kinds import KINDS
from hepaflow.orchestrator.models.kind import Dataset, ModelKind, datasets
from hepaflow.orchestrator.models.measures import measure
from hepaflow.orchestrator.models.training import needed_inputs
from hepaflow.workers.tasks import Predict

Wanted = list[tuple[Row[Any], Sequence[Sample]]]
"""Models, each with the samples that it is to score."""


def assign(connection: Connection, dataset: Dataset, problems: list[Problem]) -> Wanted:
    """A sample gets the best champion whose phases it has: a missing phase is never filled in."""
    ranked, by_phases = dataset.champions(connection), defaultdict(list)
    for sample in dataset.samples:
        by_phases[frozenset(sample.inputs)].append(sample)
    wanted: Wanted = [(model, []) for model in ranked]
    for phases, members in by_phases.items():
        if (n := next((n for n, model in enumerate(ranked) if phases >= set(model.phases.split("+"))), None)) is None:
            why = _why_unserved(connection, dataset, phases)
            problems += (sample.problem("no-model", *why) for sample in members)
            continue
        refusals = [(sample, dataset.kind.refusal(ranked[n], sample)) for sample in members]
        problems += (sample.problem(*refusal.args) for sample, refusal in refusals if refusal)
        wanted[n] = ranked[n], [*wanted[n][1], *(sample for sample, refusal in refusals if not refusal)]
    return wanted


def _why_unserved(connection: Connection, dataset: Dataset, phases: frozenset[str]) -> tuple[str, str]:
    lead = f"No {dataset.kind.name} model of {dataset.target.name} serves its phases ({', '.join(sorted(phases))})."
    able = [model for model in dataset.models(connection) if phases >= set(model.phases.split("+"))][::-1]
    if model := next((each for each in able if each.standing == ModelStatus.AWAITING and not each.unsound), None):
        return f"{lead} Version {model.id} awaits approval.", f"Approve it with `hepaflow models promote {model.id}`."
    if able:
        why = able[0].unsound or f"is {able[0].standing}"
        return f"{lead} Version {able[0].id} {why}.", "Check the labels and the masks, or label more patients."
    return lead, "Label more patients who have these phases."


def serve(connection: Connection, found: Iterable[Dataset], only: str | None = None) -> Wanted:
    """Make current the scores of the models that serve, on today's inputs, and no others of `only` that kind or all."""
    wanted: Wanted = []
    problems: dict[str, list[Problem]] = {name: [] for name in ([only] if only else KINDS)}
    for dataset in found:
        wanted += assign(connection, dataset, problems[dataset.kind.name])
    for name, own in problems.items():
        replace_problems(connection, f"serving {name}", own)
    keys = {(model.id, each.id, each.key_in(model.phases.split("+"))) for model, own in wanted for each in own}
    among = predictions.c.current | predictions.c.model_id.in_([model.id for model, own in wanted if own])
    query = select(*predictions.primary_key, predictions.c.current).join(models).where(among)
    rows = connection.execute(query.where(models.c.kind == only) if only else query)
    if flips := [dict(zip("abc", key, strict=True)) for *key, current in rows if (tuple(key) in keys) != current]:
        this = (column == bindparam(letter) for column, letter in zip(predictions.primary_key, "abc", strict=True))
        connection.execute(predictions.update().where(*this).values(current=~predictions.c.current), flips)
    return wanted


def review(connection: Connection) -> Cohort:
    """Bring the models' figures, what serves and the cohort's problems up to date, under the planners' lock."""
    found = list(datasets(connection, cohort := Cohort(connection)))
    for dataset in found:
        measure(connection, dataset)
    serve(connection, found)
    replace_problems(connection, "cohort", cohort.problems)
    return cohort


def on_validation(dataset: Dataset, chosen: Iterable[Row[Any]]) -> Wanted:
    members = labelled(dataset.samples, Split.VALIDATION)
    return [(model, members) for model in chosen]


def score(run: RunContext, kind: ModelKind, wanted: Wanted) -> None:
    """Those that have the model's phases, and no score from it as they are now."""
    payloads = []
    for model, members in wanted:
        phases = model.phases.split("+")
        with run.site.engine.connect() as connection:
            known = stored_scores(connection, model, members)
        missing = [x for x in members if x.id not in known and x.has(phases) and not kind.refusal(model, x)]
        prepared = kind.prepare(run, model.settings, needed_inputs([(phases, missing)])) if missing else {}
        rows = (
            (sample.study_id, sample.lesion_id, sample.key_in(phases), [prepared[x] for x in sample.inputs_in(phases)])
            for sample in missing
            if all(each in prepared for each in sample.inputs_in(phases))
        )
        payloads += [Predict(model=model.id, samples=batch) for batch in batches(rows, kind.batch)]
    run.dispatcher.work(kind.predicting, [Plan(digest("predict", payload), payload) for payload in payloads])
