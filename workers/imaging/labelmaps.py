"""The segments of a mask image: NIfTI, NRRD, MHA, Slicer's layered .seg.nrrd, or a DICOM image series."""

import itertools
from functools import partial

import numpy as np
import SimpleITK as sitk

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Grid, bounding_box
from hepaflow.workers.imaging.masks import Outline
from hepaflow.workers.imaging.roles import Role, role_of
from hepaflow.workers.imaging.segments import Drawing, References, Segment
from hepaflow.workers.imaging.slicer import own_tags

_MOST_LABELS = 200

_AS_LATIN_1 = {0xDC00 + byte: byte for byte in range(128, 256)}
"""SimpleITK escapes the bytes of a header that are not UTF-8."""


def label_map(image: sitk.Image) -> Drawing:
    grid, voxels, layers = Grid.of(image), sitk.GetArrayViewFromImage(image), image.GetNumberOfComponentsPerPixel()
    names, segments = _slicer_names(image), []
    for layer in range(layers):
        layer_voxels = voxels[..., layer] if layers > 1 else voxels
        if box := bounding_box(layer_voxels):
            crop, corner = np.array(layer_voxels[box]), [part.start for part in box]
            for value in _values(crop):
                number = int(value) if float(value).is_integer() else 1
                name, role = names.get((number, layer), ("", Role.UNNAMED))
                segments.append(Segment(number, name, role, partial(_outline, grid, crop, corner, value), layer))
    tags = own_tags(image)
    references = References(tags.get("series", "").split(), tags.get("instance", "").split())
    return Drawing(segments, grid, references, tags.get("fingerprint", ""))


def _values(crop: Array) -> list[float]:
    filled, value = crop != 0, crop.max() or crop.min()
    if np.count_nonzero(crop == value) == np.count_nonzero(filled):
        return [value]
    values = np.unique(crop[filled])
    if not (values == np.rint(values)).all() or values.size > _MOST_LABELS:
        raise not_labels(values)
    return list(values)


def not_labels(values: Array) -> InputError:
    return InputError(
        "mask-not-labels",
        f"The mask holds {values.size} different values from {values[0]:g} to {values[-1]:g}, like a probability map "
        "or an image.",
        "Threshold it, and check that image and mask are not swapped.",
    )


def _outline(grid: Grid, crop: Array, corner: list[int], value: float) -> Outline | None:
    return Outline.around(grid, crop == value, corner)


def _slicer_names(image: sitk.Image) -> dict[tuple[int, int], tuple[str, Role]]:
    """By value and layer."""

    def field(index: int, name: str, default: object = "") -> str:
        key = f"Segment{index}_{name}"
        return str(image.GetMetaData(key) if image.HasMetaDataKey(key) else default).translate(_AS_LATIN_1).strip()

    found = {}
    for index in itertools.takewhile(lambda index: field(index, "Name"), itertools.count()):
        # The terminology lists a context, a category and a type, each code as scheme^value^meaning.
        codes = field(index, "Tags").partition("TerminologyEntry:")[2].split("~")[2:3]
        name = field(index, "Name")
        role = role_of(name, *(code.rpartition("^")[2] for code in codes))
        try:
            found[int(field(index, "LabelValue", 1)), int(field(index, "Layer", index))] = name, role
        except ValueError:
            reason = f"The mask's header gives Segment{index} a LabelValue or Layer that is not a whole number."
            raise InputError("mask-unreadable", reason, "Save it again from Slicer.") from None
    return found
