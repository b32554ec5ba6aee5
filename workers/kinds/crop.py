"""A network's input for one lesion in one stack, made on a CPU worker so that no GPU waits on DICOM."""

import numpy as np
from sqlalchemy import select

from db.jobs import Job, Store
from db.site import Site
from db.tables import features
from workers.imaging.crops import crop, crop_bytes
from workers.imaging.masks import Outline
from workers.inputs import Stored, open_mask, open_stack, outline_of, stored_recipe, stored_stack


def run(site: Site, job: Job) -> Store:
    outline = outline_of(site, job.payload["extraction"])
    with site.engine.connect() as connection:
        query = select(*features.c["recipe_id", "carried"]).where(features.c.job_id == job.payload["extraction"])
        recipe_id, carried = connection.execute(query).one()
    mask = Stored(outline.source_id, outline.location, outline.content)
    region = open_mask(site, mask, stored_recipe(site.engine, recipe_id))
    if carried:
        drawn_on = open_stack(site, stored_stack(site, outline.drawn_on_id)).grid
        region = Outline(drawn_on, region.on(drawn_on)).moved(np.array([carried[axis] for axis in "xyz"]))
    samples = crop(open_stack(site, stored_stack(site, outline.stack_id)), region, job.payload["cube"])
    artifact = site.store.put(crop_bytes(samples), ".npy")
    return lambda _: artifact
