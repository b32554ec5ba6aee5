"""Planning the extraction jobs, under the recipe that the workspace has adopted."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db import jobs, tables
from hepaflow.db.enums import State
from hepaflow.db.rows import digest, set_setting, setting, sync, update_by_id
from hepaflow.db.tables import outlines, recipes, stacks
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.workers import versions
from hepaflow.workers.radiomics.recipe import Engine, Recipe, load_recipe
from hepaflow.workers.tasks import EXTRACT, Extract


def choose_recipe(connection: Connection, params: Path | None, engine: str | None) -> Recipe:
    """What is not given stays as the workspace last had it."""
    kept = connection.execute(recipes.select().where(recipes.c.id == setting(connection, "recipe"))).first()
    if params is None:
        return load_recipe(kept and kept.params, engine or (kept.engine if kept else Engine.NATIVE))
    given = None if params == Path("default") else params
    return load_recipe(given, engine or (kept.engine if kept else Engine.NATIVE))


def store_recipe(connection: Connection, recipe: Recipe) -> int:
    row = {
        "digest": recipe.digest,
        "engine": recipe.engine,
        "method_version": versions.RADIOMICS,
        "params": recipe.params,
    }
    return sync(connection, recipes, ["digest"], [row])[0]


def adopt_recipe(connection: Connection, recipe: Recipe) -> int:
    set_setting(connection, "recipe", recipe_id := store_recipe(connection, recipe))
    return recipe_id


def plan_extractions(
    connection: Connection, dispatcher: Dispatcher, recipe: Recipe, thickest: float, studies: Container[int]
) -> list[int]:
    """One job for each lesion in each stack, keyed by content, so that only what changed is done again.

    Returns the jobs of those `studies`.
    """
    payload, drawn_on = Extract(recipe=adopt_recipe(connection, recipe), thickest=thickest), stacks.alias()
    earlier = tables.jobs.c.key, tables.jobs.c.payload["thickest"].as_float(), tables.jobs.c.result
    query = (
        select(*outlines.c["id", "job_id", "location"], stacks.c.study_id, *earlier)
        .add_columns(outlines.c.content, stacks.c.content, drawn_on.c.content)
        .join_from(outlines, stacks, outlines.c.stack_id == stacks.c.id)
        .outerjoin(drawn_on, outlines.c.drawn_on_id == drawn_on.c.id)
        .outerjoin(tables.jobs, (tables.jobs.c.id == outlines.c.job_id) & (tables.jobs.c.state == State.DONE))
        .where(~outlines.c.missing)
        .order_by(outlines.c.id)
    )

    def plan(row: Any) -> jobs.Plan[Extract]:
        """A change of the limit on thickness does not undo a measurement of slices that are within it."""
        _, _, location, _, done_key, done_limit, spacing, *contents = row
        subject = contents, location.get("segment"), location.get("channel")
        allowed = done_key and done_limit != thickest and (spacing or done_limit) <= thickest
        holds = allowed and done_key == digest("extract", recipe.digest, done_limit, *subject)
        return jobs.Plan(done_key if holds else digest("extract", recipe.digest, thickest, *subject), payload)

    wanted, own, last = list[int](), list[int](), 0
    while rows := connection.execute(query.where(outlines.c.id > last).limit(5000)).all():
        pairs = list(zip(rows, dispatcher.plan(connection, EXTRACT, [*map(plan, rows)]), strict=True))
        update_by_id(connection, outlines, {row.id: {"job_id": new} for row, new in pairs if new != row.job_id})
        wanted += (job_id for _, job_id in pairs)
        own += (job_id for row, job_id in pairs if row.study_id in studies)
        last = rows[-1].id
    jobs.supersede(connection, EXTRACT.name, wanted)
    return own
