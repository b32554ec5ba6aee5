"""Storing a newly trained model."""

from typing import Any

from sqlalchemy import Connection

from db.jobs import Job, Store
from db.site import Site
from db.tables import models
from db.words import ModelKind, Standing


def challenger(site: Site, job: Job, kind: ModelKind, model: bytes, **measured: Any) -> Store:
    """`measured` has the further columns of its row."""
    row = {
        "job_id": job.id,
        "task": job.payload["task"],
        "kind": kind,
        "phases": "+".join(job.payload["phases"]),
        "recipe_id": job.payload["recipe"],
        "artifact": site.store.put(model, ".json"),
        "settings": job.payload["settings"],
        "figures": {},
        "standing": Standing.CHALLENGER,
    }

    def store(connection: Connection) -> None:
        connection.execute(models.insert(), row | measured)

    return store
