import csv

import pytest

import hepaflow
from hepaflow.workers.radiomics.recipe import load_recipe
from tests.public import DATA, REFERENCE, case, unpacked
from tests.radiomics.agreement import disagreements

pytestmark = pytest.mark.public_data


def reference(table):
    with (REFERENCE / f"{table}.csv").open() as file:
        rows = list(csv.DictReader(file))
    return {name: {row["feature"]: float(row[name]) for row in rows} for name in list(rows[0])[1:]}


@pytest.mark.parametrize("table", ["plain", "ct"])
def test_all_cases_agree_with_pyradiomics(table):
    expected = reference(table)
    found = {name: hepaflow.extract(*case(name), REFERENCE / f"{table}.yaml") for name in expected}
    assert [len(features) for features in found.values()] == [788] * 20
    assert {name: bad for name in expected if (bad := disagreements(found[name], expected[name]))} == {}


def test_the_default_is_the_ct_parameter_file():
    assert load_recipe(None).digest == load_recipe(REFERENCE / "ct.yaml").digest
    assert load_recipe(None).digest != load_recipe(REFERENCE / "plain.yaml").digest


def test_dicom_folders_agree_under_the_default():
    ircadb, sarcoma, expected = unpacked("ircadb-17.tar.xz"), DATA / "sts-rtstruct/STS_008", reference("ct")
    found = hepaflow.extract(ircadb / "PATIENT_DICOM", ircadb / "MASKS_DICOM/livertumor2")
    assert disagreements(found, expected["ircadb-17/livertumor2"]) == {}
    found = hepaflow.extract(sarcoma / "CT/image", sarcoma / "CT_mask.nii.gz")
    assert disagreements(found, expected["sts-rtstruct/STS_008"]) == {}
