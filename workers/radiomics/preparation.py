"""The steps before features, in pyradiomics' order: normalise, resample or crop, check the size, resegment."""

import numpy as np
import SimpleITK as sitk

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Volume
from hepaflow.workers.imaging.masks import Mask
from hepaflow.workers.radiomics.recipe import Method
from hepaflow.workers.radiomics.resampling import TAPS, cropped, resample


def prepare(volume: Volume, mask: Mask, method: Method, as_stored: bool) -> tuple[Volume, Mask]:
    if method.normalise_scale is not None:
        volume = _normalised(volume, method.normalise_scale, method.outlier_limit, as_stored)
    if method.spacing is not None:
        if not as_stored:
            check_size(mask, method, resampled=False)
        return resample(volume, mask, method.spacing, method.pad, TAPS[method.interpolator], as_stored)
    return cropped(volume, mask, method.pad) if method.pre_crop else (volume, mask)


def _normalised(volume: Volume, scale: float, limit: float | None, as_stored: bool) -> Volume:
    image = volume.image()
    scores = Volume.of(sitk.Normalize(image if as_stored else sitk.Cast(image, sitk.sitkFloat64)))
    bound = np.inf if limit is None else limit
    return Volume(volume.grid, lambda box: scores.read(box).clip(-bound, bound) * scale)


def check_size(mask: Mask, method: Method, resampled: bool = True) -> None:
    dimensions = sum(size > 1 for size in mask.inside.shape)
    if dimensions < method.least_dimensions:
        extent = ("one voxel", "one line of voxels", "one slice thick")[dimensions]
        raise InputError("lesion-too-small", f"The lesion is {extent}.", "Check its mask.")
    if resampled and (voxels := np.count_nonzero(mask.inside)) < method.least_voxels:
        raise InputError(
            "lesion-too-small", f"The lesion has {voxels} voxels, no more than minimumROISize.", "Check its mask."
        )


def resegment(volume: Volume, mask: Mask, method: Method) -> Mask:
    """Keep the lesion's voxels whose values lie in `resegmentRange`."""
    if not method.resegment_range:
        return mask
    voxels = volume.read(mask.box)
    values = voxels[mask.inside]
    if method.resegment_mode == "relative":
        bounds = [values.max() * bound for bound in method.resegment_range]
    elif method.resegment_mode == "sigma":
        bounds = [values.mean() + values.std() * bound for bound in method.resegment_range]
    else:
        bounds = list(method.resegment_range)
    low, high = bounds if len(bounds) == 2 else (bounds[0], np.inf)
    # Written so that NaN stays in, to be reported.
    kept = Mask.around(mask.inside & ~((voxels < low) | (voxels > high)), mask.corner)
    if kept is None:
        raise InputError("lesion-too-small", "No voxel of the lesion lies in resegmentRange.", "Check the range.")
    check_size(kept, method)
    return kept
