"""Storing a newly trained model, with what it was made from."""

import hashlib
import sys
from dataclasses import asdict
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db.enums import ModelKind, ModelStatus
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.rows import batches
from hepaflow.db.tables import models, studies
from hepaflow.workers import versions
from hepaflow.workers.learning.statistics import Array, best_threshold, figures, roc_curve

_LIBRARIES = "numpy", "numba", "scipy", "optuna", "torch", "torchvision"


def challenger(site: Installation, job: Job, kind: ModelKind, model: bytes, **measured: Any) -> ResultWriter:
    """`measured` has the further columns of its row. Its patients and labels stay in its job's payload."""
    scanners: set[str] = set()
    with site.engine.connect() as connection:
        for batch in batches({study_id for study_id, *_ in job.payload.get("taught", ())}):
            scanners.update(connection.scalars(select(studies.c.scanner).where(studies.c.id.in_(batch)).distinct()))
    libraries = {name: version(name) for name in _LIBRARIES if name in sys.modules}
    row = {
        "job_id": job.id,
        "task": job.payload["task"],
        "kind": kind,
        "phases": "+".join(job.payload["phases"]),
        "recipe_id": job.payload["recipe"],
        "artifact": site.store.put(model, ".json"),
        "settings": job.payload["settings"],
        "standing": ModelStatus.CHALLENGER,
        "provenance": {
            "hepaflow": version("hepaflow"),
            "code": _code(),
            "methods": versions.METHODS,
            "libraries": libraries,
            "scanners": sorted(filter(None, scanners)),
            "sensitivity": job.payload.get("sensitivity"),
        },
    }

    def store(connection: Connection) -> None:
        connection.execute(models.insert(), row | measured)

    return store


@cache
def _code() -> str:
    """A digest of the source that workers run, which tells two builds of one version apart."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(b"".join(sources)).hexdigest()[:12]


def out_of_fold(job: Job, labels: Array, probabilities: Array, patients: Array) -> dict[str, Any]:
    """The threshold for a call, and the figures of the `train` split."""
    threshold = best_threshold(labels, probabilities, job.payload.get("sensitivity"))
    found = figures(labels, probabilities, probabilities >= threshold, patients)
    estimates = {name: asdict(estimate) for name, estimate in found.items()}
    return estimates | {"threshold": threshold, "roc": roc_curve(labels, probabilities)}
