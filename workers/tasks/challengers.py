"""What every training does: reading its training set, and storing its model with what that was made from."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, bindparam, func, select

from hepaflow.db.connection import Now
from hepaflow.db.enums import ModelStatus
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.tables import models, studies, training_samples
from hepaflow.workers.learning.statistics import Array, call_assessment
from hepaflow.workers.tasks import Train

_LIBRARIES = "numpy", "numba", "scipy", "optuna", "torch", "torchvision"


class TrainingSet(NamedTuple):
    """`patients` are digests of their ids. `inputs` has, for each sample, what its kind has prepared in each phase."""

    ids: Sequence[int]
    labels: Array
    patients: Array
    inputs: Sequence[list[Any]]


def training_set(site: Installation, payload: Train) -> TrainingSet:
    query = select(*training_samples.c["sample_id", "label", "group", "inputs"]).order_by(training_samples.c.position)
    with site.engine.connect() as connection:
        rows = connection.execute(query.filter_by(training_set_id=payload["training_set"])).all()
    ids, labels, patients, inputs = zip(*rows, strict=True)
    return TrainingSet(ids, np.array(labels, bool), np.array(patients), inputs)


def fold_figures(payload: Train, samples: TrainingSet, scores: Mapping[int, float]) -> dict[str, Any]:
    """The threshold for a call, and the figures of the `train` split, from the out-of-fold `scores` by sample."""
    held_out = np.isin(samples.ids, list(scores))
    found = np.array([scores[key] for key in samples.ids if key in scores])
    return call_assessment(samples.labels[held_out], found, samples.patients[held_out], payload["sensitivity"])


def challenger(
    site: Installation, job: Job[Any], model: bytes, out_of_fold: Mapping[int, float], **measured: Any
) -> ResultWriter[None]:
    """`measured` has the model's `figures`, and the number of features that it `kept` if it chooses any."""
    payload: Train = job.payload
    own = training_samples.c.training_set_id == payload["training_set"]
    with site.engine.connect() as connection:
        scanners = connection.scalars(select(studies.c.scanner).join(training_samples).where(own).distinct()).all()
        patients = connection.scalar(select(func.count(training_samples.c.group.distinct())).where(own))
    row = {
        "job_id": job.id,
        "training_set_id": payload["training_set"],
        "task": payload["task"],
        "kind": payload["kind"],
        "phases": "+".join(payload["phases"]),
        "recipe_id": payload["recipe"],
        "artifact": site.store.put(model, ".json"),
        "settings": payload["settings"],
        "standing": ModelStatus.CHALLENGER,
        "patients": patients,
        "cv_auc": measured["figures"].get("auc", {}).get("value"),
        "provenance": {
            "hepaflow": version("hepaflow"),
            "code": _code(),
            "method": payload["method"],
            "libraries": {name: version(name) for name in _LIBRARIES if name in sys.modules},
            "scanners": sorted(filter(None, scanners)),
            "sensitivity": payload["sensitivity"],
        },
    }

    def store(connection: Connection) -> None:
        connection.execute(models.insert().values(made_at=Now()), row | measured)
        if scores := [{"sample": key, "out_of_fold": float(score)} for key, score in out_of_fold.items()]:
            this = training_samples.c.sample_id == bindparam("sample")
            connection.execute(training_samples.update().where(own, this), scores)

    return store


@cache
def _code() -> str:
    """A digest of the source that workers run, which tells two builds of one version apart."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]
