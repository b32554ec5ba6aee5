"""The public Python names, each in a process of its own, at two sizes."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

import hepaflow
from benchmarks.lesions import lesion
from benchmarks.timing import command, duration, header, peak, race, row
from hepaflow.orchestrator.demo.phantoms import write_series
from hepaflow.workers.imaging.geometry import Grid

VOXELS, ROWS = (30_000, 300_000), (500, 5000)


def extracting(folder, suffix):
    mask = folder / f"mask{suffix or '.nii.gz'}"
    return partial(hepaflow.extract, folder / f"image{suffix}", mask)


def learning(rows, method):
    generator = np.random.default_rng(rows)
    table = generator.normal(size=(rows, 40)) @ generator.normal(size=(40, 788))
    table += generator.normal(size=table.shape)
    labels = table[:, :10].sum(axis=1) + generator.normal(0, 15, rows) > 0
    model = hepaflow.LSRClassifier()
    if method == "fit":
        return partial(model.fit, table, labels)
    return partial(model.fit(table, labels).predict_proba, table)


def write_case(folder, voxels):
    folder.mkdir()
    image, mask = lesion(voxels, "rough")
    for suffix in ".nii.gz", ".nrrd":
        sitk.WriteImage(image, folder / f"image{suffix}")
        sitk.WriteImage(mask, folder / f"mask{suffix}")
    write_series(folder / "image", sitk.GetArrayFromImage(image).astype(np.int16), Grid.of(image), PatientID="P")


def report(title, sizes, calls):
    run = (command("python", "-m", "benchmarks.functions", *call)() for call in calls)
    seconds, peaks = zip(*(json.loads(each.stdout) for each in run), strict=True)
    growth = f"{seconds[1] / seconds[0]:.1f}×"
    row(title, sizes, *map(duration, seconds), growth, *(f"{each / 1e6:.0f} MB" for each in peaks))


def main():
    header("Function", "Sizes", "Small", "Large", "Growth", "Peak memory, small", "Large")
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(name, str(voxels)) for voxels in VOXELS]
        for folder, voxels in zip(folders, VOXELS, strict=True):
            write_case(folder, voxels)
        for title, suffix in ("NRRD", ".nrrd"), ("gzipped NIfTI", ".nii.gz"), ("DICOM", ""):
            sizes = "{:,} and {:,} voxels".format(*VOXELS)
            report(f"`extract`, from {title}", sizes, [("extract", folder, suffix) for folder in folders])
    for method in "fit", "predict_proba":
        report(f"`LSRClassifier.{method}`", "{:,} and {:,} rows".format(*ROWS), [(method, rows, "") for rows in ROWS])


if __name__ == "__main__":
    what, size, suffix = sys.argv[1:]
    call = extracting(Path(size), suffix) if what == "extract" else learning(int(size), what)
    print(json.dumps([race(call, seconds=2)[0], peak("self")]))
