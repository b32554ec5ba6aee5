"""One study: its phases, its lesions, and what each model makes of them."""

from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse
from sqlalchemy import Connection, select

from hepaflow.db import reviews, tables
from hepaflow.db.enums import Level
from hepaflow.db.installation import Installation
from hepaflow.db.queries import LIVE_FEATURES, PATIENT, STUDY, listed_problems
from hepaflow.db.rows import setting
from hepaflow.db.tables import (
    features,
    lesions,
    markings,
    models,
    outlines,
    patients,
    predictions,
    splits,
    stacks,
    studies,
)
from hepaflow.orchestrator.datasets.cohort import Cohort, study_labels
from hepaflow.orchestrator.kinds import model_kind
from hepaflow.orchestrator.web import pictures
from hepaflow.orchestrator.web.rendering import Id, OwnSite, page_and_api, render
from hepaflow.workers.errors import InputError, TransientError
from hepaflow.workers.imaging.phases import MODELLED, Phase

router = APIRouter()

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
        cohort, scores = Cohort(connection, studies.c.id == study_id), _scores(connection, site, study_id)
        said = {
            each.name: study_labels(connection, each).get(study_id)
            for each in cohort.targets
            if each.level is Level.STUDY
        }
        own = _targets(connection, cohort, study_id, said, scores[None])
        facts = row._asdict() | {
            "lesions": _lesions(connection, cohort, study_id, scores),
            "targets": own,
            "thrombus": own[0] | {"prediction": next(iter(own[0]["predictions"]), None)},
            "views": _views(connection, site, study_id),
            "problems": [each._asdict() for each in connection.execute(problems)],
            "changes": [each._asdict() for each in connection.execute(changes)],
            "learn_from": setting(connection, "learn_from"),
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


def _scores(connection: Connection, site: Installation, study_id: int) -> dict[int | None, list[dict[str, Any]]]:
    """By lesion. Those of the whole study are under None."""
    query = select(predictions, models).join_from(predictions, models).order_by(models.c.kind.desc())
    found = defaultdict(list)
    for row in connection.execute(query.where(predictions.c.study_id == study_id, predictions.c.current)).all():
        kind, shown = model_kind(row.kind), ("task", "phases", "validated", "score", "call", "flags")
        about = {"model": row.kind, "version": row.id, "share_of": kind.share_of, "drivers": [], "activation": False}
        found[row.lesion_id].append({name: getattr(row, name) for name in shown} | about | kind.explain(site, row))
    return found


def _targets(
    connection: Connection, cohort: Cohort, key: int, said: dict[str, bool | None], scores: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """For the lesion or study with that `key`: each target that `said` has its label for."""
    return [
        {"name": target.name, "title": target.title, "topic": target.topic, "label": said[target.name]}
        | {"corrected": reviews.in_force(connection, target.topic).get(str(key))}
        | {"predictions": [each for each in scores if each["task"] == target.name]}
        for target in cohort.targets
        if target.name in said
    ]


def _lesions(connection: Connection, cohort: Cohort, study_id: int, scores: dict[Any, Any]) -> list[dict[str, Any]]:
    of_lesions = (target for target in cohort.targets if target.level is Level.LESION)
    labels = {target.name: {x.id: x.label for x in cohort.samples(connection, target)} for target in of_lesions}
    seen = reviews.mask_digests(connection, lesions.c.study_id == study_id)
    query = select(*lesions.c["id", "code", "automatic", "verdict"]).where(lesions.c.id.in_(seen))
    found = []
    for lesion in connection.execute(query.order_by(lesions.c.code)):
        phases = connection.scalars(
            select(stacks.c.phase).select_from(LIVE_FEATURES).where(outlines.c.lesion_id == lesion.id)
        )
        said = {name: own.get(lesion.id) for name, own in labels.items()}
        hcc, *_ = targets = _targets(connection, cohort, lesion.id, said, scores[lesion.id])
        found.append(
            lesion._asdict()
            | {"diagnosis": hcc["label"], "corrected": hcc["corrected"], "predictions": hcc["predictions"]}
            | {"mask": seen[lesion.id], "features": sorted(phases, key=_ORDER.index), "targets": targets}
        )
    return found


@router.get("/viewer.js")
def script() -> Response:
    return FileResponse(Path(__file__).with_name("viewer.js"))
