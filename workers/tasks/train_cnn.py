"""Training one CNN on its training set."""

from importlib.metadata import version
from typing import Any

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.learning.model import CNNModel, logistic
from hepaflow.workers.tasks import Train
from hepaflow.workers.tasks.challengers import TrainingSet, challenger, fold_figures, training_set
from hepaflow.workers.tasks.long_jobs import trained
from hepaflow.workers.tasks.predict_cnn import inputs_of
from hepaflow.workers.vision.catalogue import CNNDesign
from hepaflow.workers.vision.training import CNNTraining


def run(site: Installation, job: Job[Train]) -> ResultWriter[None]:
    training = training_of(site, job.payload, samples := training_set(site, job.payload))
    with trained(site, job, training) as curve:
        weights, held_out, margins = training.result()
        out_of_fold = {samples.ids[n]: score for n, score in zip(held_out, logistic(margins), strict=True)}
        figures: dict[str, Any] = fold_figures(job.payload, samples, out_of_fold) | {"curve": curve}
        design, stored = job.payload["settings"], site.store.put(weights, ".safetensors")
        model = CNNModel(design, job.payload["phases"], stored, figures["threshold"], version("hepaflow"))
        return challenger(site, job, model.to_bytes(), out_of_fold, figures=figures)


def training_of(site: Installation, payload: Train, samples: TrainingSet) -> CNNTraining:
    design = CNNDesign(**payload["settings"])
    inputs = inputs_of(site, design, samples.inputs)
    return CNNTraining(design, inputs, len(payload["phases"]), samples.labels, samples.patients)
