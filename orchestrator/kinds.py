"""The registered kinds of model. Each loads on first use, so that no command pays for one that it does not need."""

from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from hepaflow.db.errors import SetupError
from hepaflow.workers.runtime.registry import PLUGINS

if TYPE_CHECKING:
    from hepaflow.orchestrator.models.kind import ModelKind

KINDS = {
    "lsr": "hepaflow.orchestrator.models.lsr:LSR",
    "cnn": "hepaflow.orchestrator.models.cnn:CNN",
    "detector": "hepaflow.orchestrator.models.detector:Detector",
} | {plugin.name: plugin.value for plugin in entry_points(group=PLUGINS)}


@cache
def model_kind(name: str) -> "ModelKind":
    if name not in KINDS:
        raise SetupError(f"{name} is not a kind of model. The kinds are: {', '.join(KINDS)}.")
    kind: ModelKind = resolve_name(KINDS[name])(name)
    return kind
