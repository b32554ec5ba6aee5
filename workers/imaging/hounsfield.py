"""A CT's values."""

from collections.abc import Sequence

import numpy as np

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Volume

AIR = -1024
_LABELS = np.array([*range(21), 255])


def greys(values: Array, window: Sequence[float]) -> Array:
    """From 0 at the window's lower end to 255 at its upper."""
    low, high = window
    return np.asarray(np.rint((values.clip(low, high) - low) * np.float32(255 / (high - low))), np.uint8)


def not_finite() -> InputError:
    return InputError("image-not-finite", "The image has NaN or infinite values near the lesion.", "Repair it.")


def check_not_a_mask(volume: Volume) -> None:
    """A mask that is given as the image fits its lesion perfectly. One slice clears nearly every CT."""
    depth, in_plane = volume.grid.shape[0], volume.grid.box[1:]
    if all(np.isin(volume.read((slice(z, z + 1), *in_plane)), _LABELS).all() for z in (depth // 2, *range(depth))):
        raise InputError("image-is-mask", "The image holds only labels, as a mask does.", "Give the CT as `image`.")
