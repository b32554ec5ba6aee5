"""The native engine: from a volume and a mask to the features that a method names."""

import math
from collections.abc import Iterator

import numpy as np
import SimpleITK as sitk

from hepaflow.workers.compiled import compiled_by
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Array, Grid, Volume
from hepaflow.workers.imaging.hounsfield import not_finite
from hepaflow.workers.imaging.masks import Mask
from hepaflow.workers.radiomics import wavelet
from hepaflow.workers.radiomics.binning import bin_edges, discretise, value_range
from hepaflow.workers.radiomics.firstorder import first_order
from hepaflow.workers.radiomics.lines import line_features, mcc
from hepaflow.workers.radiomics.names import Layout
from hepaflow.workers.radiomics.ngtdm import ngtdm_features
from hepaflow.workers.radiomics.preparation import check_size, prepare, resegment
from hepaflow.workers.radiomics.recipe import Method, View, load_recipe
from hepaflow.workers.radiomics.region import Region
from hepaflow.workers.radiomics.shape import shape_features
from hepaflow.workers.radiomics.zones import zone_features

Band = tuple[Array, bool]
"""An image's values at the lesion's voxels as doubles, and whether pyradiomics holds them in single precision."""


def compute(volume: Volume, mask: Mask, method: Method, as_stored: bool) -> Array:
    """The values of `method.layout.names`. With `as_stored`, the pixel type matters as it does in pyradiomics."""
    layout = method.layout
    volume, outline = prepare(volume, mask, method, as_stored)
    check_size(outline, method)
    mask = resegment(volume, outline, method)
    parts = []
    if layout.shape:
        parts.append(shape_features((mask if method.resegment_shape else outline).inside, volume.grid.spacing))
    if layout.families:
        region = Region(mask.inside)
        voxel_volume = math.prod(volume.grid.spacing)
        for view, band in _bands(volume, mask, method, as_stored):
            parts += _measure(region, band, view, layout, voxel_volume)
    values = np.concatenate(parts).take(layout.picks)
    if not np.isfinite(values).all():
        raise InputError(
            "lesion-too-small",
            f"{layout.names[np.isfinite(values).argmin()]} is undefined: too few of the lesion's voxels lie together.",
            "Check its mask.",
        )
    return values


def _bands(volume: Volume, mask: Mask, method: Method, as_stored: bool) -> Iterator[tuple[View, Band]]:
    # One read serves the original and the wavelet bands, so that nothing is decoded or resampled twice.
    taps = max((wavelet.filters(view.wavelet).shape[1] for view in method.views if view.kind == "Wavelet"), default=0)
    block = wavelet.surroundings(volume, mask.box, taps) if taps else volume.read(mask.box)
    single = as_stored and block.dtype == np.float32
    for view in method.views:
        if view.kind == "Original":
            margin = max(taps // 2 - 1, 0)
            core = block[tuple(slice(margin, margin + size) for size in mask.inside.shape)]
            yield view, (core[mask.inside].astype(np.float64, copy=False), single)
        elif view.kind == "Wavelet":
            smooth, *details = wavelet.bands(block, mask, volume.grid.shape, view.wavelet, single)
            yield from ((view, (values, single)) for values in (*details, smooth))
        else:
            image = volume.image() if as_stored else sitk.Cast(volume.image(), sitk.sitkFloat64)
            yield from ((view, _laplacian(image, volume.grid, mask, sigma)) for sigma in view.sigmas)


def _laplacian(image: sitk.Image, grid: Grid, mask: Mask, sigma: float) -> Band:
    """ITK's filter is recursive, so no margin is exact: it runs on all that resampling or `preCrop` has left."""
    if any(size < max(4, math.ceil(sigma / step) + 1) for size, step in zip(grid.shape, grid.spacing, strict=True)):
        raise InputError(
            "image-too-small",
            f"The image around the lesion is too small for a LoG filter of sigma {sigma} mm.",
            "Raise padDistance, or leave that sigma out.",
        )
    filtered = Volume.of(sitk.LaplacianRecursiveGaussian(image, sigma, normalizeAcrossScale=True)).read(mask.box)
    return filtered[mask.inside].astype(np.float64), filtered.dtype == np.float32


def _measure(region: Region, band: Band, view: View, layout: Layout, voxel_volume: float) -> list[Array]:
    values, single = band
    low, high = value_range(values)
    if not math.isfinite(high - low):
        raise not_finite()
    edges = bin_edges(low, high, view.bin_width, view.bin_count, single)
    counts = discretise(values, edges, region.places, region.levels[region.lead :])
    found: dict[str, Array] = {}
    for family in layout.families:
        if family in found:
            continue
        if family == "firstorder":
            found[family] = first_order(values, low, high, counts, view.shift, voxel_volume)
        elif family in ("glcm", "glrlm"):
            glcm, found["glrlm"] = line_features(region, counts)
            found["glcm"] = np.concatenate((glcm, [mcc(region, counts) if layout.mcc else np.nan]))
        elif family in ("glszm", "gldm"):
            found["glszm"], found["gldm"] = zone_features(region, counts)
        elif family == "ngtdm":
            found[family] = ngtdm_features(region, counts)
    return [found[family] for family in layout.families]


def _exercise() -> None:
    settings = {"resampledPixelSpacing": [1, 1, 1]}
    method = load_recipe({"imageType": {"Wavelet": {}}, "setting": settings}).method
    assert method
    mask = Mask((2, 2, 2), np.ones((3, 3, 3), bool))
    for dtype in np.int16, np.float32:
        voxels = np.arange(512, dtype=dtype).reshape(8, 8, 8)
        compute(Volume(Grid(voxels.shape, (2.0, 2.0, 2.0)), voxels.__getitem__), mask, method, as_stored=True)


ensure_compiled = compiled_by("radiomics", _exercise)


def preload() -> None:
    """Bring every kernel into memory now, rather than on first use."""
    ensure_compiled()
    _exercise()
