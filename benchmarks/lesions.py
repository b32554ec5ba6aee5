"""Synthetic lesions of any size and of awkward shapes, in CT-like noise."""

import numpy as np
import SimpleITK as sitk
from scipy.ndimage import gaussian_filter


def lesion(voxels, shape="ellipsoid", metal=False, seed=0):
    generator = np.random.default_rng(seed)
    fill = {"ellipsoid": 0.5, "rough": 0.3, "hollow": 0.15, "islands": 0.02}[shape]
    size = tuple(round((voxels / fill) ** (1 / 3) * stretch) + 10 for stretch in (0.8, 1.0, 1.25))

    def field(sigma):
        values = gaussian_filter(generator.standard_normal(size, np.float32), sigma)
        return values / values.std()

    axes = np.ogrid[tuple(slice(0, n) for n in size)]
    radius = np.sqrt(sum(((axis - n / 2 + 0.37) / (n / 2 - 5)) ** 2 for axis, n in zip(axes, size, strict=True)))
    cost = {
        "ellipsoid": lambda: radius,
        "rough": lambda: radius + 0.15 * field(1),
        "hollow": lambda: np.abs(radius - 0.9),
        "islands": lambda: field(3) + 100 * (radius > 1),
    }[shape]()
    image = 80 + 20 * field(0.6) + 20 * field(4)
    if metal:
        image += 4000 * np.clip(field(1.5) - 1, 0, None) + 150 * field(0.5)
    mask = cost <= np.partition(cost.ravel(), voxels - 1)[voxels - 1]
    images = sitk.GetImageFromArray(image.astype(np.int16)), sitk.GetImageFromArray(mask.astype(np.uint8))
    for each in images:
        each.SetSpacing((0.8, 0.8, 1.5))
    return images


def cropped(image, mask, margin):
    inside = np.argwhere(sitk.GetArrayViewFromImage(mask))[:, ::-1]
    box = tuple(
        slice(max(int(a) - margin, 0), int(b) + 1 + margin) for a, b in zip(inside.min(0), inside.max(0), strict=True)
    )
    return image[box], mask[box]
