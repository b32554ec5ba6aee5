"""Making a model of the detector's last fit, with the threshold and the figures that its folds give."""

from importlib.metadata import version

from db import jobs
from db.jobs import Job, Store
from db.site import Site
from db.words import ModelKind
from workers.challengers import challenger
from workers.learning.detection import assess
from workers.learning.model import DetectorModel


def run(site: Site, job: Job) -> Store:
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
