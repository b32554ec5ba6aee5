"""A kind of model's predictions beside the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sqlalchemy import Column, ColumnElement, Connection, Table, select

from hepaflow.db.enums import ModelKind
from hepaflow.db.tables import findings, models, predictions
from hepaflow.orchestrator.datasets.cohort import Cohort, Lesion
from hepaflow.orchestrator.datasets.scans import Scan, load_scans
from hepaflow.workers.learning.statistics import Array, Estimate, auc_with_interval, patients_by_class


@dataclass(frozen=True)
class Results:
    """For labelled lesions or studies. Each row has a `score`, a `call` and a `model_id`."""

    members: Sequence[Lesion | Scan]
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


def table_of(kind: str) -> Table:
    return findings if kind == ModelKind.DETECTOR else predictions


def subject_and_score(table: Table) -> tuple[Column[int], Column[float]]:
    return (table.c.study_id, table.c.share) if table is findings else (table.c.lesion_id, table.c.probability)


def load_results(connection: Connection, cohort: Cohort, kind: str, model: Any = None) -> Results:
    """Of the champions, or of one `model`, on the images as they are now."""
    table = table_of(kind)
    subject, score = subject_and_score(table)
    which: ColumnElement[bool] = table.c.model_id == model.id if model else table.c.current
    query = select(subject.label("subject"), score.label("score"), *table.c["call", "model_id", "inputs"])
    rows = connection.execute(query.join(models).where(which, models.c.kind == kind)).all()
    everyone: Sequence[Lesion | Scan] = load_scans(connection) if rows and table is findings else cohort.lesions
    labelled = {each.id: each for each in everyone if each.label is not None}
    rows = [row for row in rows if row.subject in labelled]
    if model:
        rows = [row for row in rows if labelled[row.subject].inputs_for(model.phases) == row.inputs]
    rows.sort(key=lambda row: row.subject)
    return Results([labelled[row.subject] for row in rows], rows)
