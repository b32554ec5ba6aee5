"""Training one CNN on the lesions that the job lists, which all belong to `train` patients."""

from dataclasses import asdict
from importlib.metadata import version

import numpy as np

from db.jobs import Job, Store
from db.site import Site
from db.words import ModelKind
from workers.challengers import challenger
from workers.kinds.predict_cnn import inputs_of
from workers.learning.model import CNNModel, logistic
from workers.learning.statistics import auc, best_threshold
from workers.long_jobs import trained
from workers.vision.catalogue import Design
from workers.vision.training import Training


def run(site: Site, job: Job) -> Store:
    design, phases = Design(**job.payload["settings"]), job.payload["phases"]
    patients, labels, keys = zip(*job.payload["lesions"], strict=True)
    truth = np.array(labels, bool)
    training = Training(design, inputs_of(site, design, keys), len(phases), truth, np.array(patients))
    with trained(site, job, training):
        weights, held_out, margins = training.result()
        threshold = best_threshold(truth[held_out], logistic(margins))
        cv_auc = auc(truth[held_out], margins)
        model = CNNModel(
            asdict(design), phases, site.store.put(weights, ".safetensors"), threshold, version("hepaflow")
        )
        return challenger(site, job, ModelKind.CNN, model.to_bytes(), cv_auc=cv_auc, patients=len(set(patients)))
