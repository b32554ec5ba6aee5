"""Trained models as plain data."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hepaflow.workers.errors import InputError
from hepaflow.workers.learning.arrays import Floats

FORMAT = 1
LEAST_REACH = 6.0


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

    @classmethod
    def checked(cls, data: bytes) -> Self:
        """For a model from elsewhere: every field must have its type."""
        from pydantic import TypeAdapter

        return TypeAdapter(cls).validate_json(cls.from_bytes(data).to_bytes(), strict=True)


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
    """The kept features, as (phase, name), with their scaling and weights. `recipe` is the features' digest.

    `reaches` has, for each, the deviations from its mean beyond which a value is unlike the training data.
    """

    recipe: str
    features: list[list[str]]
    means: list[float]
    scales: list[float]
    weights: list[float]
    intercept: float
    threshold: float
    settings: dict[str, Any]
    reaches: list[float]

    def standardised(self, table: Floats, phases: list[str], names: list[str], recipe: str) -> Floats:
        """The kept features. `table` has a row per lesion: all `names` for each of the `phases` in turn."""
        if recipe != self.recipe:
            raise InputError(
                "features-mismatch",
                "The model was trained on features made under other settings or another method version.",
                "Train a model on these features with `hepaflow train lsr`.",
            )
        column_of = {name: index for index, name in enumerate(names)}
        columns = [phases.index(phase) * len(names) + column_of[name] for phase, name in self.features]
        return np.asarray((table[:, columns] - self.means) / self.scales)

    def probabilities(self, kept: Floats) -> Floats:
        # Summed feature by feature, so that a lesion's score does not depend on the batch that it came in.
        margins = np.full(len(kept), self.intercept, float)
        for column, weight in zip(kept.T, self.weights, strict=True):
            margins += column * weight
        return logistic(margins)

    def far(self, kept: Floats) -> NDArray[np.bool_]:
        return np.asarray((np.abs(kept) > self.reaches).any(axis=1))


def reaches_of(kept: Floats) -> list[float]:
    """Half as far again as any training lesion, in whole deviations, so that none of their values is stored."""
    return list(np.ceil(1.5 * np.abs(kept).max(axis=0)).clip(LEAST_REACH).tolist())


def logistic(margins: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -margins)))
