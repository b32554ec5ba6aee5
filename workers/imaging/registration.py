"""How far a lesion's surroundings moved between two phases.

Contrast changes every intensity, and turns an HCC from brighter than the liver to darker. So the directions of edges
are compared, without their signs. Every shift within reach is scored at once, by Fourier transforms, which leaves no
optimiser to stop at the nearest wrong peak.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import SimpleITK as sitk
from scipy import fft, ndimage

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Grid, Volume
from hepaflow.workers.imaging.masks import Outline
from hepaflow.workers.imaging.segments import Region

REACH = 30.0
"""The longest shift along any axis, in millimetres."""
LEAST_FIT = 0.15
LEAST_LEAD = 0.05
"""By how much the best shift's fit must exceed that of every shift over 2.5 samples away."""

_NEAR, _FAR = 8.0, 18.0
"""How quickly, in millimetres, the surroundings fade."""
_STEP = 2.5
_MOST_SAMPLES = 36
_SOFT_TISSUE = -100, 200
_FAT, _BONE = -20, 185
_LIKE_THE_ORGAN = 20


@dataclass(frozen=True)
class Registration:
    """`shift` is (x, y, z) millimetres. `fit` is a correlation: 1 for equal images, and near 0 for unrelated ones."""

    shift: Array
    fit: float


def carry(region: Region, drawn_on: Volume, other: Volume) -> tuple[Outline, Registration]:
    """The lesion where it lies in the other volume."""
    outline = Outline(drawn_on.grid, region.on(drawn_on.grid))
    try:
        registration = register(drawn_on, other, outline.corners())
    except InputError:
        _check_coverage(outline, other.grid)  # A scan that stops short of the lesion is the better reason.
        raise
    moved = outline.moved(registration.shift)
    _check_coverage(moved, other.grid)
    return moved, registration


def _check_coverage(outline: Outline, grid: Grid) -> None:
    try:
        outline.check_within(grid)
    except InputError as error:
        raise InputError("lesion-not-covered", error.reason, "Nothing, if that phase did not cover it.") from None


def register(drawn_on: Volume, other: Volume, corners: Array) -> Registration:
    """The shift that takes the lesion within `corners` from one volume to the other. Raises if none is clearly best."""
    try:
        return _register(drawn_on, other, corners, _NEAR)
    except InputError:
        # Deep in the liver, a lesion that does not show in this phase has little around it to go by.
        return _register(drawn_on, other, corners, _FAR)


def _register(drawn_on: Volume, other: Volume, corners: Array, fade: float) -> Registration:
    low, high = corners.min(axis=0) - 2.5 * fade, corners.max(axis=0) + 2.5 * fade
    step = max(_STEP, float((high - low).prod() ** (1 / 3)) / _MOST_SAMPLES)
    shape, reach = np.ceil((high - low) / step).astype(int), int(np.ceil(REACH / step))
    first = (low + high - (shape - 1) * step) / 2
    near, wide = (
        Grid(tuple((shape[::-1] + 2 * more).tolist()), (step,) * 3, tuple((first - more * step).tolist()))
        for more in (0, reach)
    )
    ours = _sampled(drawn_on, near)
    scores = _scores(ours, _weights(ours, step, np.ptp(corners, axis=0)[::-1] / 2, fade), _sampled(other, wide))

    peak, fit = np.array(np.unravel_index(scores.argmax(), scores.shape)), float(scores.max())
    elsewhere = np.linalg.norm(np.indices(scores.shape).T - peak, axis=-1).T > 2.5
    if fit < LEAST_FIT:
        fault = f"the best fit is {fit:.2f}, and {LEAST_FIT} is needed"
    elif peak.min() == 0 or peak.max() == 2 * reach:
        fault = f"no shift within {REACH:.0f} mm fits"
    elif fit - (rival := scores[elsewhere].max()) < LEAST_LEAD:
        fault = f"two shifts fit about as well ({fit:.2f} and {rival:.2f})"
    else:
        return Registration((_summit(scores, peak) - reach)[::-1] * step, fit)
    raise InputError("registration-poor", f"The mask cannot be carried to this phase: {fault}.", "Outline it here too.")


def _weights(samples: Array, step: float, radii: Array, fade: float) -> Array:
    """Whole on the lesion, and fading beyond it through tissue that is as dense as what surrounds the lesion.

    The body wall does not move with the liver, and its strong edges would otherwise win.
    """
    axes = np.ix_(*((np.arange(size) - (size - 1) / 2) * step for size in samples.shape))
    in_radii = np.sqrt(sum((axis / max(radius, 1)) ** 2 for axis, radius in zip(axes, radii, strict=True)))
    beyond = np.sqrt(sum(axis**2 for axis in axes)) * (1 - 1 / np.maximum(in_radii, 1))
    fading = np.exp(-((np.maximum(beyond - 3, 0) / fade) ** 2) / 2)
    ring = samples[(beyond > 0) & (beyond < 10) & (samples > _FAT) & (samples < _BONE)]
    alike = np.abs(samples - (np.median(ring) if ring.size else np.nan)) < _LIKE_THE_ORGAN
    organ = ndimage.binary_dilation(ndimage.binary_opening(alike, border_value=1)) | (beyond == 0)
    return np.asarray(fading * np.where(organ, 1, 0.03), np.float32)


def _scores(ours: Array, weights: Array, theirs: Array) -> Array:
    """The weighted correlation of edges, for each place that `ours` can take within `theirs`."""
    size = [fft.next_fast_len(length, real=True) for length in theirs.shape]
    places = tuple(slice(0, wide - near + 1) for wide, near in zip(theirs.shape, ours.shape, strict=True))

    def correlation(first: Array, second: Array) -> Array:
        spectrum = (fft.rfftn(first, size).conj() * fft.rfftn(second, size)).sum(axis=0)
        return np.asarray(fft.irfftn(spectrum, size)[places])

    (our_edges, _), (their_edges, cover) = _edges(ours), _edges(theirs)
    weighted = our_edges * weights
    energies = (
        correlation((weighted * our_edges).sum(axis=0)[None], cover[None]),
        correlation(weights[None], (their_edges**2).sum(axis=0)[None]),
    )
    # The floors keep a shift that leaves little in common from winning by chance.
    first, second = (np.maximum(energy, 0.3 * energy.max() + 1e-3) for energy in energies)
    return np.asarray(correlation(weighted, their_edges) / np.sqrt(first * second))


def _summit(scores: Array, peak: Array) -> Array:
    """The top of the quadratic through the peak and its neighbours."""

    def at(move: Array) -> float:
        return float(scores[tuple(peak + move)])

    axes = np.eye(3, dtype=int)
    bends = np.array(
        [[(at(a + b) + at(-a - b) - at(a - b) - at(b - a)) / 4 if a @ b == 0 else 0 for a in axes] for b in axes]
    )
    bends += np.diag([at(a) + at(-a) - 2 * at(0 * a) for a in axes])
    return np.asarray(peak - (np.linalg.pinv(bends) @ [(at(a) - at(-a)) / 2 for a in axes]).clip(-1, 1))


def _edges(samples: Array) -> tuple[Array, Array]:
    """Each sample's edge direction n as the five free parts of n nᵀ − |n|² I/3, and where there are samples."""
    slopes = np.array(np.gradient(samples))
    cover = np.isfinite(slopes).all(axis=0)
    slopes[:, ~cover] = 0
    squares = slopes**2
    strength = squares.sum(axis=0)
    textured = strength[::2, ::2, ::2][strength[::2, ::2, ::2] > 0]
    noise = max(float(np.median(textured)) if textured.size else 0, 1)
    parts = [2**0.5 * a * b for a, b in combinations(slopes, 2)]
    parts += [(squares[0] - squares[1]) * 0.5**0.5, (strength - 3 * squares[2]) * 6**-0.5]
    return np.array(parts) / (strength + 2 * noise), cover.astype(np.float32)


def _sampled(volume: Volume, grid: Grid) -> Array:
    """Smoothed soft-tissue values on `grid`, and NaN beyond the volume."""
    box = volume.grid.box_around(grid.corners(margin=1))
    if any(part.stop - part.start < 2 for part in box):
        return np.full(grid.shape, np.nan, np.float32)
    image = volume.grid.crop(box).image(volume.read(box).clip(*_SOFT_TISSUE).astype(np.float32))
    sizes = zip(image.GetSpacing(), image.GetSize(), strict=True)
    image = sitk.BinShrink(image, [min(max(int(0.7 * grid.spacing[0] / step), 1), size) for step, size in sizes])
    image = sitk.DiscreteGaussian(image, (0.6 * grid.spacing[0]) ** 2, maximumError=0.05)  # type: ignore[arg-type]
    return grid.resampled(image, sitk.sitkLinear, np.nan)
