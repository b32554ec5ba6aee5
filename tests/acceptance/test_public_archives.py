"""Real DICOM, as it was published."""

import warnings

import pytest
import SimpleITK as sitk

from tests.archives import datasets_in, write_seg
from tests.public import DATA, case, unpacked
from tests.radiomics.agreement import disagreements
from tests.radiomics.test_reference import reference
from tests.users import features_of, write_table

pytestmark = pytest.mark.public_data


def test_two_passes_in_one_series(hepaflow, tmp_path):
    archive, mask = unpacked("hcc-007/dicom.tar.xz"), DATA / "hcc-007/rough-tumour-mask.nii.gz"
    hepaflow("run", archive)
    stacks = hepaflow.export("stacks")
    assert [(row["phase"], row["acquisition"]) for row in stacks] == [
        ("unenhanced", "1"),
        ("unknown", "2"),
        ("unknown", "3"),
    ]
    row = {"mask": mask, "series_uid": stacks[2]["series_uid"]}
    hepaflow("run", archive, "--masks", write_table(tmp_path / "masks.csv", [row]))
    assert hepaflow.problems()["mask-ambiguous"] == 1
    hepaflow("run", archive, "--masks", write_table(tmp_path / "masks.csv", [row | {"acquisition": 3}]))
    assert [row["phase"] for row in hepaflow.export("features")] == ["unknown"]

    sheet = [row | {"phase": row["suggestion"]} for row in hepaflow.export("protocols")]
    hepaflow("run", archive, "--phases", write_table(tmp_path / "phases.csv", sheet))
    arterial, venous = hepaflow.export("features")
    assert (arterial["phase"], venous["phase"]) == ("arterial", "venous")
    assert disagreements(features_of(venous), reference("ct")["hcc-007/acquisition-3"]) == {}
    assert hepaflow.problems() == {"slices-too-thick": 1, "too-few-patients": 1}


@pytest.mark.parametrize("form", ["series", "seg"])
def test_a_liver_and_two_tumours_give_two_lesions(hepaflow, tmp_path, form):
    folder = unpacked("ircadb-17.tar.xz")
    if form == "seg":
        names = {"liver": "liver", "livertumor1": "first", "livertumor2": "second"}
        segments = {label: sitk.GetArrayFromImage(case(f"ircadb-17/{name}")[1]) for name, label in names.items()}
        with warnings.catch_warnings(action="ignore"):
            write_seg(tmp_path / "masks/seg.dcm", datasets_in(folder / "PATIENT_DICOM"), segments)
        hepaflow("run", folder / "PATIENT_DICOM", "--masks", tmp_path / "masks")
    else:
        hepaflow("run", folder, "--masks", folder / "MASKS_DICOM")
    expected = [reference("ct")[f"ircadb-17/livertumor{number}"] for number in (1, 2)]
    found = map(features_of, hepaflow.export("features"))
    assert [disagreements(*pair) for pair in zip(found, expected, strict=True)] == [{}, {}]
    assert hepaflow.problems() == {"phase-unknown": 1}


def test_structure_sets_in_the_archive(hepaflow):
    hepaflow("run", DATA / "sts-rtstruct")
    rows, expected = hepaflow.export("features"), reference("ct")
    assert [(row["patient_id"], row["lesion_id"]) for row in rows] == [
        (f"STS_0{n}", "GTV_Mass_CT") for n in ("08", "19")
    ]
    for row in rows:
        volume = expected[f"sts-rtstruct/{row['patient_id']}"]["original_shape_VoxelVolume"]
        assert float(row["original_shape_VoxelVolume"]) == pytest.approx(volume, rel=0.01)


def test_each_oddity_gives_a_volume_or_its_cause(hepaflow):
    folder = unpacked("dicom-oddities.tar.xz")
    hepaflow("run", folder)
    outcomes = {}
    for row in hepaflow.export("files"):
        outcomes.setdefault(row["folder"].rpartition("/")[2], set()).add(row["outcome"])
    assert {name: found - {"not-dicom"} for name, found in outcomes.items() if found != {"not-dicom"}} == {
        "ct-missing-slice": {"gantry-tilt"},
        "ct-same-position": {"bolus-tracking"},
        "ct-tilt": {"gantry-tilt"},
        "mr-jpeg-lossless": {"not-ct"},
        "ge-tilt-uneven": {"gantry-tilt"},
        "pydicom-data": {"too-few-slices", "duplicate", "not-hounsfield"},
        "dicom": {"used"},
    }
    assert sum(hepaflow.status()["files"].values()) == sum(file.is_file() for file in folder.rglob("*"))
    assert hepaflow.problems() == {"gantry-tilt": 3, "no-stack": 4, "phase-unknown": 1, "needs-mask": 1}
