"""Slices as pictures, with outlines and ducts drawn in."""

import io
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response
from PIL import Image
from sqlalchemy import Connection, select

from hepaflow.db.enums import MaskVerdict
from hepaflow.db.installation import Installation
from hepaflow.db.paths import disk_name
from hepaflow.db.rows import digest
from hepaflow.db.tables import features, lesions, markings, outlines, predictions, stacks
from hepaflow.orchestrator.datasets.scans import load_scans
from hepaflow.orchestrator.settings import LIVER_WINDOW
from hepaflow.orchestrator.web.rendering import Id, OwnSite
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.drawing import draw_boxes, draw_slice
from hepaflow.workers.imaging.geometry import Volume
from hepaflow.workers.imaging.masks import Mask
from hepaflow.workers.imaging.slices import picture_size
from hepaflow.workers.learning.detection import CONFIDENT
from hepaflow.workers.tasks.inputs import open_stack, region_of, stored_stack

router = APIRouter()

_KEPT, _REJECTED = (255, 214, 10), (150, 150, 150)
_SCENES = 8


@dataclass(frozen=True)
class Scene:
    """A stack turned as radiologists view it. `masks` are by lesion, and `ducts` by slice."""

    volume: Volume
    masks: dict[int, tuple[Mask, tuple[int, int, int]]]
    ducts: dict[int, list[list[float]]]

    @property
    def largest_slices(self) -> dict[int, int]:
        return {
            key: mask.corner[0] + int(mask.inside.sum(axis=(1, 2)).argmax()) for key, (mask, _) in self.masks.items()
        }


@dataclass(frozen=True)
class _Wanted:
    """Two are the same if they would look the same."""

    key: str
    site: Installation = field(compare=False)
    stack_id: int = field(compare=False)
    outlines: list[Any] = field(compare=False)
    detections: list[Any] = field(compare=False)


def detections(connection: Connection, study_id: int) -> list[Any]:
    """Those that count towards the study's score."""
    query = (
        select(predictions.c.boxes).filter_by(study_id=study_id, current=True).where(predictions.c.boxes.is_not(None))
    )
    return [each for each in connection.scalar(query) or () if each[1] >= CONFIDENT]


def scene_of(site: Installation, stack_id: int) -> Scene:
    query = select(*outlines.c["lesion_id", "source_id", "location", "content", "drawn_on_id"], lesions.c.verdict)
    query = query.add_columns(*features.c["recipe_id", "carried"]).join_from(outlines, lesions)
    query = query.outerjoin(features, features.c.job_id == outlines.c.job_id)
    with site.engine.connect() as connection:
        stack = connection.execute(select(*stacks.c["study_id", "content"]).filter_by(id=stack_id)).first()
        if stack is None:
            raise HTTPException(404, "There is no such stack.")
        own = lesions.c.study_id == stack.study_id, outlines.c.stack_id == stack_id, ~outlines.c.missing
        drawn = list(connection.execute(query.where(*own)))
        found = detections(connection, stack.study_id)
        searched = found and any(scan.stack_id == stack_id for scan in load_scans(connection, {}, stack.study_id))
    found = found if searched else []
    return _scene(_Wanted(digest(stack_id, stack.content, list(map(list, drawn)), found), site, stack_id, drawn, found))


@lru_cache(maxsize=_SCENES)
def _scene(wanted: _Wanted) -> Scene:
    volume = open_stack(wanted.site, stored_stack(wanted.site, wanted.stack_id)).along()
    masks, ducts = {}, defaultdict(list)
    for outline in wanted.outlines:
        # A mask from another phase has no place here until it has been registered.
        if outline.carried or not outline.drawn_on_id:
            try:
                mask = region_of(wanted.site, outline, outline.recipe_id, outline.carried).on(volume.grid)
            except InputError:
                continue  # The study's problems say why.
            masks[outline.lesion_id] = mask, _REJECTED if outline.verdict == MaskVerdict.REJECTED else _KEPT
    for each in wanted.detections:
        corners = volume.grid.indices([each[6:9], each[9:12]])
        (_, top, left), (z, bottom, right) = corners.min(axis=0) + 0.5, corners.max(axis=0) + 0.5
        ducts[int(z)].append([left, top, right, bottom, each[1]])
    return Scene(volume, masks, dict(ducts))


def _png(picture: Image.Image) -> Response:
    picture.save(data := io.BytesIO(), "PNG", compress_level=1)
    return Response(data.getvalue(), media_type="image/png")


@router.get("/stacks/{stack_id}/slices/{z}")
def slice_picture(site: OwnSite, stack_id: Id, z: Id, marks: bool = True) -> Response:
    scene = scene_of(site, stack_id)
    if z >= scene.volume.grid.shape[0]:
        raise HTTPException(404, "There is no such slice.")
    drawn = (list(scene.masks.values()), scene.ducts.get(z, [])) if marks else ([], [])
    return _png(draw_slice(scene.volume, z, LIVER_WINDOW, *drawn))


@router.get("/studies/{study_id}/pictures/{z}")
def exported_picture(site: OwnSite, study_id: Id, z: Id, marks: bool = True) -> Response:
    with site.engine.connect() as connection:
        files = connection.scalar(select(markings.c.pictures).filter_by(study_id=study_id)) or []
        boxes = [[*each[2:6], each[1]] for each in detections(connection, study_id) if each[0] == z and marks]
    if z >= len(files):
        raise HTTPException(404, "There is no such picture.")
    picture_size(path := site.local(Path(disk_name(files[z][0]))))
    with Image.open(path) as picture:
        return _png(draw_boxes(picture.convert("RGB"), boxes, (1, 1)))


@router.get("/lesions/{lesion_id}/activation")
def activation(site: OwnSite, lesion_id: Id, version: Annotated[int, Query(ge=0, lt=2**63)]) -> Response:
    from hepaflow.workers.vision.catalogue import check_torch

    check_torch()
    from hepaflow.orchestrator.models.explaining import explanations

    if found := list(explanations(site, predictions.c.lesion_id == lesion_id, predictions.c.model_id == version)):
        return _png(found[0][1])
    raise HTTPException(404, "No CNN has scored this lesion.")
