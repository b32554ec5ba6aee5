"""Results stay right while studies are copied, moved and corrected."""

import random
import shutil

import pydicom

from tests.archives import write_mask, write_study
from tests.users import Hepaflow, write_table


def write_archive(folder, patients=1):
    for number in range(patients):
        study = write_study(folder / f"archive/{number}", f"P{number}", number, AccessionNumber=f"A{number}")
        write_mask(folder / f"masks/A{number}-venous.nrrd", study[1][1])
    return "run", folder / "archive", "--masks", folder / "masks"


def results(hepaflow):
    stacks = [(row["series_uid"], row["slices"], row["phase"]) for row in hepaflow.export("stacks")]
    return sorted(stacks), sorted(map(str, hepaflow.export("features")))


def retag(folder, **tags):
    for file in folder.rglob("*.dcm"):
        (dataset := pydicom.dcmread(file)).update(tags)
        dataset.save_as(file)


def test_copies_in_another_source_change_nothing(hepaflow, tmp_path):
    hepaflow(*write_archive(tmp_path))
    first, urgent = results(hepaflow), tmp_path / "urgent"
    shutil.copytree(tmp_path / "archive/0/1", urgent / "venous", copy_function=shutil.copy)
    shutil.copytree(tmp_path / "archive/0/0", urgent / "part", ignore=shutil.ignore_patterns("001*", "002*"))
    (cut := urgent / "part/0009.dcm").write_bytes(cut.read_bytes()[:-100])
    hepaflow("run", urgent)
    assert (results(hepaflow), hepaflow.status()["files"]["duplicate"]) == (first, 30)
    shutil.rmtree(urgent)
    hepaflow("nightly", "--allow-missing")
    assert (results(hepaflow), hepaflow.jobs()["extract", "done"]) == (first, 3)


def test_a_study_stays_when_the_folder_that_it_first_came_in_is_cleared(hepaflow, tmp_path):
    arguments = write_archive(tmp_path)
    hepaflow("run", shutil.copytree(tmp_path / "archive", tmp_path / "urgent"), *arguments[2:])
    first = results(hepaflow)
    shutil.rmtree(tmp_path / "urgent/0")
    hepaflow(*arguments)
    assert (results(hepaflow), hepaflow.problems()) == (first, {"too-few-patients": 1})


def test_files_dealt_over_sources_give_what_one_source_does(either, tmp_path):
    arguments, chance = write_archive(tmp_path, 2), random.Random(0)
    (whole := Hepaflow(tmp_path / "whole"))(*arguments)
    sources = [tmp_path / name for name in "abc"]
    for number, file in enumerate(sorted(arguments[1].rglob("*.dcm"))):
        for source in chance.sample(sources, chance.randint(1, 2)):
            source.mkdir(exist_ok=True)
            shutil.copy(file, source / str(number))
    for source in sources:
        either.start("run", source, *arguments[2:]).wait()  # A part alone may hold nothing usable.
    assert results(either) == results(whole)
    assert (either.problems(), either.status()["files"]["used"]) == (whole.problems(), whole.status()["files"]["used"])


def test_a_moved_or_linked_archive_is_known_again(either, tmp_path):
    write_archive(old := tmp_path / "old", 2)
    labels = write_table(old / "archive/labels.csv", [{"patient_id": "P0", "diagnosis": 1}])
    either("run", old / "archive", "--masks", old / "masks", "--labels", labels)
    first, files = results(either), either.status()["files"]
    (link := tmp_path / "link").symlink_to(new := old.rename(tmp_path / "new"))
    assert " 0 new or changed" in either("run", new / "archive", "--masks", new / "masks", "--dry-run").stdout
    for folder in new, link:
        assert "no job was needed" in either("run", folder / "archive", "--masks", folder / "masks").stderr
    assert "is gone" not in either("nightly").stderr
    assert sorted(line.split(",")[2:] for line in either("sources").stdout.splitlines()[1:]) == [
        [f"{new}/archive", "133", "1"],
        [f"{new}/archive/labels.csv", "", "1"],
        [f"{new}/masks", "2", "1"],
    ]
    assert (results(either), either.status()["files"]) == (first, files)


def test_another_archive_of_the_same_layout_is_not_taken_for_a_move(hepaflow, tmp_path):
    write_study(tmp_path / "first", "P1")
    hepaflow("run", tmp_path / "first")
    (tmp_path / "first").rename(tmp_path / "unmounted")
    write_study(tmp_path / "second", "P2")
    hepaflow("run", tmp_path / "second")
    assert {row["patient_id"] for row in hepaflow.export("stacks")} == {"P1", "P2"}


def test_a_corrected_id_keeps_its_study_and_is_never_tested_on(either, tmp_path):
    def give(*rows):
        columns = "accession", "diagnosis", "split"
        either(
            *arguments, "--labels", write_table(tmp_path / "l.csv", [dict(zip(columns, x, strict=False)) for x in rows])
        )
        return {row["patient_id"]: (row["split"], row["diagnosis"]) for row in either.export("lesions")}

    arguments = write_archive(tmp_path, 4)
    give(("A0", 1, "test"), ("A1", 0, "train"), ("A2", 0, "test"), ("A3", 1, "validation"))
    retag(tmp_path / "archive/0", PatientID="corrected")
    retag(tmp_path / "archive/1", PatientID="P2")
    retag(tmp_path / "archive/3", StudyInstanceUID="1.2.3")
    assert give(("A0", 1), ("A1", 0), ("A2", 0), ("A3", 1)) == {
        "corrected": ("test", "1"),
        "P2": ("train", "0"),
        "P3": ("validation", "1"),
    }
    assert (len(either.export("stacks", "--all")), either.problems()) == (12, {"too-few-patients": 1})


def test_a_study_that_has_vanished_makes_no_label_ambiguous(hepaflow, tmp_path):
    arguments = write_archive(tmp_path)
    write_study(tmp_path / "archive/misfiled", "P0", StudyDate="20200101")
    hepaflow(*arguments, "--labels", write_table(tmp_path / "l.csv", [{"patient_id": "P0", "diagnosis": 1}]))
    assert "label-ambiguous" in hepaflow.problems()
    shutil.rmtree(tmp_path / "archive/misfiled")
    hepaflow(*arguments, "--allow-missing")
    assert ([row["diagnosis"] for row in hepaflow.export("lesions")], hepaflow.problems()) == (
        ["1"],
        {"too-few-patients": 1},
    )
