"""Noticing that a champion was trained on labels that have changed since."""

from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db.enums import ModelKind
from hepaflow.db.queries import champions
from hepaflow.db.rows import update_by_id
from hepaflow.db.tables import jobs, models
from hepaflow.orchestrator.datasets.cohort import Cohort
from hepaflow.orchestrator.datasets.scans import load_scans


def taught(connection: Connection, model: Any) -> list[list[Any]]:
    """[study, lesion, label] for each of its training samples. A detector has its marks' digest for the lesion."""
    payload = connection.execute(select(jobs.c.payload).where(jobs.c.id == model.job_id)).scalar_one()
    return list(payload.get("taught", []))


def count_corrections(connection: Connection, cohort: Cohort) -> None:
    """A label that was withdrawn counts too. A lesion that has vanished does not."""
    labels = {lesion.id: lesion.label for lesion in cohort.lesions}
    for model in champions(connection):
        if model.kind == ModelKind.DETECTOR:
            now = {scan.id: scan.lesson for scan in load_scans(connection)}
            count = sum(now.get(each[0], each) != each for each in taught(connection, model))
        else:
            count = sum(labels.get(lesion_id, label) != label for _, lesion_id, label in taught(connection, model))
        update_by_id(connection, models, {model.id: {"corrected": count}} if count != model.corrected else {})
