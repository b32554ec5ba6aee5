"""From DICOM with no masks and no phase names to scores."""

import json

import numpy as np
import pytest

from hepaflow.orchestrator.demo.phantoms import write_series
from hepaflow.workers.imaging.phases import Phase
from tests import abdomens, livers, raw_passes
from tests.archives import write_mask
from tests.users import write_table

PASSES = Phase.UNENHANCED, Phase.ARTERIAL, Phase.VENOUS


def write_passes(archive, number, descriptions=("scan",) * 3, phases=PASSES, early=()):
    for n, (phase, description) in enumerate(zip(phases, descriptions, strict=True)):
        tags = {"PatientID": f"P{number:02}", "SeriesNumber": n + 1, "SeriesDescription": description}
        write_series(archive / f"{number}/{n}", *abdomens.abdomen(phase, number, n in early), **tags)


def phases(hepaflow, patient):
    return [row["phase"] for row in hepaflow.export("stacks") if row["patient_id"] == patient]


def test_pixels_name_what_nothing_else_does_and_may_contradict_a_header(hepaflow, tmp_path):
    hepaflow.unset("phases_from_pixels")
    write_passes(archive := tmp_path / "archive", 0)
    write_passes(archive, 1, ["unenhanced", "arterial", "unenhanced"])
    summary = hepaflow("run", archive).stderr
    assert (phases(hepaflow, "P00"), phases(hepaflow, "P01")) == ([*PASSES], ["unenhanced", "arterial", "unknown"])
    assert "The pixels named 3 passes. They agree with 2 of the 3 that are named otherwise." in summary
    assert hepaflow.export("stacks")[1]["evidence"].startswith("the pixels: aorta ")
    assert hepaflow.problems() == {"needs-mask": 2, "phase-contradicted": 1, "phase-unknown": 1}

    last = [{"series_uid": row["series_uid"], "phase": "delayed"} for row in hepaflow.export("stacks")[2::3]]
    assert "no job was needed" in hepaflow("run", archive, "--phases", write_table(tmp_path / "p.csv", last)).stderr
    assert (phases(hepaflow, "P00")[2], phases(hepaflow, "P01")[2], hepaflow.problems()) == (
        "delayed",
        "delayed",
        {"needs-mask": 2},
    )
    hepaflow("run", archive, phases_from_pixels=False)
    assert phases(hepaflow, "P00") == ["unknown", "unknown", "delayed"]


def test_pixels_name_nothing_where_they_disagree_with_the_site(hepaflow, tmp_path):
    hepaflow.unset("phases_from_pixels")
    for number in range(1, 5):
        write_passes(archive := tmp_path / "archive", number, ["unenhanced", "venous", "delayed"])
        write_mask(tmp_path / f"masks/P{number:02}/venous.nii.gz", abdomens.tumour(number), abdomens.GRID)
    hepaflow("run", archive, "--masks", tmp_path / "masks")
    assert ("read_phases", "done") not in hepaflow.jobs()  # Named and outlined studies cost nothing more.
    write_passes(archive, 0)
    assert (
        "agree with only 4 of 12 passes that are named otherwise, so they name nothing"
        in hepaflow("run", archive).stderr
    )
    assert (phases(hepaflow, "P00"), phases(hepaflow, "P01")[1]) == (["unknown"] * 3, "venous")


def test_an_early_arterial_pass_gives_way_to_a_late_one_or_is_flagged(hepaflow, tmp_path):
    hepaflow.unset("phases_from_pixels")
    archive, labels = tmp_path / "archive", []
    for number in range(22):
        own = {0: [Phase.ARTERIAL, Phase.ARTERIAL, Phase.VENOUS]}.get(number, [Phase.ARTERIAL, Phase.VENOUS])
        for n, phase in enumerate(own):
            voxels, grid = abdomens.abdomen(phase, number, early=number < 2 and n == 0)
            voxels[abdomens.tumour(number)] += 40 * (number % 2) * (phase is Phase.ARTERIAL)
            tags = {
                "PatientID": f"P{number:02}",
                "SeriesNumber": n,
                "SeriesDescription": "venous" * (phase is Phase.VENOUS),
            }
            write_series(archive / f"{number}/{n}", voxels, grid, **tags)
        write_mask(tmp_path / f"masks/P{number:02}/venous.nii.gz", abdomens.tumour(number), grid)
        labels += [{"patient_id": f"P{number:02}", "diagnosis": number % 2, "split": "train"}] * (number > 1)
    (tmp_path / "p.yaml").write_text("featureClass: {firstorder: [Mean]}")
    given = "--masks", tmp_path / "masks", "--labels", write_table(tmp_path / "l.csv", labels)
    hepaflow("run", archive, *given, "--params", tmp_path / "p.yaml")
    stacks = hepaflow.export("stacks")
    assert [(row["phase"], row["early"]) for row in stacks[:4]] == [("arterial", each) for each in "10"] + [
        ("venous", "0"),
        ("arterial", "1"),
    ]
    assert hepaflow.export("outlines")[0]["stack_id"] == stacks[1]["stack_id"]
    assert [row["patient_id"] for row in hepaflow.export("predictions") if "early-arterial" in row["flags"]] == ["P01"]


def test_from_dicom_without_masks_to_a_model_and_scores(cluster, tmp_path):
    archive, labels = tmp_path / "archive", []
    for number in range(24):
        scan = livers.abdomen(number, number % 2, lesions=[] if number == 22 else None)
        voxels = np.minimum(scan.voxels, -100) if number == 23 else scan.voxels
        write_series(archive / str(number), voxels, scan.grid, PatientID=f"P{number:02}", SeriesDescription="venous")
        labels += [{"patient_id": f"P{number:02}", "diagnosis": number % 2, "split": "train"}] * (number < 20)
    cluster.unset("segmenter")
    cluster.ready(cluster.worker())
    arguments = "run", archive, "--labels", write_table(tmp_path / "l.csv", labels), "--models", "lsr"
    assert "start `hepaflow worker gpu`" in cluster(*arguments).stderr

    cluster.ready(worker := cluster.worker(queue="gpu"))
    assert cluster.start(*arguments, log=tmp_path / "run.txt").wait(1200) == 0
    said = (tmp_path / "run.txt").read_text()
    assert said.index("Training the LSR") < said.index("4 studies have yet to be read, which will take about")
    assert "The segmenter found 22 lesions in 22 studies, and no lesion in 1." in said
    assert cluster.problems() == {"no-label": 2, "no-lesion-found": 1, "no-liver": 1}
    scores = cluster.export("predictions")
    assert ({row["automatic"] for row in scores}, [row["call"] for row in scores[-2:]]) == ({"1"}, ["0", "1"])
    assert "22 of the lesions have an automatic mask" in (cluster.workspace / "report.html").read_text()
    assert "no job was needed" in cluster(*arguments).stderr

    worker.terminate()
    worker.wait()
    assert "no job was needed" in cluster(*arguments).stderr
    assert cluster.export("predictions") == scores


def test_an_arterial_pass_that_cannot_be_searched_is_a_problem(hepaflow, tmp_path):
    scan = livers.abdomen(2, lesions=[])
    write_series(tmp_path / "archive/v", scan.voxels, scan.grid, PatientID="P", SeriesDescription="venous")
    part = tuple(slice(0, size) for size in (27, *scan.grid.shape[1:]))
    tags = {"PatientID": "P", "SeriesDescription": "arterial", "SeriesNumber": 2}
    write_series(tmp_path / "archive/a", scan.voxels[part], scan.grid.crop(part), **tags)
    hepaflow("run", tmp_path / "archive", segmenter="builtin")
    reasons = {row["code"]: row["reason"] for row in hepaflow.export("problems")}
    assert reasons.keys() == {"no-lesion-found", "arterial-not-segmented"}
    assert "liver" in reasons["arterial-not-segmented"].partition(". ")[2]


def test_a_new_detector_looks_only_in_and_around_the_liver(hepaflow, tmp_path):
    for number in range(4):
        scan, duct = livers.abdomen(number), livers.ellipsoid((-30, -30, 10), (9, 5, 6))
        scan.voxels[duct] = 10
        write_series(
            tmp_path / f"archive/{number}", scan.voxels, scan.grid, PatientID=f"P{number}", SeriesDescription="venous"
        )
        write_mask(
            tmp_path / f"ducts/P{number}.nii.gz",
            duct | (livers.ellipsoid((0, 58, 0), (5, 5, 2)) & (not number)),
            scan.grid,
        )
    write_mask(tmp_path / "masks/P3.nii.gz", scan.lesion, scan.grid)
    labels = write_table(tmp_path / "l.csv", [{"patient_id": f"P{n}", "bdtt": 1, "split": "train"} for n in range(4)])
    hepaflow.set(segmenter="builtin", detector=json.dumps({"preset": "cpu", "epochs": 1, "folds": 0}))
    given = "--boxes", tmp_path / "ducts", "--masks", tmp_path / "masks", "--labels", labels, "--models", "detector"
    assert hepaflow.start("run", tmp_path / "archive", *given).wait(900) == 0
    assert json.loads(hepaflow.export("models")[0]["settings"])["region"] == "liver"
    assert (hepaflow.jobs()["find_lesions", "done"], hepaflow.jobs()["find_liver", "done"]) == (3, 1)
    assert [row["patient_id"] for row in hepaflow.export("problems") if row["code"] == "box-outside"] == ["P0"]
    found = [row for row in hepaflow.export("detections") if row["patient_id"] == "P3"]
    centres = [[(float(row[f"{axis}0_mm"]) + float(row[f"{axis}1_mm"])) / 2 for axis in "xyz"] for row in found]
    liver = scan.grid.points(np.argwhere(scan.liver))
    assert centres and max(np.linalg.norm(liver - centre, axis=1).min() for centre in centres) < 12


@pytest.mark.public_data
def test_real_studies_get_their_phases_and_their_main_tumours(hepaflow, tmp_path):
    """Those with an HCC before treatment. `tests/imaging/test_contrast.py` has all the studies' phases."""
    (archive := tmp_path / "archive").mkdir()
    for study in "hcc-007", "HCC_009-1998-02-15":
        (archive / study).symlink_to(raw_passes.folder_of(study))
    hepaflow.unset("segmenter", "phases_from_pixels")
    assert hepaflow.start("run", archive).wait(1200) == 0
    assert [row["phase"] for row in hepaflow.export("stacks")] == [*PASSES] * 2
    volumes = {}
    for row in hepaflow.export("features"):
        if row["lesion_id"] == "automatic 1":
            volumes[row["patient_id"], row["phase"]] = round(float(row["original_shape_MeshVolume"]) / 1000)
    print(volumes)
    assert list(volumes) == [(patient, phase) for patient in ("HCC_007", "HCC_009") for phase in PASSES[1:]]
    assert min(volumes.values()) > 20
