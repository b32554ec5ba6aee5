"""One odd input stops nothing but itself."""

import os
import struct
import tracemalloc

import numpy as np
import pytest
import SimpleITK as sitk

from hepaflow.orchestrator.demo.phantoms import GRID
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.headers import read_header
from tests.archives import write_mask, write_study
from tests.users import write_table

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_odd_names_numbers_and_paths_in_a_strict_ascii_locale(either, tmp_path):
    archive, masks = tmp_path / "archive", tmp_path / "masks"
    lesions = [
        write_study(archive / str(n), f"P{n}", n, ["venous"], AcquisitionNumber=number)[0][1]
        for n, number in enumerate([1, (1 << 31) - 1, 2])
    ]
    for file in (archive / "1").rglob("*.dcm"):
        file.write_bytes(file.read_bytes().replace(b"2147483647", b"9147483647"))
    (image := GRID.image(lesions[0].astype(np.uint8))).SetMetaData("Segment0_Name", "Tumor gro?")
    masks.mkdir()
    sitk.WriteImage(image, named := masks / "P0.seg.nrrd")
    named.write_bytes(named.read_bytes().replace(b"gro?", "groß".encode("latin-1")))
    write_mask(masks / "P1.nii.gz", lesions[1])
    write_mask(masks / "P2.nii.gz", lesions[2]).rename(masks / os.fsdecode(b"P2 caf\xe9.nii.gz"))
    (deep := archive.joinpath(*(os.urandom(100).hex() for _ in range(17)))).mkdir(parents=True)
    (deep / "file").touch()
    (labels := tmp_path / "l.csv").write_text("patient_id,diagnosis\nP0\0,HCC\0\0\nP1,0\nP2,1\nMüller,1\n", "utf-8")

    either.env |= ASCII
    either("run", archive, "--masks", masks, "--labels", labels)
    assert [row["acquisition"] for row in either.export("stacks") if row["patient_id"] == "P1"] == ["9147483647"]
    assert sorted((row["patient_id"], row["diagnosis"]) for row in either.export("lesions")) == [
        ("P0", "1"),
        ("P1", "0"),
        ("P2", "1"),
    ]
    assert (len(either.export("features")), "Tumor groß" in str(either.export("lesions"))) == (3, True)
    assert either.problems() == {"folder-inaccessible": 1, "label-unmatched": 1, "too-few-patients": 1}


def test_a_corrupt_length_takes_no_memory(tmp_path):
    def element(group, number, length):
        return struct.pack("<HHL", group, number, length)

    sequence = element(8, 0x1140, 0xFFFFFFFF) + element(0xFFFE, 0xE000, 0xFFFFFFFF) + element(8, 0x1150, 0xF0000000)
    (path := tmp_path / "file").write_bytes(element(8, 0x60, 2) + b"CT" + sequence + bytes(200))
    tracemalloc.start()
    with pytest.raises(InputError):
        read_header(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_ids_and_birth_dates_are_not_stored_as_clinical_variables(hepaflow, tmp_path):
    private = {"D.O.B.": 471, "Geburtsdatum": 472, "PatNr": 473, "patnr": 474, "Kennung": 47500, "x": "110347"}
    clinical = {"Age": 61, "AFP": 1200, "HBsAg": "yes", "Bilirubin": 1.5}
    for name in "P1", "P2":
        write_study(tmp_path / "archive" / name, name, descriptions=["venous"])
    rows = [{"patient_id": "P1", "bdtt": 1, **private, **clinical}]
    rows.append(rows[0] | {"patient_id": "P2", "AFP": 7})
    hepaflow("run", tmp_path / "archive", "--labels", write_table(tmp_path / "l.csv", rows))
    for query in "SELECT max(clinical) FROM studies", "SELECT value FROM settings WHERE name LIKE 'sheet %'":
        stored = hepaflow.ask(query)
        assert {name for name in private | clinical if f'"{name}"' in stored} == {*clinical}
