"""Automatic masks for one study."""

from db.errors import NodeError
from db.jobs import Job, Store
from db.site import Site
from workers.imaging.segmenter import segment
from workers.inputs import open_stack, stored_region, stored_stack


def run(site: Site, job: Job) -> Store:
    # The command comes from this node's own settings, so that writing to the database runs no program.
    if not site.segmenter:
        raise NodeError("This node has no `segmenter` setting. Give it to every CPU worker.")
    volume = open_stack(site, stored_stack(site, job.payload["stack"]))
    found = [stored_region(site, outline) for outline in segment(volume, site.segmenter, site.segmenter_seconds)]
    return lambda _: {"lesions": found}
