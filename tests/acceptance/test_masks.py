"""From an archive's masks to lesions."""

import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
import SimpleITK as sitk

from hepaflow.orchestrator.demo.phantoms import GRID, write_series
from tests.archives import datasets_in, series_uid, write_mask, write_seg, write_study
from tests.users import write_table

SHIFTS = (2, -3, 5), (0, 0, 0), (-1, 2, -4)
LIVER = np.pad(np.ones((18, 60, 70), bool), ((2, 2), (14, 22), (10, 32)))
SPOT = np.pad(np.ones((3, 6, 6), bool), ((9, 10), (62, 28), (58, 48)))

THRESHOLD = """
import os, subprocess, sys, SimpleITK as sitk
assert not any(name.startswith("HEPAFLOW") for name in os.environ) and sys.argv[3] == "$HOME; true"
image = sitk.ReadImage(sys.argv[1])
if image[0, 0, 0] == 1:
    sys.exit("out of memory")
if image[0, 0, 0] == 2:
    subprocess.run([sys.executable, "-c", "import time; time.sleep(987)"])
sitk.WriteImage(sitk.Median(image) > 400, sys.argv[2])
"""


@pytest.fixture
def run(hepaflow, tmp_path):
    (tmp_path / "masks").mkdir()
    return lambda masks=tmp_path / "masks", *more: hepaflow("run", tmp_path / "archive", "--masks", masks, *more)


def outlines(hepaflow):
    """Each lesion's phases, with a star where its mask was carried over."""
    found = {}
    for row in hepaflow.export("outlines"):
        found.setdefault((row["patient_id"], row["lesion_id"]), []).append(
            row["phase"] + "*" * bool(row["carried_from"])
        )
    return {key: " ".join(phases) for key, phases in found.items()}


def problems(hepaflow):
    rows = hepaflow.export("problems")
    return {row["file"]: row["code"] for row in rows if row["code"] not in ("too-few-patients", "needs-mask")}


def test_a_mask_is_carried_unless_the_phase_has_its_own(hepaflow, run, tmp_path):
    phases = write_study(tmp_path / "archive", "P1", shifts=SHIFTS)
    write_mask(tmp_path / "masks/P1/venous.nii.gz", phases[1][1])
    run()
    assert outlines(hepaflow) == {("P1", "venous"): "arterial* delayed* venous"}
    for row, shift in zip(hepaflow.export("outlines"), SHIFTS[::2], strict=False):
        assert [float(row[f"shift_{axis}"]) for axis in "xyz"] == pytest.approx(shift, abs=1)
        assert 0.15 < float(row["fit"]) < 1
    means = [float(row["original_firstorder_Mean"]) for row in hepaflow.export("features")]
    assert means == pytest.approx([phases[n][0][phases[n][1]].mean() for n in (0, 2, 1)], abs=4)

    write_mask(tmp_path / "masks/P1/delayed.nii.gz", phases[2][1])
    run()
    assert outlines(hepaflow) == {("P1", "venous"): "arterial* delayed venous"}


def test_a_phase_that_does_not_fit_or_cover_gives_no_features(hepaflow, run, tmp_path):
    (_, _), (voxels, lesion) = write_study(tmp_path / "archive", "P1", descriptions=("x", "venous"))
    same = {"PatientID": "P1", "StudyDate": "20240115"}
    noise = np.random.default_rng(0).normal(60, 30, GRID.shape).astype(np.int16)
    write_series(tmp_path / "archive/0", noise, GRID, SeriesNumber=2, SeriesDescription="arterial", **same)
    write_series(tmp_path / "archive/2", voxels[:11], GRID, SeriesNumber=4, SeriesDescription="delayed", **same)
    write_mask(tmp_path / "masks/P1_venous.nii.gz", lesion)
    run()
    assert [row["phase"] for row in hepaflow.export("features")] == ["venous"]
    assert hepaflow.problems() == {"registration-poor": 1, "lesion-not-covered": 1, "too-few-patients": 1}


def test_masks_are_matched_only_on_evidence(hepaflow, run, tmp_path):
    archive, masks = tmp_path / "archive", tmp_path / "masks"
    lesion = write_study(archive / "1", "P1", descriptions=["venous"])[0][1]
    write_study(archive / "2", "P10", 1, descriptions=["abdomen"], AccessionNumber="A-77")
    write_study(archive / "3", "HCC_007", 2)
    write_study(archive / "4", "P4", 3, descriptions=["arterial", "venous"])
    (archive / "4/1/0009.dcm").unlink()
    write_mask(masks / "P1.nii.gz", lesion)
    write_mask(masks / "P1_liver.nii.gz", LIVER)
    write_mask(masks / "P1_labels.nii.gz", LIVER + 1 * lesion)
    write_mask(masks / "P1_arterial.nii.gz", SPOT)
    write_mask(masks / "P1_far.nii.gz", lesion, replace(GRID, origin=(-84.0, -72.0, 568.5)))
    write_mask(masks / "A-77/tumour.mha", lesion[2:, 5:], GRID.crop((slice(2, 22), slice(5, 96), slice(0, 112))))
    write_mask(masks / "P100.nii.gz", lesion)
    write_mask(masks / "HCC_007.nii.gz", lesion)
    write_mask(masks / "HCC_007_venous_liver.nii.gz", LIVER)
    write_mask(masks / "P4.nii.gz", lesion)
    run()
    assert outlines(hepaflow) == {("P1", "P1"): "venous", ("P10", "tumour"): "unknown"}
    assert problems(hepaflow) == {
        "": "phase-unknown",
        "4/1/0001.dcm": "slice-missing",
        "P1_labels.nii.gz": "segment-unclear",
        "P1_arterial.nii.gz": "mask-ambiguous",
        "P1_far.nii.gz": "mask-misplaced",
        "P100.nii.gz": "mask-unmatched",
        "HCC_007.nii.gz": "mask-ambiguous",
        "HCC_007_venous_liver.nii.gz": "segment-unclear",
        "P4.nii.gz": "mask-ambiguous",
    }

    rows = [
        {"mask": "masks\\HCC_007.nii.gz", "series_uid": series_uid(archive / "3/0"), "lesion_id": "A"},
        {"mask": "masks/P1_labels.nii.gz", "series_uid": series_uid(archive / "1/0"), "segment": 2, "lesion_id": "B"},
        {"mask": "masks/absent.nii.gz", "series_uid": series_uid(archive / "1/0")},
    ]
    run(write_table(tmp_path / "masks.csv", rows))
    assert outlines(hepaflow) == {
        ("HCC_007", "A"): "arterial delayed* venous*",
        ("P1", "B"): "venous",
        ("P10", "tumour"): "unknown",
    }
    assert problems(hepaflow)["masks/absent.nii.gz"] == "mask-missing"
    assert hepaflow.status()["files"]["superseded"] == 1


def test_a_seg_in_the_archive_finds_its_pass_and_a_slicer_file_its_tumours(hepaflow, run, tmp_path):
    archive = tmp_path / "archive"
    phases = write_study(archive / "1", "P1", descriptions=["liver"])
    for number in 1, 2:
        write_series(archive / f"2/{number}", phases[0][0] + number, GRID, PatientID="P2", AcquisitionNumber=number)
    write_seg(archive / "2/seg", datasets_in(archive / "2/2"), {"liver": LIVER, "A": phases[0][1], "B": SPOT})
    layers = sitk.Compose(*(GRID.image(layer.astype(np.uint8)) for layer in (LIVER, phases[0][1] + 2 * SPOT)))
    for index, fields in enumerate([("Liver", 1, 0), ("Tumor 1", 1, 1), ("Tumor 2", 2, 1)]):
        for key, value in zip(("Name", "LabelValue", "Layer"), fields, strict=True):
            layers.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(layers, tmp_path / "masks/P1.seg.nrrd")
    run()
    assert list(outlines(hepaflow)) == [("P1", "Tumor 1"), ("P1", "Tumor 2"), ("P2", "A"), ("P2", "B")]
    means = [float(row["original_firstorder_Mean"]) for row in hepaflow.export("features")]
    assert np.subtract(means[2:], means[:2]) == pytest.approx([2, 2], abs=0.01)


def test_a_segmenter_outlines_what_has_no_mask(hepaflow, run, tmp_path):
    archive, script = tmp_path / "archive", tmp_path / "threshold.py"
    for number in range(40):
        ((voxels, lesion),) = write_study(archive / str(number), f"P{number}", number, descriptions=["venous"])
        write_mask(tmp_path / f"masks/P{number}.nii.gz", lesion)
    for mark, patient in enumerate(("works", "fails", "hangs")):
        voxels[:] = np.where(lesion, voxels + 500, voxels.clip(None, 300)) if not mark else voxels
        voxels[0, 0, 0] = mark
        write_series(archive / patient, voxels, GRID, PatientID=patient, SeriesDescription="venous")
    script.write_text(THRESHOLD)
    hepaflow.set(segmenter=f"{sys.executable} {script} {{image}} {{mask}} '$HOME; true'", segmenter_seconds=8)
    hepaflow.set(learn_from="reviewed")
    labels = [{"patient_id": f"P{n}", "diagnosis": n % 2} for n in range(40)] + [
        {"patient_id": "works", "diagnosis": 1}
    ]
    run(tmp_path / "masks", "--labels", write_table(tmp_path / "labels.csv", labels))

    found = hepaflow.export("predictions")[-1]
    assert (found["patient_id"], found["automatic"], found["split"]) == ("works", "1", "")
    assert hepaflow.export("lesions")[-1]["diagnosis"] == ""
    failed = {row["patient_id"]: row for row in hepaflow.export("problems") if row["code"].startswith("segmenter")}
    assert "out of memory" in failed["fails"]["reason"]
    assert failed["hangs"]["code"] == "segmenter-timed-out"
    assert not [
        each
        for each in psutil.process_iter(["cmdline"])
        if "import time; time.sleep(987)" in (each.info["cmdline"] or ())
    ]
    assert "no job was needed" in run().stderr
