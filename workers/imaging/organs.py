"""How bright the aorta, the liver, its veins and the spleen are in one pass, and whether the kidneys excrete."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from hepaflow.workers.imaging.abdomen import PIXEL, Abdomen, AnatomyError, abdomen_of, depth_in
from hepaflow.workers.imaging.aorta import find_aorta, find_canal
from hepaflow.workers.imaging.geometry import Array, Volume
from hepaflow.workers.imaging.hounsfield import AIR

_LEAST_LIVER, _LEAST_SPLEEN = 60.0, 4.0
"""In millilitres, of the core that is left without the organ's outer centimetre or so."""
_LEAST_URINE = 0.15


@dataclass(frozen=True)
class Attenuation:
    """In HU. `veins` are the brightest wide vessels in and at the liver, which the portal vein is among."""

    aorta: float
    liver: float
    veins: float
    spleen: float | None
    excreting_kidneys: int


@dataclass(frozen=True)
class Places:
    """Where the organs were measured. All but `aorta`, which has one (slice, row, column) per row, are masks."""

    aorta: Array
    liver: Array
    veins: Array
    spleen: Array
    urine: Array


def measure(volume: Volume) -> Attenuation:
    """Raises `AnatomyError` if the pass does not show the aorta and the liver."""
    return measure_in(abdomen_of(volume))[0]


def measure_in(abdomen: Abdomen) -> tuple[Attenuation, Places]:
    canal = find_canal(abdomen)
    aorta = find_aorta(abdomen, canal)
    slices, rows, columns = np.ogrid[tuple(map(slice, abdomen.hu.shape))]
    back, left = ((axis - canal[:, n, None, None]) * PIXEL for n, axis in enumerate((rows, columns)))
    smooth = ndimage.uniform_filter(abdomen.hu, (1, 3, 3))
    solid = abdomen.body & (smooth > -25) & (smooth < 260) & (abdomen.hu > -60) & (abdomen.hu < 320)
    depth = np.array([depth_in(plane) for plane in solid])
    millilitres = PIXEL**2 * abdomen.gap / 1000

    core = _largest((depth > 14) & (left < -40) & ((back < 0) | (left < -70)))
    if core.sum() * millilitres < _LEAST_LIVER:
        raise AnatomyError("no liver was found")
    areas = core.sum(axis=(1, 2))
    if areas[-1] > 0.6 * areas.max() and np.count_nonzero(areas) * abdomen.gap < 110:
        raise AnatomyError("the pass shows only a part of the liver")
    # On a slow scanner the contrast changes within a pass, so the aorta counts only beside the liver.
    beside = aorta.clear & (areas > 0.15 * areas.max())
    if beside.sum() < 3:
        raise AnatomyError("no aorta was found beside the liver")
    blood, liver = float(np.median(aorta.hu[beside])), float(np.median(smooth[core]))

    at_spleen = _largest((depth > 10) & (left > 70) & (back > -60) & (areas > 0)[:, None, None])
    at_spleen &= at_spleen.sum() * millilitres >= _LEAST_SPLEEN
    spleen = float(np.median(smooth[at_spleen])) if at_spleen.any() else None

    in_front = rows < aorta.centres[:, 0, None, None] - 8 / PIXEL
    hilum = in_front & (back > -125) & (left > -85) & (left < -10) & (areas > 0.3 * areas.max())[:, None, None]
    veins, at_veins = _veins(abdomen.hu, hilum, blood)

    flanks = (np.abs(left) > 30) & (np.abs(left) < 105) & (back > -70) & (back < 20) & (slices > areas.argmax())
    urine = _urine(abdomen.hu, flanks, blood, max(liver, spleen or 0))
    excreting = sum(bool((urine & side).sum() * millilitres >= _LEAST_URINE) for side in (left < 0, left > 0))
    return (
        Attenuation(blood, liver, veins, spleen, excreting),
        Places(np.c_[beside.nonzero()[0], aorta.centres[beside]], core, at_veins, at_spleen, urine),
    )


def _largest(mask: Array) -> Array:
    labels, count = ndimage.label(mask)
    return np.asarray(labels == np.bincount(labels.ravel())[1:].argmax() + 1) if count else mask


def _veins(hu: Array, hilum: Array, aorta: float) -> tuple[float, Array]:
    """The upper quartile of each slice's brightest even patch. Arteries are too thin, and lipiodol is uneven."""
    low, high = (pick(hu, (1, 3, 3)) for pick in (ndimage.minimum_filter, ndimage.maximum_filter))
    # Nothing in a vein is much brighter than the aorta, and only bowel has gas.
    foreign = ndimage.maximum_filter((low > aorta + 60) | (hu > aorta + 130) | (hu < -300), (1, 9, 9))
    patches = np.where(hilum & ~foreign & (high - low < 30 + 0.25 * low), low, AIR)
    peaks = patches.max(axis=(1, 2), keepdims=True)
    if not (peaks > AIR).any():
        raise AnatomyError("no veins were found at the liver")
    level = float(np.percentile(peaks[peaks > AIR], 75))
    return level, (patches == peaks) & (peaks >= level)


def _urine(hu: Array, flanks: Array, aorta: float, organs: float) -> Array:
    """Spots that are far brighter than blood, with kidney on most sides. Ribs and bowel lack that.

    An excreting kidney is as bright as the aorta, and brighter than the other `organs`.
    """
    bright = hu > max(aorta + 90, 1.8 * aorta)
    kidney = (hu > max(0.95 * aorta, organs + 10, 70)) & (hu < 1.5 * aorta + 40)
    kidney = ndimage.maximum_filter(ndimage.minimum_filter(kidney, (1, 2, 2)), (1, 2, 2), origin=(0, -1, -1))
    z, y, x = (bright & flanks).nonzero()
    angles, steps = np.linspace(0, 2 * np.pi, 12, endpoint=False)[:, None], np.arange(2, round(26 / PIXEL))
    ray_y = (y[:, None, None] + np.rint(np.sin(angles) * steps).astype(int)).clip(0, hu.shape[1] - 1)
    ray_x = (x[:, None, None] + np.rint(np.cos(angles) * steps).astype(int)).clip(0, hu.shape[2] - 1)
    rays = z[:, None, None], ray_y, ray_x
    enclosed = (kidney[rays].sum(axis=2) >= 4).mean(axis=1) >= 0.55
    enclosed &= (bright[rays].mean(axis=(1, 2)) < 0.2) & (hu[rays].min(axis=(1, 2)) > -250)
    urine = np.zeros(hu.shape, bool)
    urine[z[enclosed], y[enclosed], x[enclosed]] = True
    return urine
