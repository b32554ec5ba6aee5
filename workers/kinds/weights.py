"""Copying a backbone's weights into the store, so that every node, and every later release, uses the very same."""

from pathlib import Path

from db.jobs import Job, Store
from db.site import Site
from workers.vision.weights import weights_of


def run(site: Site, job: Job) -> Store:
    folder = job.payload["folder"] and site.local(Path(job.payload["folder"]))
    artifact = site.store.put(weights_of(job.payload["backbone"], folder), ".safetensors")
    return lambda _: artifact
