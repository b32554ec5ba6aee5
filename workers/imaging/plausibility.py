"""Whether what the liver network marked is an adult's whole liver.

The network marks something in any scan: in a pelvis it takes the buttock, and in a head the brain, and it is fairly
sure of both. So anatomy decides. Arrays are as in `livers`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Box, Grid, bounding_box
from hepaflow.workers.imaging.livers import CALCIFIED, SPACING, SURE, TISSUE

_VOXEL = SPACING**3 / 1000
"""In millilitres."""
_LEAST_VOLUME, _MOST_VOLUME, _LEAST_LUNG = 400, 7000, 40
"""In millilitres."""
_LEAST_WIDTH, _NEAR_DOME = 215, 90
_EXTENTS = ("long", 60, 2500), ("deep", 100, 1000), ("wide", _LEAST_WIDTH, 1000)
"""In millimetres."""
_DENSITIES, _LUNG = (-30, 220), (-950, -500)
"""In HU. Bowel gas is darker than lung."""
_MOST_BONE, _MOST_CUT, _LEAST_SURE = 0.07, 2 / 3, 0.4
"""As shares."""
_EDGE_PLANES = 4
"""The network shrinks the liver in the last three planes of a scan."""

_OWN_MASK = "give a mask of the lesion with --masks."


@dataclass(frozen=True)
class Candidate:
    """What the network saw and answered on `grid`, and the region that was taken for the liver."""

    grid: Grid
    hounsfield: Array
    probability: Array
    inside: Array

    @property
    def millilitres(self) -> float:
        return float(np.count_nonzero(self.inside) * _VOXEL)

    @property
    def box(self) -> Box:
        box = bounding_box(self.inside)
        assert box
        return box


def no_liver(why: str) -> InputError:
    remedy = f"If the scan does show the liver, check that it is a CT in Hounsfield units, or {_OWN_MASK}"
    return InputError("no-liver", f"No liver was found: {why}.", remedy)


def check_extent(grid: Grid) -> None:
    """Spares the network a scan whose size alone rules a liver out."""
    extents = np.multiply(grid.shape, grid.spacing)
    for extent, (word, least, most) in zip(extents, _EXTENTS, strict=True):
        if extent < least:
            raise no_liver(f"the scan is {extent:.0f} mm {word}, and a scan of an adult's liver needs at least {least}")
        if extent > most:
            raise no_liver(f"by its header the scan is {extent:,.0f} mm {word}, and the limit is {most:,}")


def resembles_liver(candidate: Candidate) -> bool:
    """Even if only part of it is there."""
    return not (_other_tissue(candidate) or _no_lung(candidate))


def check_liver(candidate: Candidate) -> None:
    if why := _other_tissue(candidate):
        raise no_liver(why)
    _check_whole(candidate.inside)  # A scan that stops below the dome has no lung either.
    if why := _no_lung(candidate):
        raise no_liver(why)
    if why := _implausible(candidate):
        remedy = f"Check the spacing and the patient's orientation in the scan's header, or {_OWN_MASK}"
        raise InputError("liver-implausible", f"The liver that was found is implausible: {why}.", remedy)


def _other_tissue(candidate: Candidate) -> str | None:
    if candidate.millilitres < _LEAST_VOLUME:
        return f"the most liver-like region has {candidate.millilitres:.0f} mL, and a liver has over {_LEAST_VOLUME}"
    values, body = candidate.hounsfield[candidate.inside], candidate.hounsfield[candidate.box[0]] > TISSUE
    if (width := np.median(body.any(axis=1).sum(axis=1)) * SPACING) < _LEAST_WIDTH:
        return f"the body is {width:.0f} mm wide, and an adult's trunk is at least {_LEAST_WIDTH}"
    if not _DENSITIES[0] <= (median := np.median(values)) <= _DENSITIES[1]:
        return f"the most liver-like region has {median:.0f} HU, and a liver has {_DENSITIES[0]} to {_DENSITIES[1]}"
    if (bone := np.mean(values > CALCIFIED)) > _MOST_BONE:
        return f"{bone:.0%} of the most liver-like region is as dense as bone"
    return None


def _no_lung(candidate: Candidate) -> str | None:
    dome, reach = candidate.box[0].stop, round(_NEAR_DOME / SPACING)
    near = candidate.hounsfield[max(dome - reach, 0) : dome + reach]
    lung, body = (near > _LUNG[0]) & (near < _LUNG[1]), near > TISSUE
    for axis in 1, 2:
        lung &= np.logical_or.accumulate(body, axis) & np.flip(
            np.logical_or.accumulate(np.flip(body, axis), axis), axis
        )
    # The skin and the wall of a bowel loop have lung's density too, but in a layer one voxel thick.
    lung = ndimage.binary_opening(lung, np.ones((1, 3, 3)))
    if (millilitres := np.count_nonzero(lung) * _VOXEL) < _LEAST_LUNG:
        return f"a liver lies under the lung, and the most liver-like region has {millilitres:.0f} mL of lung near it"
    return None


def _check_whole(inside: Array) -> None:
    """Towards its dome and its tip the liver narrows. A scan that ends where it is still broad has lost much of it."""
    for axis, sides in enumerate([("lower", "upper"), ("rear", "front"), ("left", "right")]):
        areas = np.moveaxis(inside, axis, 0).sum(axis=(1, 2)) * SPACING**2 / 100
        planes = _EDGE_PLANES if axis == 0 else 2
        for side, area in zip(sides, (areas[:planes].max(), areas[-planes:].max()), strict=True):
            if area > _MOST_CUT * areas.max():
                raise InputError(
                    "liver-cut-off",
                    f"The scan cuts the liver off: at its {side} edge the liver's section is {area:.0f} cm², which is "
                    f"{area / areas.max():.0%} of the largest.",
                    f"Export a series that covers the whole liver, or {_OWN_MASK}",
                )


def _implausible(candidate: Candidate) -> str | None:
    if candidate.millilitres > _MOST_VOLUME:
        return f"it has {candidate.millilitres:,.0f} mL, and the limit is {_MOST_VOLUME:,}"
    trunk = candidate.hounsfield[candidate.box[0]].max(axis=0) > TISSUE
    if (left := (np.nonzero(trunk)[1].mean() - np.nonzero(candidate.inside)[2].mean()) * SPACING) > 0:
        return f"its centre lies {left:.0f} mm to the patient's left of the midline"
    if (sure := np.mean(candidate.probability[candidate.inside] > SURE)) < _LEAST_SURE:
        return f"the network is sure of only {sure:.0%} of it, and {_LEAST_SURE:.0%} is needed"
    return None
