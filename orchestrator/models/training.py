"""Planning a model for each target and each set of phases that has enough patients."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import literal, select

from hepaflow.db.connection import exclusive
from hepaflow.db.enums import ModelStatus
from hepaflow.db.jobs import Plan
from hepaflow.db.problems import Problem
from hepaflow.db.rows import batches, digest, setting
from hepaflow.db.tables import training_samples, training_sets
from hepaflow.orchestrator.datasets.cohort import Sample, patients_of_each_class
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.orchestrator.models.kind import Dataset, Design, ModelKind, Phases
from hepaflow.workers.tasks import Train

OUTDATED = 0.1
"""A champion is challenged without waiting for the night once more of its samples have changed than this share of
its patients."""


def train(
    run: RunContext, kind: ModelKind, datasets: Sequence[Dataset], challenge: bool
) -> tuple[list[int], list[Problem]]:
    """Returns the jobs, and why a target got none. Without `challenge`, a champion is left alone unless outdated."""
    plans, problems, is_everything = list[Plan[Any]](), [], True
    for dataset in datasets:
        with run.site.engine.connect() as connection:
            champions = dataset.models(connection, ModelStatus.CHAMPION)
        kept = {each.phases for each in champions if not challenge and each.changed <= OUTDATED * each.patients}
        is_everything &= not kept
        sets = kind.training_sets(dataset.samples)
        largest = max(sets.values(), key=lambda members: sorted(patients_of_each_class(members)), default=None)
        if largest is not None and not kept and (shortage := kind.shortage(largest, dataset.target)):
            problems.append(Problem.of(f"task {dataset.target.name}", shortage))
        plans += _plans(run, dataset, {phases: own for phases, own in sets.items() if "+".join(phases) not in kept})
    return list(run.dispatcher.work(kind.training, plans, literal(is_everything))), problems


def _plans(run: RunContext, dataset: Dataset, sets: Mapping[Phases, list[Sample]]) -> Iterator[Plan[Any]]:
    kind = dataset.kind
    if not (sets := {phases: own for phases, own in sets.items() if not kind.shortage(own, dataset.target)}):
        return
    design = kind.design(run, next(iter(sets.values())))
    prepared = kind.prepare(run, design, needed_inputs(sets.items()))
    for phases, members in sets.items():
        usable = [each for each in members if all(x in prepared for x in each.inputs_in(phases))]
        if not kind.shortage(usable, dataset.target):
            common = training_payload(run, dataset, design, phases, usable, prepared)
            if payload := kind.payload(run, common, usable, prepared):
                yield Plan(digest("train", payload), payload)


def needed_inputs(sets: Iterable[tuple[Sequence[str], Iterable[Sample]]]) -> dict[Any, Sample]:
    return {each: sample for phases, members in sets for sample in members for each in sample.inputs_in(phases)}


def training_payload(
    run: RunContext,
    dataset: Dataset,
    design: Design,
    phases: Phases,
    members: Sequence[Sample],
    prepared: Mapping[Any, Any],
) -> Train:
    """Stores the training set. It is known by its samples' content, so files that move train nothing again."""
    kind, columns = dataset.kind, ("study_id", "lesion_id", "group", "label", "content")
    facts = [(each.study_id, each.lesion_id, each.group, each.label, each.content_in(phases)) for each in members]
    with exclusive(run.site.engine) as connection:
        recipe_id = setting(connection, "recipe") if kind.uses_features else None
        key = digest(dataset.target.name, kind.name, kind.version, phases, recipe_id, design, facts)
        if (set_id := connection.scalar(select(training_sets.c.id).filter_by(key=key))) is None:
            set_id = connection.execute(
                training_sets.insert().values(key=key).returning(training_sets.c.id)
            ).scalar_one()
            rows = (
                dict(zip(columns, own, strict=True), training_set_id=set_id, sample_id=sample.id, position=position)
                | {"inputs": [prepared[each] for each in sample.inputs_in(phases)]}
                for position, (sample, own) in enumerate(zip(members, facts, strict=True))
            )
            for batch in batches(rows):
                connection.execute(training_samples.insert(), batch)
    return Train(
        task=dataset.target.name,
        kind=kind.name,
        method=kind.version,
        phases=list(phases),
        recipe=recipe_id,
        settings=design,
        sensitivity=run.settings.sensitivity,
        training_set=set_id,
    )
