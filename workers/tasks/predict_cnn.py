"""One CNN's predictions for a batch of lesions."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from sqlalchemy import select

from hepaflow.db.arrays import get_array
from hepaflow.db.embeddings import load_embeddings
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.store import ArtifactStore
from hepaflow.db.tables import models
from hepaflow.workers.learning.model import CNNModel, logistic
from hepaflow.workers.tasks.predict import Scored, predict
from hepaflow.workers.vision.catalogue import ANGLES, BACKBONES, Design
from hepaflow.workers.vision.classifier import Classifier, Inputs, cubes, embedded, ensemble


def run(site: Installation, job: Job) -> ResultWriter:
    return predict(site, job, _score)


def _score(site: Installation, model_id: int, keys: Sequence[Sequence[str]]) -> Scored:
    with site.engine.connect() as connection:
        artifact = connection.execute(select(models.c.artifact).where(models.c.id == model_id)).scalar_one()
    model, design, members = loaded(site.store, artifact)
    inputs = inputs_of(site, design, keys)
    margins = np.mean([member.margins(inputs, np.arange(len(keys))) for member in members], axis=0)
    return Scored(logistic(margins), model.threshold, np.zeros(len(keys), bool))


@lru_cache(maxsize=4)
def loaded(store: ArtifactStore, artifact: str) -> tuple[CNNModel, Design, list[Classifier]]:
    """Kept on the device between jobs."""
    model = CNNModel.from_bytes(store.get(artifact))
    design = Design(**model.design)
    return model, design, ensemble(design, len(model.phases), store.get(model.weights))


def inputs_of(site: Installation, design: Design, keys: Sequence[Sequence[str]]) -> Inputs:
    """`keys` has, for each lesion and phase, its embeddings' key or its cube's artifact."""
    if not design.frozen:
        return cubes(lambda row: [get_array(site.store, name) for name in keys[row]], design.window)
    with site.engine.connect() as connection:
        return embedded(load_embeddings(connection, keys, (len(ANGLES), BACKBONES[design.backbone].width)))
