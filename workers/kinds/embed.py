"""A frozen backbone's seven embeddings of each of a batch of crops."""

from db.arrays import get_array
from db.embeddings import store_embeddings
from db.jobs import Job, Store
from db.site import Site
from workers.vision.backbones import embed, frozen


def run(site: Site, job: Job) -> Store:
    name, crops = job.payload["backbone"], job.payload["crops"]
    network = frozen(name, site.store.path(job.payload["weights"]))
    vectors = embed(network, name, [get_array(site.store, crop) for crop in crops.values()], job.payload["window"])
    return lambda connection: store_embeddings(connection, dict(zip(crops, vectors, strict=True)))
