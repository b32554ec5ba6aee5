"""A network's input for one lesion in one stack, made on a CPU worker so that no GPU waits on DICOM."""

from sqlalchemy import select

from hepaflow.db.arrays import put_array
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.tables import features
from hepaflow.workers.imaging.crops import crop
from hepaflow.workers.tasks import Artifact, Crop
from hepaflow.workers.tasks.inputs import open_stack, outline_of, region_of, stored_stack


def run(site: Installation, job: Job[Crop]) -> ResultWriter[Artifact]:
    outline = outline_of(site, job.payload["extraction"])
    with site.engine.connect() as connection:
        query = select(*features.c["recipe_id", "carried"]).where(features.c.job_id == job.payload["extraction"])
        recipe_id, carried = connection.execute(query).one()
    region = region_of(site, outline, recipe_id, carried)
    samples = crop(open_stack(site, stored_stack(site, outline.stack_id)), region, job.payload["cube"])
    artifact = put_array(site.store, samples)
    return lambda _: artifact
