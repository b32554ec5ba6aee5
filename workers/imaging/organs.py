"""How bright the aorta, the liver, its veins and the spleen are in one pass, and whether the kidneys excrete."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from hepaflow.workers.imaging.abdomen import FAT, FLUID, PIXEL, Abdomen, AnatomyError, abdomen_of, depth_in
from hepaflow.workers.imaging.aorta import Aorta, find_aorta, find_canal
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


class _Anatomy:
    """The slices, with each pixel's distance in millimetres behind the spinal canal and to the left of it."""

    def __init__(self, abdomen: Abdomen, canal: Array) -> None:
        self.abdomen = abdomen
        self.smooth = ndimage.uniform_filter(abdomen.hu, (1, 3, 3))
        slices, self.rows, columns = np.ogrid[tuple(map(slice, abdomen.hu.shape))]
        self.down = slices * abdomen.gap
        self.back = (self.rows - canal[:, 0, None, None]) * PIXEL
        self.left = (columns - canal[:, 1, None, None]) * PIXEL
        self.depth = self.depth_in_tissue(FLUID)

    def depth_in_tissue(self, darkest: float) -> Array:
        hu, smooth = self.abdomen.hu, self.smooth
        solid = self.abdomen.body & (smooth > darkest) & (smooth < 260) & (hu > -60) & (hu < 320)
        return np.array([depth_in(plane) for plane in solid])

    def millilitres(self, mask: Array) -> float:
        return float(mask.sum() * PIXEL**2 * self.abdomen.gap / 1000)

    def median(self, mask: Array) -> float:
        return float(np.median(self.smooth[mask]))


def measure(volume: Volume) -> Attenuation:
    """Raises `AnatomyError` if the pass does not show the aorta and the liver."""
    abdomen = abdomen_of(volume)
    canal = find_canal(abdomen)
    aorta = find_aorta(abdomen, canal)
    anatomy = _Anatomy(abdomen, canal)
    back, left = anatomy.back, anatomy.left

    core = _liver_core(anatomy)
    areas = core.sum(axis=(1, 2), keepdims=True)
    widths, below_widest = areas / areas.max(), anatomy.down - areas.argmax() * abdomen.gap
    if widths[-1] > 0.6 and np.count_nonzero(areas) * abdomen.gap < 110:
        raise AnatomyError("the pass shows only a part of the liver")
    blood, liver = _aorta_beside(aorta, widths.ravel() > 0.15), anatomy.median(core)

    above_kidney = (widths > 0) & (below_widest <= 30)
    at_spleen = _largest((anatomy.depth > 10) & (left > 70) & (back > -60) & above_kidney)
    spleen = anatomy.median(at_spleen) if anatomy.millilitres(at_spleen) >= _LEAST_SPLEEN else None

    below_heart = (widths > 0.3) & (below_widest >= -30)
    before_aorta = anatomy.rows < aorta.centres[:, 0, None, None] - 8 / PIXEL
    veins = _veins(abdomen.hu, below_heart & before_aorta & (back > -125) & (left > -85) & (left < -10), blood)

    flanks = (below_widest > 0) & (np.abs(left) > 30) & (np.abs(left) < 95) & (back > -58) & (back < 20)
    urine = _urine(abdomen.hu, flanks, blood, max(liver, spleen or 0))
    excreting = sum(anatomy.millilitres(urine & side) >= _LEAST_URINE for side in (left < 0, left > 0))
    return Attenuation(blood, liver, veins, spleen, excreting)


def _liver_core(anatomy: _Anatomy) -> Array:
    """The inside of the largest solid organ to the right of the spine."""
    clear_of_muscle = (anatomy.back < 0) | (np.abs(anatomy.left) > 70)
    right, left = (clear_of_muscle & side for side in (anatomy.left < -40, anatomy.left > 40))
    core = _largest(right & (anatomy.depth > 14))
    if anatomy.millilitres(core) < 2 * _LEAST_LIVER:  # A fatty liver may be as dark as fluid.
        core = _largest(right & (anatomy.depth_in_tissue(FAT) > 14))
    if anatomy.millilitres(core) < _LEAST_LIVER:
        raise AnatomyError("no liver was found")
    if _largest(left & (anatomy.depth > 14)).sum() > 2 * core.sum():
        raise AnatomyError("the largest organ is on the left, where the liver should not be")
    return core


def _aorta_beside(aorta: Aorta, has_liver: Array) -> float:
    """Its HU at the liver. On a slow scanner the contrast changes on the way to other slices."""
    beside = aorta.clear & has_liver
    if beside.sum() < max(3, 0.4 * has_liver.sum()):
        raise AnatomyError("no aorta was found beside the liver")
    level = float(np.median(aorta.hu[beside]))
    if np.percentile(np.abs(aorta.hu[beside] - level), 75) > 12 + 0.22 * level:
        raise AnatomyError("the aorta is not equally bright in all slices")
    return level


def _largest(mask: Array) -> Array:
    labels, count = ndimage.label(mask)
    return np.asarray(labels == np.bincount(labels.ravel())[1:].argmax() + 1) if count else mask


def _veins(hu: Array, hilum: Array, aorta: float) -> float:
    """The upper quartile of each slice's brightest even patch. Arteries are too thin, and lipiodol is uneven."""
    low, high = (pick(hu, (1, 3, 3)) for pick in (ndimage.minimum_filter, ndimage.maximum_filter))
    # Nothing in a vein is much brighter than the aorta, and only bowel has gas.
    foreign = ndimage.maximum_filter((low > aorta + 60) | (hu > aorta + 130) | (hu < -300), (1, 9, 9))
    patches = np.where(hilum & ~foreign & (high - low < 30 + 0.25 * low), low, AIR)
    peaks = patches.max(axis=(1, 2))
    if not (peaks > AIR).any():
        raise AnatomyError("no veins were found at the liver")
    return float(np.percentile(peaks[peaks > AIR], 75))


def _urine(hu: Array, flanks: Array, aorta: float, organs: float) -> Array:
    """Spots that are far brighter than blood, with kidney on most sides. Ribs and bowel lack that.

    An excreting kidney is as bright as the aorta, and brighter than the other `organs`.
    """
    bright = hu > max(aorta + 90, 1.8 * aorta)
    kidney = (hu > max(0.95 * aorta, organs + 10, 70)) & (hu < 1.5 * aorta + 40)
    kidney &= ~ndimage.maximum_filter(bright, (1, 3, 3))  # The blurred rim of a spot passes through every value.
    kidney = ndimage.maximum_filter(ndimage.minimum_filter(kidney, (1, 2, 2)), (1, 2, 2), origin=(0, -1, -1))
    near_kidney = ndimage.uniform_filter(kidney.astype(np.float32), (1, 25, 25)) > 0.1
    z, y, x = (bright & flanks & near_kidney).nonzero()
    angles, steps = np.linspace(0, 2 * np.pi, 12, endpoint=False)[:, None], np.arange(2, round(26 / PIXEL))
    ray_y = (y[:, None, None] + np.rint(np.sin(angles) * steps).astype(int)).clip(0, hu.shape[1] - 1)
    ray_x = (x[:, None, None] + np.rint(np.cos(angles) * steps).astype(int)).clip(0, hu.shape[2] - 1)
    rays = z[:, None, None], ray_y, ray_x
    enclosed = (kidney[rays].sum(axis=2) >= 4).mean(axis=1) >= 0.55
    enclosed &= (bright[rays].mean(axis=(1, 2)) < 0.2) & (hu[rays].min(axis=(1, 2)) > -250)
    urine = np.zeros(hu.shape, bool)
    urine[z[enclosed], y[enclosed], x[enclosed]] = True
    return urine
