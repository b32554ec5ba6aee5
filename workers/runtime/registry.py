"""The kinds of job that this node knows. It is light, so that a planner needs no job's libraries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any, Generic, Literal

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, Payload, Result, ResultWriter

PLUGINS = "hepaflow.models"
"""The group of entry points under which another package registers a kind of model."""

Role = Literal["intake", "training", "inference", "other"]
"""A `training` is long, and gives way to `inference`."""

_DECLARED: dict[str, "Task[Any, Any]"] = {}


@dataclass(frozen=True)
class Task(Generic[Payload, Result]):
    """A kind of job. Making one registers it. With no `function`, that is `run` in its module in `workers.tasks`."""

    name: str
    activity: str
    queue: Literal["cpu", "gpu"] = "cpu"
    role: Role = "other"
    function: Callable[[Installation, Job[Payload]], ResultWriter[Result]] | None = None

    def __post_init__(self) -> None:
        if _DECLARED.setdefault(self.name, self) is not self:
            raise ValueError(f"Two kinds of job are named {self.name}.")

    def load(self) -> Callable[[Installation, Job[Payload]], ResultWriter[Result]]:
        return self.function or import_module(f"hepaflow.workers.tasks.{self.name}").run


@cache
def tasks() -> dict[str, Task[Any, Any]]:
    import_module("hepaflow.workers.tasks")
    for plugin in entry_points(group=PLUGINS):
        plugin.load()
    return _DECLARED


def named_with(role: Role) -> list[str]:
    return [task.name for task in tasks().values() if task.role == role]
