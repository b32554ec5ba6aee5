"""What the detector sees of a study: its slices through the liver's region, cropped to the body, in 256 greys."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError
from scipy import ndimage

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Box, Volume, bounding_box, grown, shifted
from hepaflow.workers.imaging.hounsfield import greys
from hepaflow.workers.imaging.masks import Mask
from hepaflow.workers.limits import check_voxels

REGION_LENGTH = 200.0
LIVER_MARGIN = 4.0
"""In millimetres. The ribs begin little further out."""
HILUM_REACH = 30.0
"""In millimetres. A hollow of the liver that a ball of this radius cannot enter counts as around it."""

_LUNG_SHARE = 0.15
_COARSE = 4


@dataclass(frozen=True)
class Slices:
    """`box` says where `pixels` lie in the whole. A study's score counts only the slices in `region`."""

    pixels: Array
    box: Box
    region: range


def slices_of(volume: Volume, window: Sequence[float], marked: Iterable[int]) -> Slices:
    """From the lung bases to 20 cm below, so that a long scan scores like a short one. `marked` slices come too."""
    grid = volume.grid
    outlines, lungs = [], []
    for z in range(grid.shape[0]):
        tissue = volume.read((slice(z, z + 1), *grid.box[1:]))[0, ::_COARSE, ::_COARSE] > -500
        body = _body(tissue)
        outlines.append(body)
        lungs.append(1 - tissue[body].mean() if body.any() else 0)
    downwards = list(range(grid.shape[0]))[:: -1 if grid.axes[0, 2] > 0 else 1]
    shares = np.array(lungs)[downwards]
    chest = int(shares.argmax()) if shares.max() >= _LUNG_SHARE else 0
    below = [z for z, share in zip(downwards[chest:], shares[chest:], strict=True) if share < _LUNG_SHARE]
    chosen = downwards[downwards.index(below[0]) :][: round(REGION_LENGTH / grid.spacing[0])] if below else []
    if not chosen:
        raise InputError("no-liver-region", "The scan does not reach below the lung bases.", "Check its phase.")
    needed = [*chosen, *marked]
    box = _around(np.array(outlines), slice(min(needed), max(needed) + 1), grid.shape)
    return Slices(greys(volume.read(box), window), box, range(min(chosen), max(chosen) + 1))


def slices_around(volume: Volume, window: Sequence[float], liver: Mask) -> Slices:
    """The liver, its hilum and a margin. Every other pixel is 0, and none of these is."""
    spacing = np.array(volume.grid.spacing)
    box = grown(liver.box, np.ceil(LIVER_MARGIN / spacing).astype(int).tolist(), volume.grid.shape)
    inside = np.zeros([part.stop - part.start for part in box], bool)
    inside[shifted(liver.box, [-part.start for part in box])] = liver.inside
    # Distances are taken on a grid of about 2 mm, with room around it for the ball.
    steps = np.maximum(np.rint(2 / spacing), 1).astype(int)
    room = np.ceil(HILUM_REACH / (spacing * steps)).astype(int) + 1
    coarse = np.pad(inside[tuple(slice(step // 2, None, step) for step in steps)], np.column_stack([room, room]))
    near = ndimage.distance_transform_edt(~coarse, spacing * steps) <= HILUM_REACH
    closed = ndimage.distance_transform_edt(near, spacing * steps) > HILUM_REACH - LIVER_MARGIN
    fine = np.ix_(*(np.arange(size) // step + pad for size, step, pad in zip(inside.shape, steps, room, strict=True)))
    pixels = np.maximum(greys(volume.read(box), window), 1) * (closed[fine] | inside)
    return Slices(pixels, box, range(liver.box[0].start, liver.box[0].stop))


def shows(plane: Array, box: Sequence[float]) -> bool:
    """Whether the centre of a box (x0, y0, x1, y1) lies in the region that `slices_around` has kept."""
    x, y = int((box[0] + box[2]) // 2), int((box[1] + box[3]) // 2)
    return 0 <= y < plane.shape[0] and 0 <= x < plane.shape[1] and bool(plane[y, x])


def picture_size(path: Path) -> tuple[int, int]:
    """(width, height), from the header."""
    try:
        with Image.open(path) as picture:
            if picture.mode not in ("L", "LA", "P", "RGB", "RGBA"):
                raise InputError(
                    "image-unreadable", "The picture is not in 8 bits.", "Export it in a window, or give DICOM."
                )
            return picture.size
    except (FileNotFoundError, NotADirectoryError):
        raise InputError("image-missing", "The picture does not exist.", "Correct its path.") from None
    except (UnidentifiedImageError, IsADirectoryError, Image.DecompressionBombError):
        raise _unreadable() from None


def slices_from(paths: Sequence[Path]) -> Slices:
    """Exported pictures are taken as they are: someone has chosen the slices and the window."""
    width, height = np.max([picture_size(path) for path in paths], axis=0).tolist()
    shape = len(paths), height, width
    check_voxels(shape, "set of pictures")
    pixels = np.zeros(shape, np.uint8)
    for plane, path in zip(pixels, paths, strict=True):
        with Image.open(path) as picture:
            try:
                plane[: picture.height, : picture.width] = picture.convert("L")
            except OSError:
                raise _unreadable() from None
    # Fat is black in a liver window, so the body is all that is thicker than the table's lines.
    bright = ndimage.binary_opening(pixels[:, ::_COARSE, ::_COARSE] > 20, np.ones((1, 3, 3)))
    box = _around(bright, slice(0, len(paths)), shape)
    return Slices(pixels[box], box, range(len(paths)))


def _unreadable() -> InputError:
    return InputError("image-unreadable", "The picture cannot be read.", "Export it again as PNG or JPEG.")


def _body(tissue: Array) -> Array:
    labels, count = ndimage.label(tissue)
    largest = np.bincount(labels.ravel())[1:].argmax() + 1 if count else -1
    return np.asarray(ndimage.binary_fill_holes(labels == largest))


def _around(coarse: Array, planes: slice, shape: tuple[int, ...]) -> Box:
    found = bounding_box(coarse[planes]) or tuple(slice(0, size) for size in coarse.shape)
    in_plane = (slice(part.start * _COARSE, part.stop * _COARSE) for part in found[1:])
    return grown((planes, *in_plane), [0, _COARSE, _COARSE], shape)
