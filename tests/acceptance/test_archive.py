"""`hepaflow run` on archives: files, stacks and phases."""

import os
import shutil
from collections import Counter

import numpy as np
import pydicom
import pytest

from hepaflow import extract
from hepaflow.orchestrator.demo.phantoms import GRID, ct_slices, write_series
from hepaflow.workers.imaging.geometry import Grid
from tests.archives import UNNAMED, series_uid, write_mask, write_study
from tests.users import features_of, write_table

VOXELS = np.zeros((4, 8, 8), np.int16)
SMALL = Grid(VOXELS.shape, (2.0, 1.0, 1.0))


@pytest.fixture
def archive(tmp_path):
    return tmp_path / "archive"


def stacks(hepaflow, *columns):
    return [tuple(row[column] for column in columns) for row in hepaflow.export("stacks")]


def small_series(folder, number, grid=SMALL, **tags):
    write_series(folder, np.zeros(grid.shape, np.int16), grid, **{"PatientID": "P", "SeriesNumber": number} | tags)


def test_a_messy_tree_gives_the_same_stacks_and_every_file_is_counted_once(hepaflow, archive, tmp_path):
    (_, _), (voxels, lesion), _ = write_study(tmp_path / "tidy", "SECRET1")
    write_study(tmp_path / "tidy/other", "SECRET10", seed=1)
    originals = sorted((tmp_path / "tidy").rglob("*.dcm"))
    for number, file in enumerate(originals):
        (folder := archive / os.fsdecode(b"caf\xe9" * (number % 3))).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / str(number * 7919 % 1000))
    shutil.copy(originals[30], archive / "copy")
    (archive / "viewer.exe").write_bytes(b"MZ" * 500)
    (archive / "empty").touch()
    (archive / "loop").symlink_to(archive)
    (archive / "broken").symlink_to(archive / "nowhere")
    same = {"PatientID": "SECRET1", "StudyDate": "20240115"}
    small_series(archive / "scout", 1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **same)
    small_series(
        archive / "coronal", 7, Grid(SMALL.shape, SMALL.spacing, direction=(1, 0, 0, 0, 0, 1, 0, -1, 0)), **same
    )
    small_series(archive / "mip", 8, SeriesDescription="AX MIP venous", **same)
    small_series(archive / "tracking", 9, SeriesDescription="Monitoring", **same)
    small_series(archive / "mr", 10, Modality="MR", SOPClassUID=pydicom.uid.MRImageStorage, **same)
    write_mask(archive / "masks/SECRET1_venous.nii.gz", lesion)

    summary = hepaflow("run", archive, "--masks", archive / "masks").stderr
    assert "SECRET" not in summary
    assert stacks(hepaflow, "patient_id", "slices", "phase") == [
        (patient, "22", phase) for patient in ("SECRET1", "SECRET10") for phase in ("arterial", "venous", "delayed")
    ]
    assert features_of(hepaflow.export("features")[2]) == extract(GRID.image(voxels), GRID.image(lesion.view(np.uint8)))
    left_out = dict.fromkeys(("localiser", "reformat", "projection", "bolus-tracking", "not-ct"), 4)
    expected = {"used": 133, "duplicate": 1, "not-dicom": 2, "file-inaccessible": 1, **left_out}
    assert hepaflow.status()["files"] == Counter(row["outcome"] for row in hepaflow.export("files")) == expected
    assert sum(expected.values()) == sum(len(names) for _, _, names in os.walk(archive))
    assert [row["patient_id"] for row in hepaflow.export("problems") if row["code"] == "needs-mask"] == ["SECRET10"]
    stored = b"".join(file.read_bytes() for file in hepaflow.workspace.rglob("*") if file.is_file())
    assert (b"SECRET1" in stored, b"SECRET^NAME" in stored, b"19470311" in stored) == (True, False, False)


@pytest.mark.parametrize("where", ["sqlite", "cluster"])
def test_a_rescan_reads_only_what_changed(request, archive, tmp_path, where):
    hepaflow = request.getfixturevalue("cluster" if where == "cluster" else "hepaflow")
    if where == "cluster":
        hepaflow.start("worker", "cpu", "--slots", 2)
    for number in range(8):
        write_mask(
            tmp_path / f"masks/P{number}-venous.nrrd", write_study(archive / str(number), f"P{number}", number)[1][1]
        )
    hepaflow("run", archive, "--masks", tmp_path / "masks")
    features = hepaflow.export("features")
    assert len(features) == 24

    # Spoiled behind its size and time, a file gives itself away if it is opened again.
    spoiled = archive / "0/0/0005.dcm"
    status = spoiled.stat()
    spoiled.write_bytes(bytes(status.st_size))
    os.utime(spoiled, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "no job was needed" in hepaflow("run", archive).stderr
    (archive / "0/0/note.txt").touch()
    shutil.move(archive / "1/2", tmp_path / "away")
    whole = (cut := archive / "2/0/0022.dcm").read_bytes()
    cut.write_bytes(whole[:-100])
    hepaflow("run", archive)
    assert Counter(row["patient_id"] for row in hepaflow.export("features")).most_common()[-2:] == [
        ("P1", 2),
        ("P2", 2),
    ]
    assert {row["patient_id"] for row in hepaflow.export("problems") if row["code"] == "file-cut-off"} == {"P2"}
    assert len(hepaflow.export("stacks", "--all")) == 24

    shutil.move(tmp_path / "away", archive / "1/2")
    cut.write_bytes(whole)
    hepaflow("run", archive)
    assert (hepaflow.export("features"), hepaflow.problems()) == (features, {"too-few-patients": 1})


def test_a_source_that_lacks_many_files_stops_the_run(hepaflow, archive):
    for number in range(10):
        small_series(archive / str(number), 1, PatientID=str(number))
    assert "40 files. 40 new" in hepaflow("run", archive, "--dry-run").stdout
    assert not hepaflow.workspace.exists()
    hepaflow("run", archive)
    shutil.rmtree(archive / "3")
    assert "lacks 4 of its 40 files" in hepaflow("run", archive, ok=False).stderr
    assert "0 new or changed would be read, and 4 " in hepaflow("run", archive, "--dry-run", "--allow-missing").stdout
    assert len(hepaflow.export("stacks")) == 10
    hepaflow("run", archive, "--allow-missing")
    assert len(hepaflow.export("stacks")) == 9


def test_a_part_and_then_the_whole_count_each_file_once(hepaflow, archive):
    for number in range(3):
        small_series(archive / str(number), 1, PatientID=str(number))
    for source in archive / "0", archive, archive / "1":
        hepaflow("run", source)
    assert (hepaflow.status()["files"], len(hepaflow.export("stacks"))) == ({"used": 12}, 3)


def test_copies_that_differ_and_patients_without_ids(hepaflow, archive):
    small_series(archive / "first", 1)
    next(ct_slices(VOXELS + 1, SMALL, PatientID="P", SeriesNumber=1)).save_as(archive / "x", enforce_file_format=True)
    for date in "20240101", "20240102":
        small_series(archive / date, 1, PatientID="", StudyDate=date)
    hepaflow("run", archive)
    assert hepaflow.problems()["copies-differ"] == 1
    assert (stacks(hepaflow, "patient_id"), hepaflow.status()["counts"]["patients"]) == ([("",), ("",)], 2)


def test_an_archive_with_no_volume_fails(hepaflow, archive):
    archive.mkdir()
    (archive / "notes.txt").touch()
    assert "1 not-dicom" in hepaflow("run", archive, ok=False).stderr


def test_one_row_settles_a_protocol_and_a_stack_s_row_overrides_it(hepaflow, archive, tmp_path):
    for number in range(3):
        write_study(archive / str(number), f"P{number}", descriptions=UNNAMED if number else ("Abdomen",))
    hepaflow("run", archive)
    sheet = hepaflow.export("protocols")
    assert [(row["studies"], row["pass"], row["phase"], row["suggestion"]) for row in sheet] == [
        ("2", "1", "", "arterial"),
        ("2", "2", "", "venous"),
        ("2", "3", "", "delayed"),
        ("1", "1", "", "venous"),
    ]
    hepaflow("run", archive, "--phases", write_table(tmp_path / "phases.csv", sheet))
    assert set(stacks(hepaflow, "phase")) == {("unknown",)}

    rows = [row | {"phase": row["suggestion"].title()} for row in sheet[:3]]
    rows += [{"series_uid": series_uid(archive / "2/2"), "phase": "ignored"}, {"series_uid": "1.2", "phase": "venous"}]
    hepaflow("run", archive, "--phases", write_table(tmp_path / "phases.csv", rows))
    assert hepaflow.problems()["row-unmatched"] == 1
    (tmp_path / "phases.csv").unlink()
    write_study(archive / "tonight", "P3", descriptions=UNNAMED)
    (archive / "tonight/0/0009.dcm").unlink()
    hepaflow("run", archive)
    phases = "unknown arterial venous delayed arterial venous ignored venous delayed"
    assert [phase for (phase,) in stacks(hepaflow, "phase")] == phases.split()
    assert len(hepaflow.export("protocols")) == 1


def test_timing_names_a_phase_and_one_reconstruction_is_chosen(hepaflow, archive):
    injected = {"ContrastBolusAgent": "iohexol", "ContrastBolusStartTime": "235950"}
    series = [
        ("Abdomen", "235700", {}),
        ("Abdomen", "000020", injected),
        ("Abdomen", "000100", injected | {"SliceThickness": 5}),
        ("Abdomen", "000100", injected),
        ("Abdomen", "000100", injected | {"SliceThickness": 1, "ConvolutionKernel": "B70f"}),
        ("Arterial", "000400", injected),
    ]
    for number, (description, time, tags) in enumerate(series):
        small_series(archive / str(number), number, SeriesDescription=description, AcquisitionTime=time, **tags)
    hepaflow("run", archive)
    found = {row["series_uid"]: row for row in hepaflow.export("stacks")}
    rows = [found[series_uid(archive / str(number))] for number in range(6)]
    assert [row["phase"] for row in rows] == ["unenhanced", "arterial", "ignored", "venous", "ignored", "unknown"]
    assert rows[3]["evidence"] == "scanned 70 s after the injection"
    assert "conflict" in rows[5]["evidence"]
