"""`hepaflow compare`: the paper's comparisons, on the workspace's `train` split or on any table."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hepaflow.db import jobs
from hepaflow.db.arrays import put_array
from hepaflow.db.errors import SetupError
from hepaflow.db.queries import eligible
from hepaflow.db.rows import digest, set_setting, setting
from hepaflow.db.tables import recipes
from hepaflow.orchestrator.compare.cross_validation import COLUMNS, CrossValidation, Trial, trials_on
from hepaflow.orchestrator.datasets.extraction import store_recipe
from hepaflow.orchestrator.export.writers import Export
from hepaflow.orchestrator.intake.tables.features import read_features
from hepaflow.orchestrator.kinds import model_kind
from hepaflow.orchestrator.models.kind import Dataset, Phases
from hepaflow.orchestrator.models.training import needed_inputs, training_payload
from hepaflow.orchestrator.progress import counted, say
from hepaflow.orchestrator.runs.pipeline import Pipeline, open_pipeline
from hepaflow.orchestrator.settings import Settings
from hepaflow.workers.learning.folds import FOLDS
from hepaflow.workers.learning.statistics import patients_by_class
from hepaflow.workers.learning.verdict import LEAST_PATIENTS
from hepaflow.workers.radiomics.recipe import load_recipe
from hepaflow.workers.tasks import COMPARE_CNN, REEXTRACT, Extract
from hepaflow.workers.vision.catalogue import BACKBONES, check_torch

WAVELETS = "haar", "db2", "sym4", "coif1", "bior2.2"


def compare_table(path: Path, wanted: Sequence[str], slots: int, **columns: Any) -> Export:
    """In a workspace of its own that ends with it."""
    table = read_features(path, **columns)
    say("\n".join(table.notes))
    if min(counts := patients_by_class(table.labels, table.patients)) < LEAST_PATIENTS:
        raise SetupError(
            f"The table has {counts[0]} positive and {counts[1]} negative patients, and needs {LEAST_PATIENTS} of each."
        )
    with tempfile.TemporaryDirectory(prefix="hepaflow-") as folder:
        alone = Settings.model_construct(workspace=Path(folder), slots=slots)
        with open_pipeline(alone, create=True) as pipeline:
            source = {"table": put_array(pipeline.site.store, table.values)}
            folds = CrossValidation(pipeline, table.labels, table.patients)
            folds.hold(list(trials_on(source, table.names, wanted)))
    return _export(folds, wanted)


def compare_workspace(settings: Settings, wanted: Sequence[str], backbones: Sequence[str]) -> Export:
    """The other splits stay unseen, so that choosing by the result does not spoil them."""
    if unknown := set(backbones) - set(BACKBONES):
        raise SetupError(f"{min(unknown)} is not among the backbones: {', '.join(BACKBONES)}.")
    with open_pipeline(settings) as pipeline:
        dataset = pipeline.datasets(model_kind("lsr"), new=True)[0]
        sets = dataset.kind.training_sets(dataset.samples).items()
        usable = [(phases, members) for phases, members in sets if not dataset.kind.shortage(members, dataset.target)]
        if not usable:
            raise SetupError(
                f"The train split needs {LEAST_PATIENTS} patients of each class. Label more, or give --table."
            )
        phases, members = max(usable, key=lambda pair: (len(pair[0]), len(pair[1])))
        say(described := f"{counted(len(members), 'lesion')} of the train split, in {'+'.join(phases)}")
        with pipeline.site.engine.connect() as connection:
            recipe = connection.execute(recipes.select().filter_by(id=setting(connection, "recipe"))).one()
        width = len(recipe.names)
        source = {"recipe": recipe.id, "width": width, "vectors": [each.inputs_in(phases) for each in members]}
        trials = list(trials_on(source, recipe.names * len(phases), wanted))
        for n, phase in enumerate(phases if "phases" in wanted and len(phases) > 1 else ()):
            trials.append(Trial("phases", phase, source, list(range(n * width, (n + 1) * width))))
        if "wavelets" in wanted:
            trials += _wavelets(pipeline, recipe, source)
        folds = CrossValidation(pipeline, np.array([x.label for x in members]), np.array([x.group for x in members]))
        folds.hold(trials)
        for backbone in backbones or (_in_use(pipeline) if "networks" in wanted else ()):
            _add_network(pipeline, folds, backbone, phases, Dataset(model_kind("cnn"), dataset.target, members))
        with pipeline.site.engine.begin() as connection:
            set_setting(connection, "comparison", {"on": described, "made_at": time.time(), "rows": folds.rows})
    return _export(folds, wanted)


def _export(folds: CrossValidation, wanted: Sequence[str]) -> Export:
    if lacking := [name for name in wanted if name not in {row["comparison"] for row in folds.rows}]:
        say(f"Nothing to compare for: {', '.join(lacking)}.")
    return Export(COLUMNS, ([row[name] for name in COLUMNS] for row in folds.rows))


def _wavelets(pipeline: Pipeline, recipe: Any, source: dict[str, Any]) -> Iterator[Trial]:
    """Each family's features are extracted once, and kept for the next comparison."""
    views = recipe.params.get("imageType") or {}
    for family in WAVELETS if "Wavelet" in views else ():
        own = views | {"Wavelet": (views["Wavelet"] or {}) | {"wavelet": family}}
        with pipeline.site.engine.begin() as connection:
            recipe_id = store_recipe(connection, load_recipe(recipe.params | {"imageType": own}, recipe.engine))
        if recipe_id == recipe.id:
            yield Trial("wavelets", family, source)
            continue
        likes = sorted({job_id for row in source["vectors"] for job_id in row})
        payloads = (Extract(recipe=recipe_id, like=job_id, thickest=1e9) for job_id in likes)
        plans = [jobs.Plan(digest("reextract", payload), payload) for payload in payloads]
        made = dict(zip(likes, pipeline.dispatcher.work(REEXTRACT, plans), strict=True))
        with pipeline.site.engine.connect() as connection:
            if failed := len(made) - len(jobs.results(connection, made.values())):
                say(f"{family} is left out: {counted(failed, 'extraction')} failed. See `hepaflow export problems`.")
                continue
        vectors = [[made[job_id] for job_id in row] for row in source["vectors"]]
        yield Trial("wavelets", family, source | {"recipe": recipe_id, "vectors": vectors})


def _in_use(pipeline: Pipeline) -> list[str]:
    if (cnn := model_kind("cnn")) not in pipeline.kinds():
        return []
    with pipeline.site.engine.connect() as connection:
        trained = {row.settings["backbone"] for row in connection.execute(eligible(connection, kind=cnn.name))}
    return sorted(trained) or [cnn.settings(pipeline.settings).backbone]


def _add_network(pipeline: Pipeline, folds: CrossValidation, backbone: str, phases: Phases, dataset: Dataset) -> None:
    if not pipeline.settings.broker_url:
        check_torch()
    cnn, members = dataset.kind, dataset.samples
    own = cnn.settings(pipeline.settings).model_dump() | {"backbone": backbone, "folds": FOLDS}
    design = cnn.design(replace(pipeline, settings=pipeline.settings.with_values({cnn.name: own})), members)
    prepared = cnn.prepare(pipeline, design, needed := needed_inputs([(phases, members)]))
    if failed := len(needed) - len(prepared):
        say(f"{backbone} is left out, since {counted(failed, 'crop')} failed. See `hepaflow export problems`.")
        return
    payload = training_payload(pipeline, dataset, design, phases, members, prepared)
    folds.add_network(backbone, *folds.results(COMPARE_CNN, [jobs.Plan(digest("compare_cnn", payload), payload)]))
