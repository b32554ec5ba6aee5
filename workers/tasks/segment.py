"""The user's segmenter on one study."""

from hepaflow.db.errors import NodeError
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.imaging.segmenter import segment
from hepaflow.workers.tasks import Segment, Segmentation
from hepaflow.workers.tasks.inputs import open_stack, stored_region, stored_stack


def run(site: Installation, job: Job[Segment]) -> ResultWriter[Segmentation]:
    # The command comes from this node's own settings, so that writing to the database runs no program.
    if not site.segmenter:
        raise NodeError("This node has no `segmenter` setting. Give it to every CPU worker.")
    volume = open_stack(site, stored_stack(site, job.payload["stack"]))
    found = segment(volume, site.segmenter, site.segmenter_seconds)
    lesions = [stored_region(site, outline) for outline in found.lesions]
    return lambda _: Segmentation(lesions=lesions, has_liver=found.has_liver, only_ones=found.only_ones)
