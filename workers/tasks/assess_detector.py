"""Making a model of the detector's last fit, with the threshold and the figures that its folds give."""

from importlib.metadata import version

from hepaflow.db import jobs
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.learning.detection import assess
from hepaflow.workers.learning.model import DetectorModel
from hepaflow.workers.tasks import AssessDetector
from hepaflow.workers.tasks.challengers import challenger, training_set


def run(site: Installation, job: Job[AssessDetector]) -> ResultWriter[None]:
    payload = job.payload
    with site.engine.connect() as connection:
        results = jobs.results(connection, [payload["last"], *(job_id for job_id, _ in payload["folds"])])
    studies = [
        study | reading | {"fold": fold}
        for fold, (job_id, held_out) in enumerate(payload["folds"])
        for study, reading in zip(held_out, results[job_id], strict=True)
    ]
    last, samples = results[payload["last"]], training_set(site, payload)
    assessment = assess(studies, payload["sensitivity"])
    model = DetectorModel(payload["settings"], last["anchors"], last["weights"], assessment, version("hepaflow"))
    # A fold holds whole patients, and keeps the order of their studies.
    fold_of = {study["patient"]: study["fold"] for study in studies}
    by_fold = sorted(zip(samples.patients, samples.ids, strict=True), key=lambda pair: fold_of.get(pair[0], 0))
    out_of_fold = {key: study["share"] for (_, key), study in zip(by_fold, studies, strict=False)}
    return challenger(site, job, model.to_bytes(), out_of_fold, figures=assessment | {"curve": last["curve"]})
