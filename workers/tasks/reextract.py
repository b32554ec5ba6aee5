"""The features of an extraction's lesion under another recipe, for a comparison."""

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.tasks.extract import extract


def run(site: Installation, job: Job) -> ResultWriter:
    return extract(site, job, job.payload["like"])
