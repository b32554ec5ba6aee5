"""A frozen backbone's seven embeddings of each of a batch of crops."""

from hepaflow.db.arrays import get_array
from hepaflow.db.embeddings import store_embeddings
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.tasks import Embed
from hepaflow.workers.vision.backbones import embed, frozen


def run(site: Installation, job: Job[Embed]) -> ResultWriter[None]:
    name, crops = job.payload["backbone"], job.payload["crops"]
    network = frozen(name, site.store.path(job.payload["weights"]))
    vectors = embed(network, name, [get_array(site.store, crop) for crop in crops.values()], job.payload["window"])
    return lambda connection: store_embeddings(connection, dict(zip(crops, vectors, strict=True)))
