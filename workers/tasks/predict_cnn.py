"""One CNN's predictions for a batch of lesions."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from hepaflow.db.arrays import get_array
from hepaflow.db.embeddings import load_embeddings
from hepaflow.db.installation import Installation
from hepaflow.db.store import ArtifactStore
from hepaflow.workers.learning.model import CNNModel, logistic
from hepaflow.workers.tasks.scoring import Score, scored
from hepaflow.workers.vision.catalogue import ANGLES, BACKBONES, CNNDesign
from hepaflow.workers.vision.classifier import Classifier, Inputs, cubes, embedded, ensemble


def _score(site: Installation, row: Any, keys: Sequence[list[str]]) -> list[Score]:
    _, design, members = loaded(site.store, row.artifact)
    inputs = inputs_of(site, design, keys)
    margins = np.mean([member.margins(inputs, np.arange(len(keys))) for member in members], axis=0)
    return list(map(Score, logistic(margins)))


run = partial(scored, scorer=_score)


@lru_cache(maxsize=4)
def loaded(store: ArtifactStore, artifact: str) -> tuple[CNNModel, CNNDesign, list[Classifier]]:
    """Kept on the device between jobs."""
    model = CNNModel.from_bytes(store.get(artifact))
    design = CNNDesign(**model.design)
    return model, design, ensemble(design, len(model.phases), store.get(model.weights))


def inputs_of(site: Installation, design: CNNDesign, keys: Sequence[Sequence[str]]) -> Inputs:
    """`keys` has, for each lesion and phase, its embeddings' key or its cube's artifact."""
    if not design.frozen:
        return cubes(lambda row: [get_array(site.store, name) for name in keys[row]], design.window)
    with site.engine.connect() as connection:
        return embedded(load_embeddings(connection, keys, (len(ANGLES), BACKBONES[design.backbone].width)))
