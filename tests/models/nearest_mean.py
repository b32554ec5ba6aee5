"""A kind of model in one file: it scores a lesion by how far one feature lies towards the positive class's mean."""

import json

import numpy as np

from hepaflow.db.features import load_feature
from hepaflow.orchestrator.models.kind import KindSettings, ModelKind
from hepaflow.workers.learning.folds import grouped_folds
from hepaflow.workers.learning.model import logistic
from hepaflow.workers.runtime.registry import Task
from hepaflow.workers.tasks.challengers import challenger, fold_figures, training_set
from hepaflow.workers.tasks.scoring import Score, scored


def _values(site, inputs, settings):
    with site.engine.connect() as connection:
        return load_feature(connection, [first for first, *_ in inputs], settings["feature"])


def _fit(values, labels):
    high, low = values[labels].mean(), values[~labels].mean()
    return {"middle": (high + low) / 2, "slope": 4 / (high - low)}


def _probabilities(model, values):
    return logistic((values - model["middle"]) * model["slope"])


def train(site, job):
    samples = training_set(site, job.payload)
    values, folds = (
        _values(site, samples.inputs, job.payload["settings"]),
        grouped_folds(samples.labels, samples.patients, 0),
    )
    scores = np.empty(len(values))
    for fold in np.unique(folds):
        out = folds == fold
        scores[out] = _probabilities(_fit(values[~out], samples.labels[~out]), values[out])
    out_of_fold, model = dict(zip(samples.ids, scores, strict=True)), json.dumps(_fit(values, samples.labels)).encode()
    return challenger(site, job, model, out_of_fold, figures=fold_figures(job.payload, samples, out_of_fold))


def score(site, row, inputs):
    model = json.loads(site.store.get(row.artifact))
    return list(map(Score, _probabilities(model, _values(site, inputs, row.settings))))


class NearestMean(ModelKind):
    title, version = "the nearest mean", 1
    training = Task("train_nearest", "Finding the means", function=train)
    predicting = Task(
        "predict_nearest", "Comparing with the means", function=lambda site, job: scored(site, job, score)
    )

    class schema(KindSettings):
        feature: int = 0

    def fits(self, entry, content):
        return json.loads(content).keys() == {"middle", "slope"}
