"""Each model's figures of today: how it does on the validation patients, and what has changed under it."""

from collections.abc import Collection, Iterable
from typing import Any

from sqlalchemy import Connection, Row, select

from hepaflow.db.enums import ModelStatus, Split
from hepaflow.db.rows import update_by_id
from hepaflow.db.tables import models, training_samples
from hepaflow.orchestrator.datasets.cohort import labelled
from hepaflow.orchestrator.datasets.results import load_results
from hepaflow.orchestrator.models.kind import Dataset
from hepaflow.workers.learning.statistics import patients_by_class
from hepaflow.workers.learning.verdict import LEAST_PATIENTS

LIVE = ModelStatus.CHAMPION, ModelStatus.AWAITING, ModelStatus.IMPORTED
"""These are scored on every new validation patient."""


def measure(connection: Connection, dataset: Dataset, also: Collection[int] = ()) -> None:
    """From the stored scores. A model that is neither live nor named in `also` loses figures that have gone stale."""
    validation = labelled(dataset.samples, Split.VALIDATION)
    for model in dataset.models(connection):
        is_live = model.standing in LIVE or model.id in also
        if not is_live and model.validation_auc is None:
            continue
        members = [each for each in validation if each.has(model.phases.split("+"))]
        results = load_results(connection, [model], members, current=False)
        estimate = results.auc if is_live or len(results.rows) == len(members) else None
        is_enough = min(patients_by_class(results.labels, results.patients)) >= LEAST_PATIENTS
        unsound = _unsound(model, estimate.value if estimate and is_enough else None)
        new = {
            "validated": bool(estimate and is_enough and estimate.low > 0.5 and not unsound),
            "validation_auc": estimate and estimate.value,
            "last_auc": estimate.value if estimate else model.last_auc,
            "unsound": unsound,
        } | (_changes(connection, dataset, model) if is_live else {})
        if any(getattr(model, name) != value for name, value in new.items()):
            update_by_id(connection, models, {model.id: new})


def _unsound(model: Row[Any], validation_auc: float | None) -> str | None:
    """Worded to follow "it"."""
    if model.kept == 0:
        return "kept no feature"
    for auc, where in (model.cv_auc, "out of fold"), (validation_auc, "on the validation patients"):
        if auc is not None and auc <= 0.5:
            return f"does no better than chance {where} (AUC {auc:.2f})"
    return None


def learned(connection: Connection, model: Row[Any]) -> Iterable[Any]:
    """The id, group, label and content of each sample of its training set."""
    query = select(*training_samples.c["sample_id", "group", "label", "content"])
    return connection.execute(query.where(training_samples.c.training_set_id == model.training_set_id))


def _changes(connection: Connection, dataset: Dataset, model: Row[Any]) -> dict[str, int]:
    """A sample has changed if its label, its phases, its mask or its patient has, or if it is gone."""
    phases, members = model.phases.split("+"), [each for each in dataset.samples if each.split == Split.TRAIN]
    today = {(each.group, each.label, each.content_in(phases)) for each in members}
    labels = {each.id: each.label for each in members}
    changed = [
        (key, label)
        for key, group, label, content in learned(connection, model)
        if (group, label, content) not in today
    ]
    return {"changed": len(changed), "corrected": sum(labels.get(key, label) != label for key, label in changed)}
