"""hepaflow's public Python names. Each loads on first use, so that neither pays for the other's imports."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workers.errors import InputError
    from workers.learning.classifier import LSRClassifier
    from workers.radiomics.api import extract

__all__ = ["InputError", "LSRClassifier", "extract"]

_HOMES = {
    "InputError": "workers.errors",
    "LSRClassifier": "workers.learning.classifier",
    "extract": "workers.radiomics.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hepaflow' has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name]), name)
    return globals()[name]
