"""Training one CNN on the lesions that the job lists, which all belong to `train` patients."""

from dataclasses import asdict
from importlib.metadata import version

import numpy as np

from db.jobs import Job, Store
from db.site import Site
from db.words import ModelKind
from workers.challengers import challenger, out_of_fold
from workers.kinds.predict_cnn import inputs_of
from workers.learning.model import CNNModel, logistic
from workers.learning.statistics import Array
from workers.long_jobs import trained
from workers.vision.catalogue import Design
from workers.vision.training import Training


def run(site: Site, job: Job) -> Store:
    training, labels, patients = training_of(site, job)
    with trained(site, job, training) as curve:
        weights, held_out, margins = training.result()
        figures = out_of_fold(job, labels[held_out], logistic(margins), patients[held_out])
        figures["curve"] = curve
        design = asdict(Design(**job.payload["settings"]))
        stored = site.store.put(weights, ".safetensors")
        model = CNNModel(design, job.payload["phases"], stored, figures["threshold"], version("hepaflow"))
        measured = {"cv_auc": figures["auc"]["value"], "patients": len(set(patients)), "figures": figures}
        return challenger(site, job, ModelKind.CNN, model.to_bytes(), **measured)


def training_of(site: Site, job: Job) -> tuple[Training, Array, Array]:
    """With its labels and patients."""
    design = Design(**job.payload["settings"])
    patient_ids, truths, keys = zip(*job.payload["lesions"], strict=True)
    labels, patients = np.array(truths, bool), np.array(patient_ids)
    training = Training(design, inputs_of(site, design, keys), len(job.payload["phases"]), labels, patients)
    return training, labels, patients
