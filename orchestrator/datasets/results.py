"""Models' scores beside the truth."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from hepaflow.db.tables import predictions
from hepaflow.orchestrator.datasets.cohort import Sample
from hepaflow.workers.learning.statistics import Array, Estimate, auc_with_interval, patients_by_class


@dataclass(frozen=True)
class Results:
    """For labelled lesions or studies. Each row has a `score` and a `call`."""

    members: Sequence[Sample]
    rows: Sequence[Any]

    def where(self, chosen: Sequence[bool] | Array) -> "Results":
        kept = np.flatnonzero(chosen).tolist()
        return Results([self.members[n] for n in kept], [self.rows[n] for n in kept])

    def of_split(self, split: str) -> "Results":
        return self.where([each.split == split for each in self.members])

    @property
    def labels(self) -> Array:
        return np.array([each.label for each in self.members], bool)

    @property
    def patients(self) -> Array:
        return np.array([each.patient_id for each in self.members], int)

    @property
    def scores(self) -> Array:
        return np.array([row.score for row in self.rows], float)

    @property
    def auc(self) -> Estimate | None:
        """None with under 2 patients of a class."""
        enough = min(patients_by_class(self.labels, self.patients)) >= 2
        return auc_with_interval(self.labels, self.scores, self.patients) if enough else None


def stored_scores(connection: Connection, model: Any, samples: Iterable[Sample]) -> dict[int, Any]:
    """The rows of the scores that a model has given those samples as they are now."""
    phases = model.phases.split("+")
    now = {sample.id: sample.key_in(phases) for sample in samples}
    query = select(*predictions.c["sample_id", "inputs", "score", "call", "current"]).filter_by(model_id=model.id)
    return {row[0]: row for row in (connection.execute(query) if now else ()) if now.get(row[0]) == row[1]}


def load_results(connection: Connection, chosen: Iterable[Any], samples: Iterable[Sample], current: bool) -> Results:
    """Of the `chosen` models: with `current` only where each serves, and otherwise all."""
    known = {sample.id: sample for sample in samples if sample.label is not None}
    found = (pair for model in chosen for pair in stored_scores(connection, model, known.values()).items())
    rows = {key: row for key, row in found if row.current or not current}
    return Results([known[key] for key in sorted(rows)], [rows[key] for key in sorted(rows)])
