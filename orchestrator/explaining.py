"""`hepaflow explain`: a picture for each of a patient's CNN predictions."""

from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import select

from db.errors import SetupError
from db.tables import lesions, models, patients, predictions, studies
from db.words import ModelKind
from orchestrator.learners import CNN
from orchestrator.pipeline import Pipeline
from workers.imaging.crops import crop_from
from workers.kinds.predict_cnn import loaded
from workers.vision.explanation import heat_maps, sheet


def explain(pipeline: Pipeline, patient: str, folder: Path) -> Iterator[Path]:
    site, store = pipeline.site, pipeline.site.store
    query = (
        select(*predictions.c["lesion_id", "inputs"], models.c.artifact)
        .select_from(predictions.join(models).join(lesions).join(studies).join(patients))
        .where(predictions.c.current, models.c.kind == ModelKind.CNN, patients.c.code == patient)
    )
    with site.engine.connect() as connection:
        rows = connection.execute(query.order_by(predictions.c.lesion_id)).all()
    if not rows:
        raise SetupError("That patient has no prediction from a CNN. `hepaflow export predictions` lists who has.")
    folder.mkdir(parents=True, exist_ok=True)
    for row in rows:
        model, design, members = loaded(store, row.artifact)
        extractions = [int(job_id) for job_id in row.inputs.split("+")]
        names = CNN(pipeline.settings, site, pipeline.dispatcher).crops(design, set(extractions))
        crops = [crop_from(store.get(names[job_id])) for job_id in extractions]
        heat = heat_maps(design, members, store.path(design.weights) if design.weights else None, crops)
        sheet(crops, heat, design.window, model.phases).save(path := folder / f"lesion-{row.lesion_id}.png")
        yield path
