"""A detector's findings in a few studies."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import safetensors.torch

from hepaflow.db.arrays import get_array
from hepaflow.db.installation import Installation
from hepaflow.db.store import ArtifactStore
from hepaflow.workers.imaging.geometry import Array, Grid
from hepaflow.workers.learning.detection import share_of
from hepaflow.workers.learning.model import DetectorModel
from hepaflow.workers.tasks.scoring import Score, scored
from hepaflow.workers.vision.catalogue import PRESETS, DetectorDesign
from hepaflow.workers.vision.detector import build, ducts_in, for_inference


def _score(site: Installation, row: Any, studies: Sequence[list[Any]]) -> list[Score]:
    (model, network), scores = loaded(site.store, row.artifact), []
    for (study,) in studies:
        start, stop = study["region"]
        pixels = get_array(site.store, study["artifact"])[start:stop]
        found = ducts_in(network, DetectorDesign(**model.design), pixels)
        boxes = [_placed(study, z, each) for z, own in enumerate(found, start) for each in own]
        scores.append(Score(share_of(found), boxes=boxes))
    return scores


run = partial(scored, scorer=_score)


@lru_cache(maxsize=2)
def loaded(store: ArtifactStore, artifact: str) -> tuple[DetectorModel, Any]:
    """Kept on the device between jobs."""
    model = DetectorModel.from_bytes(store.get(artifact))
    network = build(PRESETS[model.design["preset"]], model.anchors)
    network.load_state_dict(safetensors.torch.load(store.get(model.weights)))
    return model, for_inference(network)


def _placed(study: dict[str, Any], z: int, detection: Array) -> list[float | None]:
    """The slice, the confidence, the box in the uncropped slice's pixels, and its two corners in the patient."""
    first, top, left = study["corner"]
    box = detection[:4].astype(float) + np.tile((left, top), 2)
    corners = [None] * 6
    if study["grid"]:
        indices = [(first + z, y - 0.5, x - 0.5) for x, y in box.reshape(2, 2)]
        corners = Grid.from_json(study["grid"]).points(indices).round(2).ravel().tolist()
    return [first + z, float(detection[4]), *box.round(2).tolist(), *corners]
