"""A CT's values."""

from collections.abc import Sequence

import numpy as np

from workers.errors import InputError
from workers.imaging.geometry import Array

AIR = -1024


def greys(values: Array, window: Sequence[float]) -> Array:
    """From 0 at the window's lower end to 255 at its upper."""
    low, high = window
    return np.asarray(np.rint((values.clip(low, high) - low) * np.float32(255 / (high - low))), np.uint8)


def not_finite() -> InputError:
    return InputError("image-not-finite", "The image has NaN or infinite values near the lesion.", "Repair it.")
