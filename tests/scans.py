"""Public scans as the segmenter's tests and benchmark need them, and other ways that a scanner could have made them."""

from dataclasses import replace

import numpy as np
import SimpleITK as sitk

from hepaflow.workers.imaging.geometry import Grid, Volume
from hepaflow.workers.imaging.phases import Phase
from tests.public import DATA, case
from tests.raw_passes import folder_of, labels_of, passes_in


def passes_of(study):
    """The clearest pass, and then the arterial one if there is one."""
    by_phase = dict(zip((label.phase for label in labels_of(study)), passes_in(folder_of(study))[0], strict=True))
    return [by_phase[phase] for phase in (Phase.VENOUS, Phase.DELAYED, Phase.ARTERIAL) if phase in by_phase]


def makers_labels(study):
    """From pyliverlesionseg 0.3 on the venous pass, or None."""
    file = DATA / "raw-studies" / "reference" / f"{study}.nii.gz"
    return sitk.GetArrayFromImage(sitk.ReadImage(file)) if file.exists() else None


def experts_labels():
    """Of ircadb-17: 1 for liver and 2 for tumour."""
    names = "liver", "livertumor1", "livertumor2"
    liver, first, second = (sitk.GetArrayFromImage(case(f"ircadb-17/{name}")[1]) for name in names)
    return np.where(first | second, 2, liver)


def dice(one, other):
    return 2 * np.count_nonzero(one & other) / (np.count_nonzero(one) + np.count_nonzero(other))


def labels_on(grid, findings):
    """1 for liver and 2 for lesion, from the findings of a single pass on any grid in the same place."""
    own = findings.liver.grid
    labels = findings.liver.mask.filled(own.shape)
    for _, lesion in findings.lesions:
        labels[lesion.mask.box][lesion.mask.inside] = 2
    return grid.resampled(own.image(labels), sitk.sitkNearestNeighbor, 0)


def in_memory(grid, voxels):
    return Volume(grid, voxels.__getitem__)


def respaced(volume, spacing):
    grid = volume.grid
    shape = tuple(int(size * old / new) for size, old, new in zip(grid.shape, grid.spacing, spacing, strict=True))
    target = replace(grid, shape=shape, spacing=spacing)
    return in_memory(target, target.resampled(volume.image(), sitk.sitkLinear, -1024))


def turned(volume, degrees):
    """On a grid that is turned about the body's long axis, as if the patient had rolled to one side."""
    grid, cosine, sine = volume.grid, np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    target, middle = replace(grid, direction=(cosine, -sine, 0, sine, cosine, 0, 0, 0, 1)), np.divide(grid.shape, 2)
    target = replace(target, origin=tuple(grid.origin + grid.points(middle) - target.points(middle)))
    return in_memory(target, target.resampled(volume.image(), sitk.sitkLinear, -1024))


def changed(volume, change):
    return in_memory(volume.grid, change(volume.read(volume.grid.box).astype(np.float32)))


def noisy(volume, deviation):
    return changed(volume, lambda hu: hu + deviation * np.random.default_rng(0).standard_normal(hu.shape, np.float32))


def stored_as(volume, orientation):
    """The same scan with its axes swapped and flipped. A prone patient's is RAS, and a sagittal series is PIL."""
    return Volume.of(sitk.DICOMOrient(volume.image(), orientation))


def planes(volume, start, stop):
    return volume.crop((slice(start, stop), *volume.grid.box[1:]))


def chest_to_pelvis(shape=(1000, 512, 512)):
    """700 mm of KiTS's patient. That scan stops above the liver, so its last slices are repeated to make a chest."""
    abdomen = passes_of("KiTS-00000")[0]
    voxels = abdomen.read(abdomen.grid.box).astype(np.int16)
    chest = np.pad(voxels[-2:], [(0, 80), (0, 0), (0, 0)], "reflect")[2:]
    grid = replace(abdomen.grid, shape=(len(voxels) + len(chest), *voxels.shape[1:]))
    spacing = tuple((np.multiply(np.subtract(grid.shape, 1), grid.spacing) / shape).tolist())
    target = Grid(shape, spacing, grid.origin, grid.direction)
    return in_memory(target, target.resampled(grid.image(np.concatenate([voxels, chest])), sitk.sitkLinear, -1024))
