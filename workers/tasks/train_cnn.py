"""Training one CNN on the lesions that the job lists, which all belong to `train` patients."""

from dataclasses import asdict
from importlib.metadata import version

import numpy as np

from hepaflow.db.enums import ModelKind
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.learning.model import CNNModel, logistic
from hepaflow.workers.learning.statistics import Array
from hepaflow.workers.tasks.challengers import challenger, out_of_fold
from hepaflow.workers.tasks.long_jobs import trained
from hepaflow.workers.tasks.predict_cnn import inputs_of
from hepaflow.workers.vision.catalogue import Design
from hepaflow.workers.vision.training import CNNTraining


def run(site: Installation, job: Job) -> ResultWriter:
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


def training_of(site: Installation, job: Job) -> tuple[CNNTraining, Array, Array]:
    """With its labels and patients."""
    design = Design(**job.payload["settings"])
    patient_ids, truths, keys = zip(*job.payload["lesions"], strict=True)
    labels, patients = np.array(truths, bool), np.array(patient_ids)
    training = CNNTraining(design, inputs_of(site, design, keys), len(job.payload["phases"]), labels, patients)
    return training, labels, patients
