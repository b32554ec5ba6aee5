"""What every prediction does: storing a batch's scores, and flagging inputs that are unlike the training data."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import select

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.queries import EARLY, LIVE_OUTLINES
from hepaflow.db.rows import insert_new
from hepaflow.db.tables import models, predictions, stacks, studies
from hepaflow.workers.imaging.phases import Phase
from hepaflow.workers.tasks import Predict


class Score(NamedTuple):
    """It is `out_of_range` if something that the model uses lies far outside its training range."""

    value: float
    out_of_range: bool = False
    boxes: list[Any] | None = None


Scorer = Callable[[Installation, Any, Sequence[list[Any]]], Sequence[Score]]
"""Takes a model's row, and each sample's input in each of its phases."""


def scored(site: Installation, job: Job[Predict], scorer: Scorer) -> ResultWriter[None]:
    study_ids, lesion_ids, keys, inputs = zip(*job.payload["samples"], strict=True)
    with site.engine.connect() as connection:
        model = connection.execute(models.select().filter_by(id=job.payload["model"])).one()
        # A scanner that is not recorded, here or in training, cannot be told from any.
        known = model.provenance.get("scanners") or []
        strangers = select(studies.c.id).where(studies.c.id.in_(study_ids), studies.c.scanner.not_in(["", *known]))
        on_new_scanner = set(connection.scalars(strangers)) if known else set()
        early = select(stacks.c.study_id).select_from(LIVE_OUTLINES).where(stacks.c.study_id.in_(study_ids), EARLY)
        too_early = set(connection.scalars(early)) if Phase.ARTERIAL in model.phases.split("+") else set()
    threshold, rows = model.figures.get("threshold"), []
    for study_id, lesion_id, key, score in zip(study_ids, lesion_ids, keys, scorer(site, model, inputs), strict=True):
        flags = {"new-scanner": study_id in on_new_scanner, "out-of-range": score.out_of_range}
        flags["early-arterial"] = study_id in too_early
        rows.append(
            {"model_id": model.id, "sample_id": lesion_id or study_id, "inputs": key, "boxes": score.boxes}
            | {"study_id": study_id, "lesion_id": lesion_id, "flags": " ".join(filter(flags.get, flags))}
            | {"score": float(score.value), "call": None if threshold is None else bool(score.value >= threshold)}
        )
    return lambda connection: insert_new(connection, predictions, rows)
