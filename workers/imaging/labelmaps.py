"""Choosing the lesion in a mask image: NIfTI, NRRD, MHA, Slicer's layered .seg.nrrd, or a DICOM image series."""

import itertools

import numpy as np
import SimpleITK as sitk

from workers.errors import InputError
from workers.imaging.geometry import Array, Grid, bounding_box
from workers.imaging.masks import Mask, Outline

_MOST_LABELS = 255


def outline_in(
    image: sitk.Image, segment: int | str | None, channel: int | None = None, fallback: int | None = None
) -> Outline:
    """The region with the value or the name `segment`; without one, the sole non-zero value, else `fallback`."""
    if isinstance(segment, str):
        segment, channel = _by_name(image, segment)
    voxels = _layer(image, channel)
    box = bounding_box(voxels)
    if box is None:
        raise InputError("mask-empty", "The mask has no foreground.", "Outline the lesion, or remove it from the list.")
    crop, corner = voxels[box], tuple(part.start for part in box)
    filled = crop != 0
    value = crop.max() or crop.min()
    if segment in (None, value) and np.count_nonzero(crop == value) == np.count_nonzero(filled):
        return Outline(Grid.of(image), Mask(corner, np.ascontiguousarray(filled)))

    values = np.unique(crop[filled])
    fractions = values.size > 1 and not (values == np.rint(values)).all()
    if fractions or np.isnan(values).any() or (segment is None and values.size > _MOST_LABELS):
        raise InputError(
            "mask-not-labels",
            f"The mask holds {values.size} different values from {values[0]:g} to {values[-1]:g}, like a "
            "probability map or an image.",
            "Threshold it, and check that image and mask are not swapped.",
        )
    wanted = fallback if segment is None else segment
    if wanted is not None and (mask := Mask.around(crop == wanted, corner)) and wanted != 0:
        return Outline(Grid.of(image), mask)
    listed = ", ".join(f"{value:g}" for value in values[:20].tolist())
    raise InputError(
        "segment-unclear" if segment is None else "segment-missing",
        f"The mask holds the values {listed}" + ("." if segment is None else f", and not {segment}."),
        "Name the lesion's value as `segment`.",
    )


def named_segments(image: sitk.Image) -> list[tuple[str, int, int]]:
    """Slicer's segments as (name, value, layer)."""
    found = []
    for index in itertools.count():
        if not image.HasMetaDataKey(f"Segment{index}_Name"):
            break
        value, layer = (
            int(image.GetMetaData(key)) if image.HasMetaDataKey(key) else default
            for key, default in ((f"Segment{index}_LabelValue", 1), (f"Segment{index}_Layer", index))
        )
        found.append((image.GetMetaData(f"Segment{index}_Name"), value, layer))
    return found


def _by_name(image: sitk.Image, segment: str) -> tuple[int, int]:
    segments = named_segments(image)
    matches = [(value, layer) for name, value, layer in segments if name.strip().casefold() == segment.casefold()]
    if len(matches) != 1:
        raise InputError(
            "segment-unclear" if matches else "segment-missing",
            f'The mask has {len(matches)} segments named "{segment}".',
            f"Use one of: {', '.join(name for name, _, _ in segments)}." if segments else "Give its value instead.",
        )
    return matches[0]


def _layer(image: sitk.Image, channel: int | None) -> Array:
    voxels, layers = sitk.GetArrayViewFromImage(image), image.GetNumberOfComponentsPerPixel()
    if (channel is None and layers > 1) or (channel or 0) >= layers:
        names = ", ".join(name for name, _, _ in named_segments(image))
        raise InputError(
            "segment-unclear",
            f"The mask has {layers} layers" + (f" with the segments {names}." if names else "."),
            "Give the lesion's name as `segment`, or its layer as label_channel.",
        )
    return np.asarray(voxels[..., channel] if layers > 1 else voxels)
