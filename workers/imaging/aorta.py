"""Finding the spinal canal, and then the aorta: a round, even tube in front of the spine and to the left of it.

Neither is found by its brightness. One slice can mislead, so each is the best smooth path through all slices.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from hepaflow.workers.imaging.abdomen import PIXEL, Abdomen, AnatomyError
from hepaflow.workers.imaging.geometry import Array, bounding_box, grown

_RADII = (7.0, 8.5, 10.0, 11.5, 13.0, 15.0, 17.0, 19.5)
_DIRECTIONS = 20
_FRONT, _BEHIND, _RIGHT, _LEFT = 110, 24, 50, 84
"""The box around the spinal canal in which the aorta is sought, in millimetres."""
_SCALES = (0.8, 1.0, 1.2)
_SPONGY, _DENSE = (90, 220), (120, 280)
"""The HU over which a pixel comes to count as bone: in the body of a vertebra, and in its arch."""
_LEAST_SPINE = 0.2
_LEAST_ROUNDNESS = 0.3
_LEAST_LENGTH = 40.0


@dataclass(frozen=True)
class Aorta:
    """Its centre (row, column) and its HU in each slice. `clear` marks the slices in which it was seen well."""

    centres: Array
    hu: Array
    clear: Array


def find_canal(abdomen: Abdomen) -> Array:
    """The (row, column) of the spinal canal in each slice: a hole with bone in front of it, beside it and behind it."""
    allowed = _near_the_back(abdomen.body)
    if (box := bounding_box(allowed)) is None:
        raise AnatomyError("no spine was found")
    _, rows, columns = grown(box, round(44 / PIXEL), allowed.shape)
    hu = abdomen.hu[:, rows, columns]
    # A slice through a disc has little bone, so its neighbours lend theirs.
    slab = 2 * max(round(15 / abdomen.gap), 1) + 1
    spongy, dense = (
        ndimage.uniform_filter1d(((hu - low) / (high - low)).clip(0, 1), slab, axis=0)
        for low, high in (_SPONGY, _DENSE)
    )
    fits = np.max([_canal_fit(spongy, dense, scale) for scale in _SCALES], axis=0)
    scores = np.where(allowed[:, rows, columns], fits, -1)
    canal = _best_path(scores, abdomen.gap, stiffness=0.03)
    if np.median(_along(scores, canal)) < _LEAST_SPINE:
        raise AnatomyError("no spine was found")
    return np.asarray(canal + np.array([rows.start, columns.start]))


def find_aorta(abdomen: Abdomen, canal: Array) -> Aorta:
    front, behind, right, left = (round(length / PIXEL) for length in (_FRONT, _BEHIND, _RIGHT, _LEFT))
    padded = np.pad(abdomen.hu, ((0, 0), (front, behind), (right, left)), mode="edge")
    # The boxes follow a smoothed spine, since its jumps would become the aorta's.
    canal = np.rint(ndimage.gaussian_filter1d(canal.astype(float), 15 / abdomen.gap, axis=0)).astype(int)
    boxes = np.array(
        [hu[y : y + front + behind, x : x + right + left] for hu, (y, x) in zip(padded, canal, strict=True)]
    )
    y, x = np.arange(-front, behind)[:, None] * PIXEL, np.arange(-right, left) * PIXEL
    has_lung = (boxes[:, front // 2 :, right:] < -500).mean(axis=(1, 2), keepdims=True) > 0.03
    scores = _roundness(boxes) - _out_of_place(y, x, has_lung)
    path = _best_path(scores, abdomen.gap, stiffness=0.015)
    hu = _along(ndimage.uniform_filter(boxes, (1, 4, 4)), path)
    clear = _along(scores, path) >= _LEAST_ROUNDNESS
    if clear.sum() * abdomen.gap < _LEAST_LENGTH or clear.sum() < 4:
        raise AnatomyError("no aorta was found")
    return Aorta(path + canal - (front, right), hu, clear)


def _canal_fit(spongy: Array, dense: Array, scale: float) -> Array:
    """For each pixel, how well it is the middle of a spinal canal of `scale` times the usual size. At most 1."""
    pixel = PIXEL / scale

    def share(bone: Array, height: float, width: float) -> Array:
        return np.asarray(ndimage.uniform_filter(bone, (1, round(height / pixel) | 1, round(width / pixel) | 1)))

    vertebra = np.roll(share(spongy, 24, 32), round(22 / pixel), axis=1)
    arch = np.roll(share(dense, 12, 24), -round(16 / pixel), axis=1)
    side = np.roll(share(dense, 20, 8), -1, axis=1)
    sides = np.minimum(*(np.roll(side, sign * round(16 / pixel), axis=2) for sign in (-1, 1)))
    return np.asarray(np.cbrt((vertebra * arch * sides).clip(0)) - share(spongy, 8, 8))


def _near_the_back(body: Array) -> Array:
    """Near the midline, and in the rear part of the trunk."""
    allowed = np.zeros(body.shape, bool)
    for plane, outline in zip(allowed, body, strict=True):
        if outline.any():
            rows, columns = outline.nonzero()
            middle, reach = round(columns.mean()), round(45 / PIXEL)
            first = round(rows.min() + 0.45 * np.ptp(rows))
            plane[first : max(rows.max() - round(16 / PIXEL), 0), max(middle - reach, 0) : middle + reach] = True
    return allowed


def _out_of_place(y: Array, x: Array, has_lung: Array) -> Array:
    """A penalty by the place relative to the canal, since the vertebra, the vena cava and the psoas are round too."""
    distance, degrees_left = np.hypot(y + 22, x), np.degrees(np.arctan2(x, -y - 22))
    in_vertebra, too_far = (22 - distance).clip(0) / 8, (distance - 50).clip(0) / 50
    on_the_right = (-x - 6).clip(0) / 40
    # Only in the chest does the aorta lie beside the spine.
    beside_spine = (degrees_left - np.where(has_lung, 115, 50)).clip(0) / 60
    return np.asarray(in_vertebra + too_far + on_the_right + beside_spine)


def _roundness(boxes: Array) -> Array:
    """For each pixel, how well it is the centre of an even disc that is brighter than its surroundings."""
    slopes = np.array(np.gradient(ndimage.gaussian_filter(boxes.clip(-120, 700), (0, 0.6, 0.6)), axis=(1, 2)))
    strength = np.hypot(*slopes)
    # Each edge counts by its direction, so that a faint aorta counts as much as a bright one.
    margin = int(max(_RADII) / PIXEL) + 1
    unit = np.pad(slopes / (strength + 1e-3), ((0, 0), (0, 0), (margin, margin), (margin, margin)))
    weight = np.pad(strength / (strength + 8), ((0, 0), (margin, margin), (margin, margin)))
    _, height, width = boxes.shape
    rims = np.zeros((len(_RADII), *boxes.shape), np.float32)
    for angle in np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False).tolist():
        sine, cosine = float(np.sin(angle)), float(np.cos(angle))
        inwards = (-sine * unit[0] - cosine * unit[1]).clip(0)
        votes = weight * np.square(np.square(inwards))
        for rim, radius in zip(rims, _RADII, strict=True):
            y, x = margin + round(sine * radius / PIXEL), margin + round(cosine * radius / PIXEL)
            rim += votes[:, y : y + height, x : x + width] / _DIRECTIONS
    for rim, radius in zip(rims, _RADII, strict=True):
        side = (1, *[round(1.1 * radius / PIXEL) | 1] * 2)
        mean = ndimage.uniform_filter(boxes, side)
        spread = np.sqrt((ndimage.uniform_filter(boxes**2, side) - mean**2).clip(0))
        rim *= (mean > 5) / (1 + (spread / (25 + 0.1 * mean.clip(0))) ** 2)
        # Of two round tubes the wider is the aorta, and so is the one that holds contrast.
        rim *= min(radius / 10, 1) * (1 + 0.25 * ((mean - 70) / 80).clip(0, 1))
    return np.asarray(rims.max(axis=0))


def _best_path(scores: Array, gap: float, stiffness: float) -> Array:
    """The (row, column) in each slice with the highest sum of scores, less a cost for each move between slices."""
    reach = min(max(round(0.8 * gap / PIXEL), 2), 6)
    costs = (stiffness * 7.5 / gap * np.arange(-reach, reach + 1) ** 2).astype(np.float32)
    totals = [scores[0]]
    for plane in scores[1:]:
        best = ndimage.grey_dilation(totals[-1], structure=-costs[:, None], mode="constant", cval=-1e6)
        totals.append(plane + ndimage.grey_dilation(best, structure=-costs[None], mode="constant", cval=-1e6))
    path = [np.array(np.unravel_index(totals[-1].argmax(), totals[-1].shape))]
    for total in totals[-2::-1]:
        y, x = path[-1]
        near = np.pad(total, reach, constant_values=-1e6)[y : y + len(costs), x : x + len(costs)]
        move = np.unravel_index((near - costs[:, None] - costs).argmax(), near.shape)
        path.append(path[-1] + move - reach)
    return np.array(path[::-1])


def _along(values: Array, path: Array) -> Array:
    return np.asarray(values[np.arange(len(path)), path[:, 0], path[:, 1]])
