"""The CNN on crops around each lesion."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, model_validator
from sqlalchemy import Row

from hepaflow.db.embeddings import stored_keys
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Plan
from hepaflow.db.rows import batches, digest
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.orchestrator.dispatch.weights import fetch_weights
from hepaflow.orchestrator.models.kind import Design, KindSettings, ModelKind
from hepaflow.orchestrator.settings import LIVER_WINDOW, Window
from hepaflow.workers import versions
from hepaflow.workers.learning.model import CNNModel
from hepaflow.workers.tasks import CROP, EMBED, PREDICT_CNN, TRAIN_CNN, Crop, Embed
from hepaflow.workers.vision.catalogue import BACKBONES, WHOLE_3D, CNNDesign

_CROPS_PER_JOB = 32


class CNNSettings(KindSettings):
    backbone: str = "resnet50"
    window: Window = LIVER_WINDOW
    epochs: PositiveInt = 500
    folds: Annotated[int, Field(ge=1, le=5)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.backbone not in BACKBONES:
            raise ValueError(f"the backbone must be one of {', '.join(BACKBONES)}")
        return self


class CNN(ModelKind):
    title, version, training, predicting, schema = "the CNN", versions.CNN, TRAIN_CNN, PREDICT_CNN, CNNSettings
    long_training = TRAIN_CNN

    def design(self, run: RunContext, members: Sequence[Any]) -> Design:
        """Raises if the backbone's weights cannot be had."""
        own = self.settings(run.settings)
        design = CNNDesign(own.backbone, own.window, own.epochs, own.folds or (1 if own.backbone == WHOLE_3D else 5))
        return asdict(replace(design, weights=fetch_weights(run, own.backbone)) if design.frozen else design)

    def prepare(self, run: RunContext, design: Design, needed: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """Each extraction's crop or, for a frozen backbone, the key of that crop's embeddings."""
        own, extractions = CNNDesign(**design), sorted(needed)
        made = run.dispatcher.work(CROP, [crop_plan(own, each) for each in extractions])
        crops = {job_id: crop for job_id, crop in zip(extractions, made.values(), strict=True) if crop}
        if not own.weights:
            return crops

        def stored() -> set[str]:
            with run.site.engine.connect() as connection:
                return stored_keys(connection, keys.values())

        common = {"backbone": own.backbone, "weights": own.weights, "window": own.window}
        keys = {crop: digest(self.version, common, crop) for crop in crops.values()}
        known = stored()
        new = batches(((key, crop) for crop, key in keys.items() if key not in known), _CROPS_PER_JOB)
        payloads = [Embed(backbone=own.backbone, weights=own.weights, window=own.window, crops=dict(x)) for x in new]
        run.dispatcher.work(EMBED, [Plan(digest("embed", payload), payload) for payload in payloads])
        known = stored() if payloads else known
        return {job_id: keys[crop] for job_id, crop in crops.items() if keys[crop] in known}

    def explain(self, site: Installation, prediction: Row[Any]) -> dict[str, Any]:
        return {"activation": prediction.lesion_id is not None}

    def artifacts(self, content: bytes) -> list[str]:
        """A frozen backbone travels too, so that the other hospital runs the very same network."""
        model = CNNModel.from_bytes(content)
        return [name for name in (model.weights, model.design["weights"]) if name]

    def fits(self, entry: Any, content: bytes) -> bool:
        model, stated = CNNModel.checked(content), (entry.settings, entry.phases.split("+"), entry.figures["threshold"])
        return (
            CNNDesign(**model.design).backbone in BACKBONES and (model.design, model.phases, model.threshold) == stated
        )


def crop_plan(design: CNNDesign, extraction_id: int) -> Plan[Crop]:
    payload = Crop(extraction=extraction_id, cube=not design.frozen)
    return Plan(digest("crop", versions.CNN, payload), payload)
