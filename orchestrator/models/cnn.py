"""The kinds of model, as planning sees them: their jobs, their settings, and how their inputs come about."""

from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol

from hepaflow.db import jobs
from hepaflow.db.embeddings import stored_keys
from hepaflow.db.enums import ModelKind
from hepaflow.db.installation import Installation
from hepaflow.db.rows import batches, digest
from hepaflow.db.tables import problems
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.settings import Settings
from hepaflow.workers import fingerprints, versions
from hepaflow.workers.errors import InputError
from hepaflow.workers.vision.catalogue import WHOLE_3D, Design

_CROPS_PER_JOB = 32


class Learner(Protocol):
    kind: ModelKind
    training: str
    predicting: str

    def settings(self) -> dict[str, Any]:
        """What a model trained now is trained under."""

    def inputs(self, settings: dict[str, Any], extractions: Collection[int]) -> dict[int, Any]:
        """For each outline, known by its extraction job, what a job needs to find its input. Omits those that fail."""


class LSR:
    kind, training, predicting = ModelKind.LSR, "train", "predict"

    def settings(self) -> dict[str, Any]:
        return {}

    def inputs(self, settings: dict[str, Any], extractions: Collection[int]) -> dict[int, Any]:
        return {job_id: job_id for job_id in extractions}


class CNN:
    kind, training, predicting = ModelKind.CNN, "train_cnn", "predict_cnn"

    def __init__(self, settings: Settings, site: Installation, dispatcher: Dispatcher) -> None:
        self._settings, self._site, self._dispatcher = settings, site, dispatcher

    def settings(self) -> dict[str, Any]:
        """Raises if the backbone's weights cannot be had."""
        own, folder = self._settings.cnn, self._settings.weights
        design = Design(own.backbone, own.window, own.epochs, own.folds or (1 if own.backbone == WHOLE_3D else 5))
        if not design.frozen:
            return asdict(design)
        weights = fetch_weights(self._site, self._dispatcher, own.backbone, folder)
        return asdict(replace(design, weights=weights))

    def inputs(self, settings: dict[str, Any], extractions: Collection[int]) -> dict[int, Any]:
        design = Design(**settings)
        crops = self._crops(design, extractions)
        if not design.frozen:
            return crops
        common = {"backbone": design.backbone, "weights": design.weights, "window": design.window}
        keys = {crop: digest(versions.CROPS, common, crop) for crop in crops.values()}
        stored = self._stored(keys.values())
        new = batches(((key, crop) for crop, key in keys.items() if key not in stored), _CROPS_PER_JOB)
        payloads = [common | {"crops": dict(batch)} for batch in new]
        self._dispatcher.work(
            "embed", "Embedding crops", [jobs.Plan(digest("embed", payload), payload) for payload in payloads]
        )
        stored = self._stored(keys.values()) if payloads else stored
        return {job_id: keys[crop] for job_id, crop in crops.items() if keys[crop] in stored}

    def _crops(self, design: Design, extractions: Collection[int]) -> dict[int, str]:
        made = self._dispatcher.work(
            "crop", "Cropping lesions", [crop_plan(design, each) for each in sorted(extractions)]
        )
        return {job_id: crop for job_id, crop in zip(sorted(extractions), made.values(), strict=True) if crop}

    def _stored(self, keys: Collection[str]) -> set[str]:
        with self._site.engine.connect() as connection:
            return stored_keys(connection, keys)


def crop_plan(design: Design, extraction_id: int) -> jobs.Plan:
    payload = {"extraction": extraction_id, "cube": not design.frozen}
    return jobs.Plan(digest("crop", versions.CROPS, payload), payload)


def fetch_weights(site: Installation, dispatcher: Dispatcher, name: str, folder: Path | None) -> str:
    """Their artifact. Raises if they cannot be had."""
    payload = {"backbone": name, "folder": folder and str(folder.absolute())}
    file = folder and folder / f"{name}.safetensors"
    plan = jobs.Plan(digest("weights", payload, file and file.exists() and fingerprints.stamp(file)), payload)
    ((job_id, weights),) = dispatcher.work("weights", "Fetching weights", [plan], insist=True).items()
    if weights is None:
        with site.engine.connect() as connection:
            problem = connection.execute(problems.select().where(problems.c.job_id == job_id)).one()
        raise InputError(problem.code, problem.reason, problem.remedy)
    return str(weights)
