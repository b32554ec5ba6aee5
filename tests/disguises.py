"""Ways to make a real pass look like another patient's or another scanner's, without changing its phase."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from hepaflow.workers.imaging.geometry import Volume


def _pixels(change):
    """`change` takes whole slices, as the reader of phases does."""
    return lambda volume: Volume(volume.grid, lambda box: change(volume.read(box).astype(np.float32)))


def _noise(deviation):
    return _pixels(lambda hu: hu + deviation * np.random.default_rng(int(abs(hu.sum()))).standard_normal(hu.shape, "f"))


def _contrast(factor):
    return _pixels(lambda hu: np.where(hu > 55, 55 + (hu - 55) * factor, hu))


def _size(factor):
    def resized(volume):
        return Volume(replace(volume.grid, spacing=tuple(step * factor for step in volume.grid.spacing)), volume.read)

    return resized


def _part(start, stop, margin=0.0):
    """From the feet, and from each side, in shares of the whole."""

    def cropped(volume):
        shares = (start, stop), (margin, 1 - margin), (margin, 1 - margin)
        spans = zip(shares, volume.grid.shape, strict=True)
        return volume.crop(tuple(slice(int(low * size), int(high * size)) for (low, high), size in spans))

    return cropped


def _coarse(volume):
    """Slices about 10 mm apart, and half as many pixels in each row and column."""
    grid = volume.grid
    steps = round(10 / grid.spacing[0]), 2, 2
    shape = tuple(size // step for size, step in zip(grid.shape, steps, strict=True))

    def read(box):
        fine = tuple(slice(part.start * step, part.stop * step) for part, step in zip(box, steps, strict=True))
        return volume.read(fine)[:: steps[0], ::2, ::2]

    return Volume(replace(grid, shape=shape, spacing=tuple(np.multiply(grid.spacing, steps).tolist())), read)


MILD = {
    "noise of 40 HU": _noise(40),
    "15 HU brighter": _pixels(lambda hu: hu + 15),
    "15 HU darker": _pixels(lambda hu: hu - 15),
    "1.6 times the contrast": _contrast(1.6),
    "fluid in place of fat": _pixels(lambda hu: np.where((hu > -200) & (hu < 5), 5 + (hu - 5) / 10, hu)),
    "a quarter larger": _size(1.25),
    "a fifth smaller": _size(0.8),
    "turned by 15°": _pixels(lambda hu: ndimage.rotate(hu, 15, (1, 2), reshape=False, order=1, cval=-1000)),
    "coarse slices and pixels": _coarse,
    "a narrow field of view": _part(0, 1, margin=0.15),
}
"""Nearly every pass should still be named."""

HARSH = {
    "0.65 times the contrast": _contrast(0.65),
    "40 HU brighter": _pixels(lambda hu: hu + 40),
    "30 HU darker": _pixels(lambda hu: hu - 30),
    "the upper half": _part(0.5, 1),
    "the lower half": _part(0, 0.5),
    "left and right swapped": _pixels(lambda hu: hu[:, :, ::-1]),
    "prone, with a header that says supine": _pixels(lambda hu: hu[:, ::-1, ::-1]),
}
"""A pass may lose its name, but must not get a wrong one."""
