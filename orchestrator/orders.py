"""What a run was told, stored with it, so that a scheduler on another node carries it on by the same method."""

from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from db import runs, tables
from db.errors import SetupError
from db.paths import disk_name, stored_name
from db.words import Command, SourceKind, State
from orchestrator.intake.request import Request
from orchestrator.intake.sources import Source
from orchestrator.settings import Settings
from workers.radiomics.recipe import Recipe, load_recipe

_METHOD = {"max_slice_thickness", "labels", "label_window_days", "cnn", "detector", "weights"}


def orders_of(settings: Settings, request: Request, recipe: Recipe) -> dict[str, Any]:
    method = settings.model_dump(mode="json", include=_METHOD)
    return {
        "given": [[each.kind, stored_name(str(each.path))] for each in request.given],
        "allow_missing": request.allow_missing,
        "models": settings.models,
        "method": method | {"weights": settings.weights and str(settings.weights.absolute())},
        "recipe": [recipe.params, recipe.engine],
        # Not the command: that comes from a node's own settings, so that writing to the database runs no program.
        "segmenter": bool(settings.segmenter),
    }


def request_of(run: Any) -> Request:
    given = [Source(0, SourceKind(kind), Path(disk_name(path))) for kind, path in run.orders["given"]]
    return Request(given, {}, run.orders["allow_missing"], run.started_at)


def latest_method(connection: Connection, settings: Settings) -> tuple[Settings, Recipe]:
    """As the last `run` had them."""
    run = runs.latest(connection, Command.RUN, tables.runs.c.state != State.FAILED)
    assert run
    if run.orders["segmenter"] and not settings.segmenter:
        raise SetupError("The last run had a `segmenter`, and this node has none. Give it the same.")
    return settings.with_values(run.orders["method"]), load_recipe(*run.orders["recipe"])
