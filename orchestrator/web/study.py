"""One study: its phases, its lesions, and what each model makes of them."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse
from sqlalchemy import Connection, select

from hepaflow.db import reviews, tables
from hepaflow.db.enums import ModelKind, Task, Topic
from hepaflow.db.features import load_table
from hepaflow.db.installation import Installation
from hepaflow.db.queries import PATIENT, STUDY, listed_problems
from hepaflow.db.tables import (
    features,
    findings,
    labels,
    lesions,
    markings,
    models,
    outlines,
    patients,
    predictions,
    recipes,
    splits,
    stacks,
    studies,
)
from hepaflow.orchestrator.datasets.cohort import load_cohort
from hepaflow.orchestrator.web import pictures
from hepaflow.orchestrator.web.rendering import Id, OwnSite, page_and_api, render
from hepaflow.workers.errors import InputError, TransientError
from hepaflow.workers.imaging.phases import MODELLED, Phase
from hepaflow.workers.learning.model import LSRModel

router = APIRouter()

_DRIVERS = 6
_ORDER = [*MODELLED, Phase.UNKNOWN]


@page_and_api(router, "/studies/{study_id}")
def study(request: Request, site: OwnSite, study_id: Id) -> Response:
    with site.engine.connect() as connection:
        query = select(
            studies.c.id, PATIENT, STUDY, *studies.c["accession", "date", "scanner", "protocol"], splits.c.split
        )
        row = connection.execute(
            query.select_from(studies.join(patients).outerjoin(splits)).where(studies.c.id == study_id)
        ).first()
        if row is None:
            raise HTTPException(404, "There is no such study.")
        problems = listed_problems().where(studies.c.id == study_id)
        changes = tables.reviews.select().filter_by(study_id=study_id).order_by(tables.reviews.c.id.desc())
        facts = row._asdict() | {
            "lesions": _lesions(connection, site, study_id),
            "thrombus": _thrombus(connection, study_id),
            "views": _views(connection, site, study_id),
            "problems": [each._asdict() for each in connection.execute(problems)],
            "changes": [each._asdict() for each in connection.execute(changes)],
            "has_torch": find_spec("torchvision") is not None,
        }
    return render(request, "study.html", facts)


def _views(connection: Connection, site: Installation, study_id: int) -> list[dict[str, Any]]:
    """`heights` place each slice in the patient, less the shift that a breath has given its phase."""
    shown = stacks.c.study_id == study_id, ~stacks.c.missing, stacks.c.phase.in_(_ORDER)
    own = connection.execute(select(*stacks.c["id", "phase", "description", "pass_number"]).where(*shown)).all()
    carried = select(outlines.c.stack_id, features.c.carried).join(features, features.c.job_id == outlines.c.job_id)
    carried = carried.join(lesions).where(lesions.c.study_id == study_id, ~outlines.c.missing)
    shifts = {stack_id: shift["z"] for stack_id, shift in connection.execute(carried) if shift}
    views: list[dict[str, Any]] = []
    for stack in sorted(own, key=lambda each: (each.pass_number or 0, _ORDER.index(each.phase), each.id)):
        view = {"phase": stack.phase, "description": stack.description, "slices": f"/stacks/{stack.id}/slices"}
        try:
            scene = pictures.scene_of(site, stack.id)
        except (OSError, InputError, TransientError):
            views.append(view | {"heights": [], "lesions": {}, "ducts": []})
            continue
        grid = scene.volume.grid
        middles = np.column_stack(
            [np.arange(grid.shape[0]), *(np.full(grid.shape[0], size / 2) for size in grid.shape[1:])]
        )
        heights = (grid.points(middles)[:, 2] - shifts.get(stack.id, 0)).round(2).tolist()
        views.append(view | {"heights": heights, "lesions": scene.largest_slices, "ducts": sorted(scene.ducts)})
    if exported := connection.scalar(
        select(markings.c.pictures).where(markings.c.study_id == study_id, ~markings.c.missing)
    ):
        ducts = sorted({each[0] for each in pictures.detections(connection, study_id)})
        view = {"phase": "pictures", "description": None, "slices": f"/studies/{study_id}/pictures", "lesions": {}}
        views.append(view | {"heights": list(range(len(exported))), "ducts": ducts})
    return views


def _lesions(connection: Connection, site: Installation, study_id: int) -> list[dict[str, Any]]:
    live = (
        lesions.c.study_id == study_id,
        lesions.c.id.in_(select(outlines.c.lesion_id).where(~outlines.c.missing, outlines.c.lesion_id == lesions.c.id)),
    )
    learned = {lesion.id: lesion.label for lesion in load_cohort(connection, studies.c.id == study_id).lesions}
    corrected, seen = reviews.in_force(connection, Topic.DIAGNOSIS), reviews.mask_digests(connection, live[0])
    found = []
    for lesion in connection.execute(
        select(*lesions.c["id", "code", "automatic", "verdict"]).where(*live).order_by(lesions.c.code)
    ):
        query = select(*predictions.c["probability", "call", "flags", "inputs"], models).join_from(predictions, models)
        query = query.where(predictions.c.lesion_id == lesion.id, predictions.c.current).order_by(models.c.kind.desc())
        calls = [
            {"model": row.kind, "version": row.id, "phases": row.phases, "validated": row.validated}
            | {"score": row.probability, "call": row.call, "flags": row.flags}
            | {"drivers": _drivers(connection, site, row) if row.kind == ModelKind.LSR else []}
            for row in connection.execute(query).all()
        ]
        measured = (
            select(stacks.c.phase)
            .join(outlines, outlines.c.stack_id == stacks.c.id)
            .join(features, features.c.job_id == outlines.c.job_id)
        )
        phases = connection.scalars(measured.where(outlines.c.lesion_id == lesion.id, ~outlines.c.missing))
        known = {
            "diagnosis": learned.get(lesion.id),
            "corrected": corrected.get(str(lesion.id)),
            "mask": seen[lesion.id],
        }
        found.append(lesion._asdict() | known | {"features": sorted(phases, key=_ORDER.index), "predictions": calls})
    return found


def _drivers(connection: Connection, site: Installation, row: Any) -> list[dict[str, Any]]:
    """The features that move the log-odds furthest from those of an average training lesion."""
    recipe = connection.execute(recipes.select().filter_by(id=row.recipe_id)).one()
    model = LSRModel.from_bytes(site.store.get(row.artifact))
    table = load_table(connection, recipe.id, len(recipe.names), [[int(job_id) for job_id in row.inputs.split("+")]])
    (kept,) = model.standardised(table, row.phases.split("+"), recipe.names, recipe.digest)
    return [
        {
            "phase": model.features[n][0],
            "feature": model.features[n][1],
            "deviations": kept[n],
            "log_odds": kept[n] * model.weights[n],
        }
        for n in np.argsort(-np.abs(kept * model.weights))[:_DRIVERS]
    ]


def _thrombus(connection: Connection, study_id: int) -> dict[str, Any]:
    query = select(
        models.c.id.label("version"), models.c.validated, findings.c.share.label("score"), *findings.c["call", "flags"]
    )
    found = connection.execute(
        query.join_from(findings, models).where(findings.c.study_id == study_id, findings.c.current)
    ).first()
    label = connection.scalar(select(labels.c.value).filter_by(study_id=study_id, task=Task.BDTT))
    return {
        "label": reviews.answers(connection, Topic.BDTT).get(study_id, label),
        "corrected": reviews.in_force(connection, Topic.BDTT).get(str(study_id)),
        "prediction": found and found._asdict() | {"model": ModelKind.DETECTOR},
    }


@router.get("/viewer.js")
def script() -> Response:
    return FileResponse(Path(__file__).with_name("viewer.js"))
