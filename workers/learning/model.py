"""Trained models as plain data."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from workers.errors import InputError

FORMAT = 1


@dataclass(frozen=True)
class _Plain:
    def to_bytes(self) -> bytes:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1, allow_nan=False).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        fields = json.loads(data)
        if fields.pop("format") != FORMAT:
            raise InputError("model-newer", "The model was stored by a later hepaflow.", "Upgrade this node.")
        return cls(**fields)


@dataclass(frozen=True)
class CNNModel(_Plain):
    """`weights` names the safetensors file of its folds' networks."""

    design: dict[str, Any]
    phases: list[str]
    weights: str
    threshold: float
    hepaflow: str


@dataclass(frozen=True)
class DetectorModel(_Plain):
    """`assessment` is from the folds. It has a `threshold` on the share of slices only if studies were labelled."""

    design: dict[str, Any]
    anchors: dict[str, Any]
    weights: str
    assessment: dict[str, Any]
    hepaflow: str


@dataclass(frozen=True)
class LSRModel(_Plain):
    """The kept features, as (phase, name), with their scaling and weights. `recipe` is the features' digest."""

    recipe: str
    features: list[list[str]]
    means: list[float]
    scales: list[float]
    weights: list[float]
    intercept: float
    threshold: float
    settings: dict[str, Any]

    def probabilities(
        self, table: NDArray[np.float64], phases: list[str], names: list[str], recipe: str
    ) -> NDArray[np.float64]:
        """`table` has a row per lesion: all `names` for each of the `phases` in turn, made under `recipe`."""
        if recipe != self.recipe:
            raise InputError(
                "features-mismatch",
                "The model was trained on features made under other settings or another method version.",
                "Train a model on these features with `hepaflow train lsr`.",
            )
        column_of = {name: index for index, name in enumerate(names)}
        columns = [phases.index(phase) * len(names) + column_of[name] for phase, name in self.features]
        # Summed feature by feature, so that a lesion's score does not depend on the batch that it came in.
        margins = np.full(len(table), self.intercept, float)
        for column, mean, scale, weight in zip(columns, self.means, self.scales, self.weights, strict=True):
            margins += (table[:, column] - mean) / scale * weight
        return logistic(margins)


def logistic(margins: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.exp(-np.logaddexp(0, -margins)))
