"""Copying a backbone's weights into the store, so that every node, and every later release, uses the very same."""

from pathlib import Path

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.vision.weights import weights_of


def run(site: Installation, job: Job) -> ResultWriter:
    folder = job.payload["folder"] and site.local(Path(job.payload["folder"]))
    artifact = site.store.put(weights_of(job.payload["backbone"], folder), ".safetensors")
    return lambda _: artifact
