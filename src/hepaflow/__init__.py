"""hepaflow's public Python names. Each loads on first use, so that neither pays for the other's imports."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hepaflow.workers.errors import InputError
    from hepaflow.workers.learning.classifier import LSRClassifier
    from hepaflow.workers.radiomics.api import extract

__all__ = ["InputError", "LSRClassifier", "extract"]

_HOMES = {
    "InputError": "hepaflow.workers.errors",
    "LSRClassifier": "hepaflow.workers.learning.classifier",
    "extract": "hepaflow.workers.radiomics.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hepaflow' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]
