"""What a run was told, stored with it, so that a scheduler on another node carries it on by the same method."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from hepaflow.db import runs, tables
from hepaflow.db.enums import Command, SourceKind, State
from hepaflow.db.errors import SetupError
from hepaflow.db.paths import disk_name, stored_name
from hepaflow.orchestrator.datasets.extraction import choose_recipe
from hepaflow.orchestrator.intake.archive.pacs import Query
from hepaflow.orchestrator.intake.request import Request
from hepaflow.orchestrator.intake.sources import Source
from hepaflow.orchestrator.kinds import KINDS
from hepaflow.orchestrator.settings import Settings
from hepaflow.workers.radiomics.recipe import Recipe, load_recipe

_METHOD = {
    *("max_slice_thickness", "labels", "label_window_days", "targets", "learn_from", "phases_from_pixels"),
    *("weights", "sensitivity", "require_approval", *KINDS),
}


def method_of(settings: Settings) -> dict[str, Any]:
    weights = settings.weights and str(settings.weights.absolute())
    chosen = _METHOD | (set() if settings.segmenter_command else {"segmenter"})
    return settings.model_dump(mode="json", include=chosen) | {"weights": weights}


def orders_of(settings: Settings, request: Request, recipe: Recipe) -> dict[str, Any]:
    return {
        "given": [[each.kind, stored_name(str(each.path))] for each in request.given],
        "queries": [asdict(each) for each in request.queries],
        "allow_missing": request.allow_missing,
        "models": settings.models,
        "method": method_of(settings),
        "recipe": [recipe.params, recipe.engine],
        # Not the command: that comes from a node's own settings, so that writing to the database runs no program.
        "segmenter": bool(settings.segmenter_command),
    }


def request_of(run: Any) -> Request:
    given = [Source(0, SourceKind(kind), Path(disk_name(path))) for kind, path in run.orders["given"]]
    return Request(
        given, {}, run.orders["allow_missing"], run.started_at, [Query(**each) for each in run.orders["queries"]]
    )


def latest_method(connection: Connection, settings: Settings, own_first: bool) -> tuple[Settings, Recipe]:
    """As the last `run` had them. With `own_first`, except for what this node's settings say."""
    run = runs.latest(connection, Command.RUN, tables.runs.c.state != State.FAILED)
    if run and run.orders["segmenter"] and not settings.segmenter_command:
        raise SetupError("The last run had a `segmenter`, and this node has none. Give it the same.")
    own = settings.model_fields_set if own_first else set()
    if run:
        settings = settings.with_values({key: value for key, value in run.orders["method"].items() if key not in own})
    if run and not own & {"params", "engine"}:
        return settings, load_recipe(*run.orders["recipe"])
    return settings, choose_recipe(connection, settings.params, settings.engine)
