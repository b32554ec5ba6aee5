"""Opening the stacks, masks and recipes that the database describes."""

from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Engine, bindparam, select

from hepaflow.db import tables
from hepaflow.db.installation import Installation
from hepaflow.db.paths import disk_name
from hepaflow.workers import fingerprints
from hepaflow.workers.errors import TransientError
from hepaflow.workers.imaging.files import open_region, open_volume
from hepaflow.workers.imaging.geometry import Volume
from hepaflow.workers.imaging.masks import Outline
from hepaflow.workers.imaging.segments import Region, packed, unpacked
from hepaflow.workers.imaging.series import volume_of
from hepaflow.workers.radiomics.recipe import Recipe, load_recipe

_STACK = select(*tables.stacks.c["source_id", "location", "content"]).where(tables.stacks.c.id == bindparam("stack"))
_OUTLINE = (
    select(*tables.outlines.c["source_id", "location", "content", "stack_id", "drawn_on_id"])
    .where(tables.outlines.c.job_id == bindparam("job"), ~tables.outlines.c.missing)
    .limit(1)
)


@dataclass(frozen=True)
class Stored:
    """Where a stack or a mask is, and what it held when it was planned on."""

    source_id: int
    location: dict[str, Any] = field(compare=False)
    content: str

    def path(self, site: Installation) -> Path:
        path = site.local(site.root(self.source_id) / self.location["path"])
        if fingerprints.content(path) != self.content:
            raise TransientError("A file changed after the job was planned.")
        return path


def outline_of(site: Installation, extraction_id: int) -> Any:
    """A job holds no path: it asks where its input is now, so a file may be renamed while the job waits."""
    with site.engine.connect() as connection:
        row = connection.execute(_OUTLINE, {"job": extraction_id}).first()
    if row is None:
        raise TransientError("Its lesion is no longer in the source.")
    return row


def stored_stack(site: Installation, stack_id: int) -> Stored:
    with site.engine.connect() as connection:
        return Stored(*connection.execute(_STACK, {"stack": stack_id}).one())


def open_stack(site: Installation, stack: Stored) -> Volume:
    if "slices" not in stack.location:
        return open_volume(stack.path(site))
    return _indexed_volume(stack, slice_files(site, stack))


def slice_files(site: Installation, stack: Stored) -> tuple[str, ...]:
    """Each slice's file on this node. A stack that is pieced together from several sources says which holds each."""
    slices = stack.location["slices"]
    source_ids = stack.location.get("sources", [stack.source_id] * len(slices))
    roots = {source_id: site.root(source_id) for source_id in set(source_ids)}
    return tuple(f"{roots[source]}/{disk_name(each[0])}" for source, each in zip(source_ids, slices, strict=True))


@lru_cache(maxsize=2)
def _indexed_volume(stack: Stored, paths: tuple[str, ...]) -> Volume:
    """A study's jobs follow each other, so its decoded slices are kept for the next."""
    slices = [[path, *rest] for path, (_, *rest) in zip(paths, stack.location["slices"], strict=True)]
    return volume_of(stack.location | {"slices": slices})


def open_mask(site: Installation, mask: Stored, recipe: Recipe) -> Region:
    if "artifact" in mask.location:
        return unpacked(site.store.get(mask.location["artifact"]))
    segment, channel = mask.location["segment"], mask.location.get("channel")
    return open_region(
        mask.path(site), recipe.label if segment is None else segment, recipe.channel if channel is None else channel
    )


def region_of(site: Installation, outline: Any, recipe_id: int | None, carried: Any) -> Region:
    """Where its extraction has measured it: moved by the shift that it was `carried` by, if any."""
    recipe = stored_recipe(site.engine, recipe_id) if recipe_id else load_recipe(None)
    region = open_mask(site, Stored(outline.source_id, outline.location, outline.content), recipe)
    if not carried:
        return region
    drawn_on = open_stack(site, stored_stack(site, outline.drawn_on_id)).grid
    return Outline(drawn_on, region.on(drawn_on)).moved(np.array([carried[axis] for axis in "xyz"]))


def stored_region(site: Installation, region: Region) -> dict[str, Any]:
    """Put a lesion's region in the store, so that no later job opens its mask file again."""
    corners = region.corners()
    return {
        "artifact": site.store.put(packed(region), ".mask"),
        "bounds": [corners.min(axis=0).tolist(), corners.max(axis=0).tolist()],
    }


@lru_cache(maxsize=8)
def stored_recipe(engine: Engine, recipe_id: int) -> Recipe:
    with engine.connect() as connection:
        row = connection.execute(tables.recipes.select().where(tables.recipes.c.id == recipe_id)).one()
    recipe = load_recipe(row.params, row.engine)
    if recipe.digest != row.digest:
        raise TransientError("This node computes features by another method version. Upgrade all nodes together.")
    return recipe
