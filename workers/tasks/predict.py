"""One model's predictions for a batch of lesions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import select

from hepaflow.db.features import load_table
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.rows import insert_new
from hepaflow.db.tables import lesions, models, predictions, recipes
from hepaflow.workers.learning.model import LSRModel
from hepaflow.workers.learning.statistics import Array
from hepaflow.workers.tasks.flags import NEW_SCANNER, OUT_OF_RANGE, on_new_scanners


class Scored(NamedTuple):
    """`far` says of each lesion whether a feature that the model uses lies far outside its training range."""

    probabilities: Array
    threshold: float
    far: Array


def run(site: Installation, job: Job) -> ResultWriter:
    return predict(site, job, lambda site, model_id, vectors: score(site, [model_id], vectors)[model_id])


def predict(
    site: Installation, job: Job, score: Callable[[Installation, int, Sequence[Sequence[Any]]], Scored]
) -> ResultWriter:
    model_id = job.payload["model"]
    lesion_ids, inputs, vectors = zip(*job.payload["lesions"], strict=True)
    probabilities, threshold, far = score(site, model_id, vectors)
    strangers = on_new_scanners(site, model_id, lesions, lesion_ids)
    rows = []
    for lesion_id, key, probability, is_far in zip(lesion_ids, inputs, probabilities.tolist(), far, strict=True):
        raised = {NEW_SCANNER: lesion_id in strangers, OUT_OF_RANGE: is_far}
        flags = " ".join(flag for flag, applies in raised.items() if applies)
        subject = {"lesion_id": lesion_id, "model_id": model_id, "inputs": key}
        rows.append(subject | {"probability": probability, "call": probability >= threshold, "flags": flags})
    return lambda connection: insert_new(connection, predictions, rows)


def score(site: Installation, model_ids: Sequence[int], vectors: Sequence[Sequence[int]]) -> dict[int, Scored]:
    """By LSRs of one recipe and one set of phases. Each lesion is given as its extraction jobs in those phases."""
    query = select(models.c.id.label("version"), *models.c["artifact", "phases"], *recipes.c["id", "digest", "names"])
    with site.engine.connect() as connection:
        rows = connection.execute(query.join_from(models, recipes).where(models.c.id.in_(model_ids))).all()
        table = load_table(connection, rows[0].id, len(rows[0].names), vectors)
    found = {}
    for row in rows:
        model = LSRModel.from_bytes(site.store.get(row.artifact))
        kept = model.standardised(table, row.phases.split("+"), row.names, row.digest)
        found[row.version] = Scored(model.probabilities(kept), model.threshold, model.far(kept))
    return found
