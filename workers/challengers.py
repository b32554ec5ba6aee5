"""Storing a newly trained model."""

from sqlalchemy import Connection

from db.jobs import Job, Store
from db.site import Site
from db.tables import models
from db.words import ModelKind, Standing


def challenger(site: Site, job: Job, kind: ModelKind, model: bytes, cv_auc: float, kept: int | None = None) -> Store:
    row = {
        "job_id": job.id,
        "task": job.payload["task"],
        "kind": kind,
        "phases": "+".join(job.payload["phases"]),
        "recipe_id": job.payload["recipe"],
        "artifact": site.store.put(model, ".json"),
        "settings": job.payload["settings"],
        "patients": len({patient for patient, _, _ in job.payload["lesions"]}),
        "kept": kept,
        "cv_auc": cv_auc,
        "standing": Standing.CHALLENGER,
    }

    def store(connection: Connection) -> None:
        connection.execute(models.insert(), row)

    return store
