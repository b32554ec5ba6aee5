"""Making a model of the detector's last fit, with the threshold and the figures that its folds give."""

from importlib.metadata import version

from hepaflow.db import jobs
from hepaflow.db.enums import ModelKind
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.learning.detection import assess
from hepaflow.workers.learning.model import DetectorModel
from hepaflow.workers.tasks.challengers import challenger


def run(site: Installation, job: Job) -> ResultWriter:
    payload = job.payload
    with site.engine.connect() as connection:
        results = jobs.results(connection, [payload["last"], *(job_id for job_id, _ in payload["folds"])])
    studies = [
        study | reading | {"fold": fold}
        for fold, (job_id, held_out) in enumerate(payload["folds"])
        for study, reading in zip(held_out, results[job_id], strict=True)
    ]
    last = results[payload["last"]]
    assessment = assess(studies, payload.get("sensitivity"))
    model = DetectorModel(payload["settings"], last["anchors"], last["weights"], assessment, version("hepaflow"))
    measured = {
        "cv_auc": assessment.get("auc", {}).get("value"),
        "patients": payload["patients"],
        "figures": assessment | {"curve": last.get("curve", [])},
    }
    return challenger(site, job, ModelKind.DETECTOR, model.to_bytes(), **measured)
