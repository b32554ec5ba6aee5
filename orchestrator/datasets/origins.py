"""Drawn and automatic masks differ in style. Where a mask's origin goes with the label, a model could learn that."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

LEAST_DIFFERENCE = 0.1
"""Between the classes' shares of automatic masks. The origin alone would then give an AUC of 0.55."""
_LEAST_Z = 1.96


class Confounded(NamedTuple):
    """The masks that are `automatic`, or that are not, must be left out. The shares are those of automatic ones."""

    automatic: bool
    positive_share: float
    negative_share: float

    def reason(self, title: str) -> str:
        return (
            f"In the train split, {self.positive_share:.0%} of the masks with {title} are automatic, and "
            f"{self.negative_share:.0%} of the others. A model could learn that in place of the disease, so the "
            f"{'automatic' if self.automatic else 'drawn'} masks are not trained on."
        )


def confounded_origin(samples: Sequence[tuple[bool, bool]]) -> Confounded | None:
    """From each training sample's (automatic, label). The origin that has more of its rarer class is kept."""
    counts = Counter(samples)
    positive, negative = (counts[True, label] + counts[False, label] for label in (True, False))
    if not (positive and negative):
        return None
    shares = counts[True, True] / positive, counts[True, False] / negative
    pooled = (counts[True, True] + counts[True, False]) / len(samples)
    error = math.sqrt(pooled * (1 - pooled) * (1 / positive + 1 / negative))
    if abs(shares[0] - shares[1]) <= max(LEAST_DIFFERENCE, _LEAST_Z * error):
        return None
    automatic, drawn = (min(counts[origin, True], counts[origin, False]) for origin in (True, False))
    return Confounded(automatic <= drawn, *shares)
