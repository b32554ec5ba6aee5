"""The built-in segmenter: the liver and its lesions, from the pixels of a study's passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging import livers, tumours
from hepaflow.workers.imaging.geometry import Array, Grid, Volume, bounding_box, grown, shifted
from hepaflow.workers.imaging.lattices import box_on, hounsfield_on, outline_on, respaced, values_on
from hepaflow.workers.imaging.masks import Mask, Outline
from hepaflow.workers.imaging.pairing import PassOutlines, each_once, millilitres
from hepaflow.workers.imaging.plausibility import Candidate, check_extent, check_liver, no_liver, resembles_liver
from hepaflow.workers.imaging.shapes import largest, without_holes
from hepaflow.workers.vision.unets import LIVER_VIEW, Network, lesion_probability, liver_probability, networks_in

_OUTSIDE = -200
"""What the lesion network was trained to see around the liver, in HU."""


@dataclass(frozen=True)
class Findings:
    """Each lesion has the index of the volume on whose grid it is outlined. The largest comes first.

    `arterial_fault` says why an arterial pass was given but not used.
    """

    liver: Outline
    lesions: list[tuple[int, Outline]]
    arterial_fault: InputError | None = None


def find_liver(volume: Volume, weights: Path) -> Outline:
    """Raises InputError with the code `no-liver`, `liver-cut-off` or `liver-implausible`."""
    return _liver_outline(_liver(volume, networks_in(weights).liver), volume.grid)


def segment_study(volumes: Sequence[Volume], weights: Path) -> Findings:
    """From the clearest pass, usually the venous, and optionally the arterial. Raises as `find_liver` for the first."""
    clearest = _segment_pass(volumes[0], weights)
    lesions, fault = [(0, outline) for outline in clearest.lesions], None
    if len(volumes) > 1:
        try:
            arterial = _segment_pass(volumes[1], weights)
        except InputError as error:
            fault = error.with_traceback(None)  # Its frames hold the scan.
        else:
            lesions = each_once(clearest, arterial)
    lesions.sort(key=lambda lesion: -millilitres(lesion[1]))
    return Findings(clearest.liver, lesions[: tumours.MOST_LESIONS], fault)


def _segment_pass(volume: Volume, weights: Path) -> PassOutlines:
    networks = networks_in(weights)
    liver = _liver(volume, networks.liver)
    grid, view = _liver_view(volume.along(livers.AXES), liver, networks.lesions)
    outlines = [outline_on(mask.inside, grid.crop(mask.box), volume.grid) for mask in tumours.tumours_in(view)]
    # On thick slices, a small lesion may lie between two of them, and a thin part may come loose.
    lesions = [_in_one_piece(outline) for outline in outlines if outline]
    return PassOutlines(_joined([_liver_outline(liver, volume.grid), *lesions]), lesions)


def _liver(volume: Volume, network: Network) -> Candidate:
    volume = volume.along(livers.AXES)
    check_extent(volume.grid)
    grid, hounsfield = livers.overview(volume)

    def candidate_in(planes: slice) -> Candidate | None:
        if (box := livers.trunk_box(hounsfield, planes, LIVER_VIEW)) is None:
            return None
        probability = liver_probability(network, hounsfield[box])
        return Candidate(grid.crop(box), hounsfield[box], probability, livers.liver_in(probability, hounsfield[box]))

    depth = len(hounsfield)
    candidates = list(filter(None, map(candidate_in, livers.survey_windows(depth, LIVER_VIEW[0]))))
    if not candidates:
        raise no_liver(f"nothing in the scan is denser than {livers.TISSUE} HU")
    liver = max(candidates, key=lambda each: (resembles_liver(each), each.millilitres))
    if depth > livers.ABDOMEN_PLANES and liver.inside.any():
        liver = (
            candidate_in(livers.abdomen_around(box_on(liver.box, liver.grid, grid)[0], depth, LIVER_VIEW[0])) or liver
        )
    check_liver(liver)
    return liver


def _liver_shares(liver: Candidate) -> Array:
    """Over a half exactly where the liver is. The probabilities place its surface between two voxels."""
    return np.where(liver.inside, np.maximum(liver.probability, 0.55), np.minimum(liver.probability, 0.45))


def _liver_outline(liver: Candidate, target: Grid) -> Outline:
    box = grown(liver.box, 1, liver.grid.shape)
    outline = outline_on(_liver_shares(liver)[box], liver.grid.crop(box), target)
    assert outline
    return outline


def _liver_view(volume: Volume, liver: Candidate, network: Network) -> tuple[Grid, tumours.LiverView]:
    grid = respaced(volume.grid, tumours.SPACING)
    grid = grid.crop(box_on(liver.box, liver.grid, grid, margin=2 * max(tumours.SPACING)))
    shares = values_on(_liver_shares(liver), liver.grid, grid)
    searched = ndimage.binary_dilation(shares > 0.5, ndimage.generate_binary_structure(3, 2), iterations=2)
    box = bounding_box(searched)
    assert box
    grid, searched = grid.crop(box), searched[box]
    hounsfield = hounsfield_on(volume, grid)
    probability = lesion_probability(network, np.where(searched, hounsfield, _OUTSIDE))
    return grid, tumours.LiverView(hounsfield, searched, shares[box], probability)


def _in_one_piece(outline: Outline) -> Outline:
    whole = Outline.around(outline.grid, without_holes(largest(outline.mask.inside)), outline.mask.corner)
    assert whole
    return whole


def _joined(outlines: Sequence[Outline]) -> Outline:
    masks = [outline.mask for outline in outlines]
    low = np.min([mask.corner for mask in masks], axis=0)
    high = np.max([np.add(mask.corner, mask.inside.shape) for mask in masks], axis=0)
    inside = np.zeros(high - low, bool)
    for mask in masks:
        inside[shifted(mask.box, (-low).tolist())] |= mask.inside
    return Outline(outlines[0].grid, Mask(tuple(low.tolist()), inside))
