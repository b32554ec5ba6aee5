"""Pictures of where the CNN looked."""

from collections.abc import Iterator

from PIL import Image
from sqlalchemy import ColumnElement, select

from hepaflow.db.arrays import get_array
from hepaflow.db.installation import Installation
from hepaflow.db.tables import jobs, models, patients, predictions, studies
from hepaflow.orchestrator.models.cnn import crop_plan
from hepaflow.orchestrator.targets import HCC
from hepaflow.workers.tasks.predict_cnn import loaded
from hepaflow.workers.vision.explanation import heat_maps, sheet


def explanations(site: Installation, *among: ColumnElement[bool]) -> Iterator[tuple[str, Image.Image]]:
    """A name and a picture for each of those lesions' scores from a CNN, from the very crops that it was made of."""
    store, query = site.store, select(*predictions.c["lesion_id", "inputs"], *models.c["task", "artifact"])
    query = query.select_from(predictions.join(models).join(studies).join(patients))
    with site.engine.connect() as connection:
        rows = connection.execute(
            query.where(predictions.c.current, models.c.kind == "cnn", predictions.c.lesion_id.is_not(None), *among)
        ).all()
    for row in sorted(rows):
        model, design, members = loaded(store, row.artifact)
        keys = (crop_plan(design, int(job_id)).key for job_id in row.inputs.split("+"))
        with site.engine.connect() as connection:
            crops = [
                get_array(store, connection.execute(select(jobs.c.result).filter_by(key=key)).scalar_one())
                for key in keys
            ]
        heat = heat_maps(design, members, store.path(design.weights) if design.weights else None, crops)
        name = f"lesion-{row.lesion_id}" + ("" if row.task == HCC.name else f"-{row.task}")
        yield name, sheet(crops, heat, design.window, model.phases)
