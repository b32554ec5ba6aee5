"""Copying a backbone's weights into the store, so that every node, and every later release, uses the very same."""

from pathlib import Path

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.tasks import Artifact, Weights
from hepaflow.workers.vision.weights import weights_of


def run(site: Installation, job: Job[Weights]) -> ResultWriter[Artifact]:
    folder = site.local(Path(job.payload["folder"])) if job.payload["folder"] else None
    artifact = site.store.put(weights_of(job.payload["backbone"], folder), ".safetensors")
    return lambda _: artifact
