"""A lesion is its place, whatever marks it and whatever it is called."""

import json
import re
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from hepaflow.db.connection import connect
from hepaflow.db.reviews import Reviewer
from hepaflow.orchestrator.demo.phantoms import GRID, Phantom, write_series
from hepaflow.workers.imaging.files import open_drawing
from hepaflow.workers.imaging.phases import Phase
from tests.archives import write_mask, write_study
from tests.users import write_table

LEFT, RIGHT, BACK = (-45, -10, 0), (15, -10, 0), (-15, 28, 0)
COPY = "import shutil, sys; shutil.copy(sys.argv[1], sys.argv[3])"


def ball(centre, radius):
    return np.linalg.norm(GRID.points(np.moveaxis(np.indices(GRID.shape), 0, -1)) - centre, axis=-1) < radius


@pytest.fixture
def run(hepaflow, tmp_path):
    (tmp_path / "p.yaml").write_text("featureClass: {shape: [MeshVolume]}")
    return lambda *more: hepaflow("run", tmp_path / "archive", "--params", tmp_path / "p.yaml", *more).stderr


@pytest.fixture
def segment(hepaflow, run, tmp_path):
    """Runs with a segmenter that gives those voxels."""
    hepaflow.set(segmenter=json.dumps([sys.executable, "-c", COPY, str(tmp_path / "m.nii.gz"), "{image}", "{mask}"]))
    return lambda voxels, *more: write_mask(tmp_path / "m.nii.gz", voxels) and run(*more)


def correct(hepaflow, code, answer):
    (number,) = (row["number"] for row in hepaflow.export("lesions") if row["lesion_id"] == code)
    with (engine := connect(f"sqlite:///{hepaflow.workspace}/hepaflow.sqlite")).begin() as connection:
        Reviewer(connection, "ada").note("diagnosis", number, answer, f"lesion {code}", 1)
    engine.dispose()


def lesions(hepaflow):
    """Each one's code, number, diagnosis and radius."""
    radii = {
        row["lesion_id"]: np.cbrt(float(row["original_shape_MeshVolume"]) * 3 / 4 / np.pi)
        for row in hepaflow.export("features")
    }
    return [
        (row["lesion_id"], int(row["number"]), row["diagnosis"], round(radii[row["lesion_id"]] / 3) * 3)
        for row in hepaflow.export("lesions")
    ]


def test_corrections_stay_with_their_places_when_the_sizes_change_order(hepaflow, segment, tmp_path):
    write_study(tmp_path / "archive", "P1", descriptions=["venous"])
    segment(ball(LEFT, 12) | ball(RIGHT, 9))
    correct(hepaflow, "automatic 1", "yes")
    correct(hepaflow, "automatic 2", "no")
    segment(ball(LEFT, 9) | ball(RIGHT, 12))
    assert lesions(hepaflow) == [("automatic 1", 1, "1", 9), ("automatic 2", 2, "0", 12)]

    segment(ball(BACK, 12) | ball(RIGHT, 9))
    assert lesions(hepaflow) == [("automatic 2", 2, "0", 9), ("automatic 3", 3, "", 12)]
    assert hepaflow.problems()["correction-lapsed"] == 1
    correct(hepaflow, "automatic 3", "unknown")
    segment(ball(BACK, 12) | ball(RIGHT, 9))
    assert "correction-lapsed" not in hepaflow.problems()


def test_renamed_and_swapped_masks_keep_their_corrections(hepaflow, run, tmp_path):
    write_study(tmp_path / "archive", "P1", descriptions=["venous"])
    for names in "ab", "ba", "cd":
        for file in tmp_path.glob("masks/P1/*"):
            file.unlink()
        write_mask(tmp_path / f"masks/P1/{names[0]}.nii.gz", ball(LEFT, 12))
        write_mask(tmp_path / f"masks/P1/{names[1]}.nii.gz", ball(RIGHT, 9))
        run("--masks", tmp_path / "masks")
        if names == "ab":
            correct(hepaflow, "a", "yes")
        assert sorted(lesions(hepaflow)) == sorted([(names[0], 1, "1", 12), (names[1], 2, "", 9)])
    assert hepaflow.jobs()["extract", "done"] == 2


def test_two_separate_tumours_in_one_mask_are_two_lesions_unless_a_table_says_otherwise(hepaflow, run, tmp_path):
    write_study(tmp_path / "archive", "P1", descriptions=["venous"])
    write_mask(tmp_path / "masks/P1.nii.gz", ball(LEFT, 12) | ball((15, -10, 6), 9))
    run("--masks", tmp_path / "masks")
    assert lesions(hepaflow) == [("P1 part 1", 1, "", 9), ("P1 part 2", 2, "", 12)]
    row = {"mask": "masks/P1.nii.gz", "series_uid": hepaflow.export("stacks")[0]["series_uid"], "lesion_id": "A"}
    run("--masks", write_table(tmp_path / "masks.csv", [row]))
    assert [row["lesion_id"] for row in hepaflow.export("lesions")] == ["A"]


@pytest.mark.parametrize(("radii", "labels"), [((12, 9), ["1", ""]), ((12, 10.5), ["", ""]), ((4, 0), [""])])
def test_a_study_s_diagnosis_goes_to_its_index_lesion(hepaflow, segment, tmp_path, radii, labels):
    write_study(tmp_path / "archive", "P1", descriptions=["venous"])
    sheet = write_table(tmp_path / "l.csv", [{"patient_id": "P1", "diagnosis": "HCC"}])
    segment(ball(LEFT, radii[0]) | ball(RIGHT, radii[1]), "--labels", sheet)
    assert [row["diagnosis"] for row in hepaflow.export("lesions")] == labels
    assert ("label-needs-lesion" in hepaflow.problems()) == ("1" not in labels)
    if len(labels) == 2:
        correct(hepaflow, "automatic 2", "yes")
        assert [row["diagnosis"] for row in hepaflow.export("lesions")] == ["", "1"]


def test_a_command_may_write_1_for_the_liver_and_2_for_lesions(hepaflow, run, tmp_path):
    source = "f'{sys.argv[1]}/{sitk.ReadImage(sys.argv[2])[0, 0, 0]}.nii.gz'"
    script = f"import shutil, sys, SimpleITK as sitk; shutil.copy({source}, sys.argv[3])"
    hepaflow.set(segmenter=json.dumps([sys.executable, "-c", script, str(tmp_path), "{image}", "{mask}"]))
    liver = np.pad(np.ones((20, 70, 80), bool), ((1, 1), (13, 13), (10, 22)))
    for number, voxels in enumerate((liver, liver + 1 * ball(LEFT, 9))):
        write_mask(tmp_path / f"{number}.nii.gz", voxels)
        scan = Phantom(number, False).render(Phase.VENOUS)[0]
        scan[0, 0, 0] = number
        write_series(tmp_path / f"archive/{number}", scan, GRID, PatientID=f"P{number}", SeriesDescription="venous")
        run()
        assert {*hepaflow.problems()} - {"too-few-patients"} == {("segment-unclear", "no-lesion-found")[number]}
    assert lesions(hepaflow) == [("automatic 1", 1, "", 9)]


def test_an_exported_mask_comes_back_as_the_same_lesion_once_it_is_edited(hepaflow, segment, run, tmp_path):
    drawn = write_study(tmp_path / "archive", "../P1", shifts=[(3, 0, 0), (0, 0, 0), (0, 0, 0)])[1][1]
    segment(drawn)
    correct(hepaflow, "automatic 1", "yes")
    hepaflow("export", "masks", "--out", out := tmp_path / "out")
    arterial, _, venous = files = sorted(out.rglob("*.seg.nrrd"))
    assert [re.sub(r"-\d+", "", str(file.relative_to(out))) for file in files] == [
        f"%2E%2E%2FP1/study/{phase}.seg.nrrd" for phase in ("arterial", "delayed", "venous")
    ]
    masks = [open_drawing(file).segments[0].region().on(GRID).filled(GRID.shape) for file in (venous, arterial)]
    assert np.array_equal(masks[0], drawn)
    assert np.argwhere(masks[1]).mean(0) - np.argwhere(drawn).mean(0) == pytest.approx([0, 0, 2], abs=0.6)
    assert "not an empty folder" in hepaflow("export", "masks", "--out", out, ok=False).stderr

    run("--masks", out)
    assert (hepaflow.export("lesions")[0]["automatic"], hepaflow.status()["files"]["own-result"]) == ("1", 3)
    image = sitk.ReadImage(arterial)
    edited = sitk.BinaryDilate(image, (1, 1, 0))
    for key in (key for key in image.GetMetaDataKeys() if key.startswith("Segment")):
        edited.SetMetaData(key, image.GetMetaData(key))
    sitk.WriteImage(edited, arterial)
    run()
    (row,) = hepaflow.export("lesions")
    assert (row["lesion_id"], row["number"], row["diagnosis"], row["automatic"]) == ("automatic 1", "1", "1", "0")
    assert [(row["phase"], bool(row["carried_from"])) for row in hepaflow.export("outlines")] == [
        ("arterial", False),
        ("delayed", True),
        ("venous", True),
    ]
