"""The features of one lesion in one stack."""

from sqlalchemy import Connection, select

from hepaflow.db.features import store_vector
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.tables import recipes
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.hounsfield import check_not_a_mask
from hepaflow.workers.imaging.registration import carry
from hepaflow.workers.radiomics.api import measure
from hepaflow.workers.tasks import Extract
from hepaflow.workers.tasks.inputs import Stored, open_mask, open_stack, outline_of, stored_recipe, stored_stack

_names_checked: set[tuple[object, ...]] = set()


def run(site: Installation, job: Job[Extract]) -> ResultWriter[float]:
    recipe_id = job.payload["recipe"]
    recipe = stored_recipe(site.engine, recipe_id)
    row = outline_of(site, job.payload.get("like", job.id))
    volume = open_stack(site, stack := stored_stack(site, row.stack_id))
    if "path" in stack.location:  # A manifest's, which a person has chosen.
        check_not_a_mask(volume)
    _check_thickness(volume.grid, job.payload["thickest"])
    region = open_mask(site, Stored(row.source_id, row.location, row.content), recipe)
    carried = None
    if row.drawn_on_id:
        region, registration = carry(region, open_stack(site, stored_stack(site, row.drawn_on_id)), volume)
        carried = dict(zip("xyz", registration.shift.tolist(), strict=True)) | {"fit": registration.fit}
    features = measure(volume, region, recipe)
    _check_names(site, recipe_id, list(features))

    def store(connection: Connection) -> float:
        store_vector(connection, job.id, recipe_id, list(features.values()), carried)
        return max(volume.grid.spacing)

    return store


def _check_thickness(grid: Grid, thickest: float) -> None:
    if max(grid.spacing) > thickest + 1e-3:
        raise InputError(
            "slices-too-thick",
            f"The slices are {max(grid.spacing):.3g} mm apart; the limit is {thickest:g} mm.",
            "Export thinner slices, or raise max_slice_thickness in hepaflow.toml.",
        )


def _check_names(site: Installation, recipe_id: int, names: list[str]) -> None:
    """All of a recipe's vectors must mean the same. pyradiomics drops a filter that a small image cannot take."""
    if (key := (site.engine, recipe_id, *names)) in _names_checked:
        return
    with site.engine.begin() as connection:
        this = recipes.c.id == recipe_id
        connection.execute(recipes.update().where(this, recipes.c.names.is_(None)).values(names=names))
        expected = connection.execute(select(recipes.c.names).where(this)).scalar_one()
    if names != expected:
        raise InputError(
            "features-mismatch",
            f"The engine gave {len(names)} features for this lesion and {len(expected)} for others.",
            "Raise padDistance, so that every filter fits every lesion.",
        )
    _names_checked.add(key)
