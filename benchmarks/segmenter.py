"""The built-in segmenter: `python -m benchmarks.segmenter [speed] [accuracy] [changes] [--ours-only]`.

`speed` installs the makers' program under .cache/ with micromamba, and waits about ten minutes for it.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks.timing import header, peak, row, verdict
from hepaflow.workers.imaging.pairing import millilitres
from hepaflow.workers.vision.segmentation import segment_study
from hepaflow.workers.vision.unet_weights import REQUIREMENT, segmenter_file
from tests import scans
from tests.public import ROOT
from tests.raw_passes import STUDIES

MAKERS = ROOT / ".cache" / "pyliverlesionseg"
CHANGES = {
    "None": lambda volume: volume,
    "Stored prone and feet first": lambda volume: scans.stored_as(volume, "RAI"),
    "Stored as sagittal slices": lambda volume: scans.stored_as(volume, "PIL"),
    "Patient rolled by 15°": lambda volume: scans.turned(volume, 15),
    "Noise of 25 HU added": lambda volume: scans.noisy(volume, 25),
    "Noise of 50 HU added": lambda volume: scans.noisy(volume, 50),
    "20 HU brighter": lambda volume: scans.changed(volume, lambda hu: hu + 20),
    "20 HU darker": lambda volume: scans.changed(volume, lambda hu: hu - 20),
    "Slices of 0.7 mm": lambda volume: scans.respaced(volume, (0.7, 0.6, 0.6)),
    "Slices of 5 mm": lambda volume: scans.respaced(volume, (5.0, 0.98, 0.98)),
    "Slices of 10 mm, pixels of 1.5 mm": lambda volume: scans.respaced(volume, (10.0, 1.5, 1.5)),
}


def makers_program():
    program = MAKERS / "bin" / "pyliverlesionseg_predict"
    if not program.exists():
        channel = "--override-channels", "--channel", "conda-forge"
        subprocess.run(["micromamba", "create", "-qy", "--prefix", MAKERS, *channel, "python=3.6", "pip"], check=True)
        subprocess.run([MAKERS / "bin" / "pip", "install", "-q", "--prefer-binary", REQUIREMENT], check=True)
    return program


def measured(*command):
    """A whole process's seconds, its seconds of processor time, and its peak gigabytes."""
    env = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    before, began, most = os.times(), time.perf_counter(), 0
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(OSError, IndexError):  # It may have just ended.
                most = max(most, peak(process.pid))
            time.sleep(0.02)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read().decode(errors="replace")[-2000:])
    after = os.times()
    used = after.children_user + after.children_system - before.children_user - before.children_system
    return time.perf_counter() - began, used, most / 1e9


def dices(labels, truth):
    return f"{scans.dice(labels > 0, truth > 0):.3f}", f"{scans.dice(labels == 2, truth == 2):.2f}"


def speed(ours_only=False):
    def read(file):
        return sitk.GetArrayFromImage(sitk.ReadImage(file))

    def report(scan, program, figures, *more):
        row(scan, program, f"{figures[0]:.1f} s", f"{figures[1]:.1f} s", f"{figures[2]:.1f} GB", *more)

    segmenter_file(None)
    program, truth = None if ours_only else makers_program(), scans.experts_labels()
    header("Scan", "Program", "Time", "Processor time", "Peak memory", "Liver Dice", "Lesion Dice", "Ours is faster by")
    with tempfile.TemporaryDirectory() as folder:
        image, mask = Path(folder, "scan.nii.gz"), Path(folder, "mask.nii.gz")
        segment = Path(sys.executable).with_name("hepaflow"), "segment", image, "--out", mask
        sitk.WriteImage(sitk.Cast(scans.passes_of("ircadb-17")[0].image(), sitk.sitkInt16), image)
        ours = sorted(measured(*segment) for _ in range(3))[1]
        report("ircadb-17", "hepaflow (median of 3)", ours, *dices(read(mask), truth), "")
        if program:
            theirs = measured(program, image, "--seg_liver", "--seg_lesion", "--input_nifti", "--Modality", "CT")
            # It writes its masks with other axes than the image's.
            liver, lesions = (
                sitk.GetArrayFromImage(sitk.DICOMOrient(sitk.ReadImage(f"{image}_cnn_pred_{name}.nii.gz"), "LPS"))
                for name in ("liver", "liver_lesions")
            )
            labels = np.where(lesions > 0, 2, liver > 0)
            report("ircadb-17", "pyliverlesionseg", theirs, *dices(labels, truth), verdict(theirs[0] / ours[0], 30))
        sitk.WriteImage(scans.chest_to_pelvis().image(), image, compressionLevel=1)
        report("Chest to pelvis, 1,000 slices", "hepaflow", measured(*segment), "", "", "")


def accuracy():
    weights = segmenter_file(None)
    header("Study", "Liver", "Liver Dice against the makers' mask", "Lesions, in mL (A: outlined in the arterial pass)")
    for study in STUDIES:
        volumes, theirs = scans.passes_of(study), scans.makers_labels(study)
        findings = segment_study(volumes, weights)
        liver = findings.liver.mask.filled(volumes[0].grid.shape) > 0
        agreement = "" if theirs is None else f"{scans.dice(liver, theirs > 0):.3f}"
        lesions = [f"{millilitres(lesion):.1f}{' A' * index}" for index, lesion in findings.lesions]
        row(study, f"{millilitres(findings.liver):,.0f} mL", agreement, ", ".join(lesions) or "None")


def changes():
    weights, (volume,), truth = segmenter_file(None), scans.passes_of("ircadb-17"), scans.experts_labels()
    header("Change to ircadb-17", "Liver Dice", "Lesion Dice", "Lesions (2 are true)")
    for name, change in CHANGES.items():
        findings = segment_study([change(volume)], weights)
        row(name, *dices(scans.labels_on(volume.grid, findings), truth), len(findings.lesions))


def main(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="speed|accuracy|changes", help="[default: all]")
    parser.add_argument("--ours-only", action="store_true", help="Do not install or time the makers' program.")
    options = parser.parse_args(arguments)
    tables = {"speed": lambda: speed(options.ours_only), "accuracy": accuracy, "changes": changes}
    if unknown := set(options.tables) - set(tables):
        parser.error(f"there is no table called {min(unknown)}")
    for name in options.tables or tables:
        tables[name]()
        print()


if __name__ == "__main__":
    main(sys.argv[1:])
