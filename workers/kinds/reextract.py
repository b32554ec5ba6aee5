"""The features of an extraction's lesion under another recipe, for a comparison."""

from db.jobs import Job, Store
from db.site import Site
from workers.kinds.extract import extract


def run(site: Site, job: Job) -> Store:
    return extract(site, job, job.payload["like"])
