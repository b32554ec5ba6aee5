"""Training one CNN on the lesions that the job lists, which all belong to `train` patients."""

import time
from dataclasses import asdict
from importlib.metadata import version

import numpy as np

from db import jobs
from db.jobs import Job, Store
from db.site import Site
from db.store import write_atomically
from db.words import ModelKind
from workers.challengers import challenger
from workers.errors import GivingWay
from workers.kinds import INFERENCE
from workers.kinds.predict_cnn import inputs_of
from workers.learning.model import CNNModel, logistic
from workers.learning.statistics import auc, best_threshold
from workers.vision.catalogue import Design
from workers.vision.training import Training

_LEAST_SECONDS = 2.0
"""Between checkpoints. The heads of a small cohort pass an epoch sooner than they are saved."""


def run(site: Site, job: Job) -> Store:
    design, phases = Design(**job.payload["settings"]), job.payload["phases"]
    patients, labels, keys = zip(*job.payload["lesions"], strict=True)
    truth = np.array(labels, bool)
    training = Training(design, inputs_of(site, design, keys), len(phases), truth, np.array(patients))
    if (checkpoint := site.store.checkpoint(job.id)).exists():
        training.resume(checkpoint.read_bytes())
    began = saved = time.monotonic()
    for count, progress in enumerate(training.epochs(), 1):
        if (now := time.monotonic()) - saved >= _LEAST_SECONDS:
            write_atomically(checkpoint, training.checkpoint())
            shown = {"fold": progress.fold + 1, "folds": design.folds, "epoch": progress.epoch, "loss": progress.loss}
            shown["seconds_left"] = round(training.epochs_left * (now - began) / count)
            if not jobs.report(site.engine, job, shown) or jobs.any_waiting(site.engine, INFERENCE, _LEAST_SECONDS):
                raise GivingWay
            saved = time.monotonic()

    weights, held_out, margins = training.result()
    threshold = best_threshold(truth[held_out], logistic(margins))
    model = CNNModel(asdict(design), phases, site.store.put(weights, ".safetensors"), threshold, version("hepaflow"))
    store = challenger(site, job, ModelKind.CNN, model.to_bytes(), auc(truth[held_out], margins))
    checkpoint.unlink(missing_ok=True)
    return store
