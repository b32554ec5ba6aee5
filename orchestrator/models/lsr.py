"""Logistic sparse regression on the stored radiomics features."""

from typing import Any

import numpy as np
from sqlalchemy import Row

from hepaflow.db.installation import Installation
from hepaflow.orchestrator.models.kind import ModelKind
from hepaflow.workers import versions
from hepaflow.workers.learning.model import LSRModel
from hepaflow.workers.radiomics.recipe import load_recipe
from hepaflow.workers.tasks import PREDICT, TRAIN
from hepaflow.workers.tasks.predict import kept_features

_DRIVERS = 6


class LSR(ModelKind):
    title, version, training, predicting = "radiomics and LSR", versions.LEARNING, TRAIN, PREDICT

    def explain(self, site: Installation, prediction: Row[Any]) -> dict[str, Any]:
        """The features that move the log-odds furthest from those of an average training lesion."""
        model, (kept,) = kept_features(site, prediction, [[int(job_id) for job_id in prediction.inputs.split("+")]])
        pulls, keys = kept * model.weights, ("phase", "feature", "deviations", "log_odds")
        strongest = ((*model.features[n], kept[n], pulls[n]) for n in np.argsort(-np.abs(pulls))[:_DRIVERS])
        return {"drivers": [dict(zip(keys, each, strict=True)) for each in strongest]}

    def fits(self, entry: Any, content: bytes) -> bool:
        model = LSRModel.checked(content)
        return (
            {len(each) for each in (model.features, model.means, model.scales, model.weights, model.reaches)}
            == {entry.kept}
            and {phase for phase, _ in model.features} <= set(entry.phases.split("+"))
            and min(model.scales, default=1) > 0
            and (model.recipe, model.threshold) == (load_recipe(*entry.recipe).digest, entry.figures["threshold"])
        )
