"""The built-in segmenter: the liver and its lesions, from the pixels of a study's passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging import livers
from hepaflow.workers.imaging.geometry import Array, Grid, Volume, bounding_box
from hepaflow.workers.imaging.lattices import box_on, hounsfield_on, outline_on, respaced, values_on
from hepaflow.workers.imaging.masks import Outline
from hepaflow.workers.imaging.tumours import tumours_in
from hepaflow.workers.vision.unets import LIVER_VIEW, Network, lesion_probability, liver_probability, networks_in


@dataclass(frozen=True)
class Findings:
    """Each lesion has the index of the volume on whose grid it is outlined. The largest comes first."""

    liver: Outline
    lesions: list[tuple[int, Outline]]


def find_liver(volume: Volume, weights: Path) -> Outline:
    grid, liver = _liver(volume.along(livers.AXES), networks_in(weights).liver)
    outline = outline_on(liver, grid, volume.grid)
    assert outline
    return outline


def segment_study(volumes: Sequence[Volume], weights: Path) -> Findings:
    networks, volume = networks_in(weights), volumes[0].along(livers.AXES)
    coarse, liver = _liver(volume, networks.liver)
    grid = respaced(volume.grid, (3.0, 1.0, 1.0))
    box = bounding_box(liver)
    assert box
    grid = grid.crop(box_on(box, coarse, grid, 3))
    inside = ndimage.binary_dilation(values_on(liver, coarse, grid) > 0.5, ndimage.generate_binary_structure(3, 2), 2)
    hounsfield = hounsfield_on(volume, grid)
    probability = lesion_probability(networks.lesions, np.where(inside, hounsfield, -200))
    masks = tumours_in(probability, hounsfield, inside, grid)
    lesions = [(0, each) for mask in masks if (each := outline_on(mask.inside, grid.crop(mask.box), volumes[0].grid))]
    outline = outline_on(liver, coarse, volumes[0].grid)
    assert outline
    return Findings(outline, sorted(lesions, key=lambda each: -each[1].mask.inside.sum())[:100])


def _liver(volume: Volume, network: Network) -> tuple[Grid, Array]:
    grid, hounsfield = livers.overview(volume)
    box = livers.trunk_box(hounsfield, slice(max(len(hounsfield) - LIVER_VIEW[0], 0), len(hounsfield)), LIVER_VIEW)
    if box is None:
        raise InputError("no-liver", "The scan shows no body.", "Check that it is a CT in Hounsfield units.")
    liver = livers.liver_in(liver_probability(network, hounsfield[box]))
    livers.check_liver(liver, hounsfield[box])
    return grid.crop(box), liver
