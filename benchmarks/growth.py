"""Time and peak memory as lesions grow."""

import tempfile
from functools import partial
from pathlib import Path

import SimpleITK as sitk

import hepaflow
from benchmarks.lesions import lesion
from benchmarks.timing import PRINT_PEAK, command, duration, header, race, row
from tests.public import REFERENCE

PEAK = f"import sys, hepaflow; hepaflow.extract(*sys.argv[1:]); {PRINT_PEAK}"


def main():
    header("Lesion", "Voxels", "Time", "Per voxel", "Peak memory of the process")
    sizes = [("ellipsoid", voxels) for voxels in (50_000, 500_000, 1_500_000, 5_000_000)]
    for shape, voxels in *sizes, ("rough", 500_000), ("hollow", 500_000), ("islands", 500_000):
        images = lesion(voxels, shape)
        (seconds,) = race(partial(hepaflow.extract, *images, REFERENCE / "plain.yaml"))
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, f"{part}.mha") for part in ("image", "mask")]
            for image, file in zip(images, files, strict=True):
                sitk.WriteImage(image, file)
            peak = int(command("python", "-c", PEAK, *files, REFERENCE / "plain.yaml")().stdout)
        row(shape, f"{voxels:,}", duration(seconds), f"{seconds / voxels * 1e9:.0f} ns", f"{peak / 1e6:.0f} MB")
