"""The liver in one stack, which tells the detector where to look."""

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.tasks import Artifact, FindLiver
from hepaflow.workers.tasks.inputs import open_stack, stored_region, stored_stack
from hepaflow.workers.vision.segmentation import find_liver


def run(site: Installation, job: Job[FindLiver]) -> ResultWriter[Artifact]:
    volume = open_stack(site, stored_stack(site, job.payload["stack"]))
    artifact: str = stored_region(site, find_liver(volume, site.store.path(job.payload["weights"])))["artifact"]
    return lambda _: artifact
