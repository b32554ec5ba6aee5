"""The 788 features on the image's own grid, beside pictologics' low-level functions on a crop."""

from functools import partial
from itertools import product

import numpy as np
import SimpleITK as sitk
from pictologics import Image
from pictologics.features import (
    calculate_all_texture_features,
    calculate_intensity_features,
    calculate_intensity_histogram_features,
    calculate_morphology_features,
)
from pictologics.filters import wavelet_transform
from pictologics.preprocessing import discretise_image

import hepaflow
from benchmarks.lesions import cropped, lesion
from benchmarks.timing import duration, header, race, row, verdict
from tests.public import REFERENCE, case


def pictologics(voxels, mask, spacing):
    inside = mask > 0
    features = [calculate_morphology_features(Image(mask, spacing, (0.0, 0.0, 0.0)))]
    for band in None, *map("".join, product("LH", repeat=3)):
        image = wavelet_transform(voxels, "coif1", 1, band, "periodic") if band else voxels
        values = image[inside]
        levels = discretise_image(image, "FBS", mask, bin_width=25, min_val=values.min() // 25 * 25)
        used = levels[inside]
        features += [calculate_intensity_features(values), calculate_intensity_histogram_features(used)]
        features.append(
            calculate_all_texture_features(levels, mask, int(used.max()), families=("glcm", "glrlm", "glszm", "ngldm"))
        )
    return features


def cases():
    for voxels in 150, 2_000, 50_000, 500_000:
        yield "ellipsoid", lesion(voxels)
    for shape in "rough", "hollow", "islands":
        yield shape, lesion(50_000, shape)
    for voxels in 2_000, 50_000:
        yield "metal", lesion(voxels, metal=True)
    for name in "pyradiomics/breast1", "lidc-nodules/LIDC-IDRI-0190_R_2", "ircadb-17/livertumor1", "ircadb-17/liver":
        yield name, case(name)


def main():
    header("Lesion", "Voxels", "hepaflow", "pictologics", "Ratio")
    for name, pair in cases():
        image, mask = cropped(*pair, margin=3)
        voxels, inside = sitk.GetArrayFromImage(image).astype(float), sitk.GetArrayFromImage(mask).astype(np.uint8)
        ours, theirs = race(
            partial(hepaflow.extract, image, mask, REFERENCE / "plain.yaml"),
            partial(pictologics, voxels, inside, image.GetSpacing()[::-1]),
        )
        row(name, f"{np.count_nonzero(inside):,}", duration(ours), duration(theirs), verdict(theirs / ours, 2))
