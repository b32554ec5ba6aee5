"""One model's predictions for a batch of lesions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from db.features import load_table
from db.jobs import Job, Store
from db.rows import insert_new
from db.site import Site
from db.tables import models, predictions, recipes
from workers.learning.model import LSRModel

Score = Callable[[Site, int, Sequence[Sequence[Any]]], tuple[NDArray[np.float64], float]]


def run(site: Site, job: Job) -> Store:
    return predict(site, job, score)


def predict(site: Site, job: Job, score: Score) -> Store:
    model_id = job.payload["model"]
    lesion_ids, inputs, vectors = zip(*job.payload["lesions"], strict=True)
    probabilities, threshold = score(site, model_id, vectors)
    rows = [
        {"lesion_id": lesion_id, "model_id": model_id, "inputs": key, "probability": p, "call": p >= threshold}
        for lesion_id, key, p in zip(lesion_ids, inputs, probabilities.tolist(), strict=True)
    ]

    def store(connection: Connection) -> None:
        insert_new(connection, predictions, rows)

    return store


def score(site: Site, model_id: int, vectors: Sequence[Sequence[int]]) -> tuple[NDArray[np.float64], float]:
    """The probabilities of lesions, each given as its extraction jobs in the model's phases, and the threshold."""
    query = select(models.c.artifact, models.c.phases, *recipes.c["id", "digest", "names"]).join_from(models, recipes)
    with site.engine.connect() as connection:
        row = connection.execute(query.where(models.c.id == model_id)).one()
        table = load_table(connection, row.id, len(row.names), vectors)
    model = LSRModel.from_bytes(site.store.get(row.artifact))
    return model.probabilities(table, row.phases.split("+"), row.names, row.digest), model.threshold
