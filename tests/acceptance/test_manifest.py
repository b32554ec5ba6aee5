"""`hepaflow run` on manifests, and the commands that follow it."""

import csv
import signal
import stat

import pyarrow.parquet
import pytest
import SimpleITK as sitk
from python_calamine import CalamineWorkbook

from hepaflow import extract
from tests.users import Hepaflow, features_of, small_case, wait_until, write_cohort, write_table


@pytest.fixture
def run(hepaflow, tmp_path):
    return lambda rows, *options, **keys: (
        hepaflow("run", write_table(tmp_path / "m.csv", rows), *options, **keys).stderr
    )


def test_only_what_changed_is_done_again(hepaflow, run, tmp_path):
    rows = write_cohort(tmp_path, 60)
    hepaflow.workspace.mkdir(mode=0o755)
    assert "Test AUC of lsr version" in (summary := run(rows))
    assert "SECRET" not in summary
    assert stat.S_IMODE(hepaflow.workspace.stat().st_mode) == 0o700
    jobs, before = hepaflow.jobs(), hepaflow.export("predictions")
    assert jobs == {("extract", "done"): 60, ("train", "done"): 1, ("predict", "done"): 2}
    assert sum(int(a["call"]) == b["diagnosis"] for a, b in zip(before, rows, strict=True)) > 52

    (tmp_path / rows[0]["image"]).touch()
    assert "no job was needed" in run(rows[::-1])
    assert hepaflow.jobs() == jobs

    sitk.WriteImage(sitk.BinaryDilate(sitk.ReadImage(tmp_path / rows[7]["mask"])), tmp_path / rows[7]["mask"])
    run(rows)
    assert hepaflow.jobs() - jobs == {("extract", "done"): 1, ("predict", "done"): 1}
    changed = [new["patient_id"] for new in hepaflow.export("predictions") if new not in before]
    assert changed == ["SECRET007"]
    assert len(hepaflow.export("predictions", "--all")) == 61
    assert features_of(hepaflow.export("features")[7]) == extract(
        tmp_path / rows[7]["image"], tmp_path / rows[7]["mask"]
    )


def test_the_order_in_which_patients_were_stored_changes_no_prediction(hepaflow, run, tmp_path):
    run(rows := write_cohort(tmp_path, 40))
    (other := Hepaflow(tmp_path / "other"))("run", write_table(tmp_path / "reversed.csv", rows[::-1]))
    assert hepaflow.export("predictions") == other.export("predictions")


def test_bad_rows_become_problems_and_the_rest_completes(hepaflow, run, tmp_path):
    rows, mask = write_cohort(tmp_path, 8), small_case(0)[1]
    (tmp_path / rows[0]["image"]).unlink()
    (tmp_path / rows[1]["image"]).write_text("not an image")
    sitk.WriteImage(mask * 0, tmp_path / rows[2]["mask"])
    mask.SetOrigin((500, 0, 0))
    sitk.WriteImage(mask, tmp_path / rows[3]["mask"])
    rows[4]["diagnosis"] = "HCC?"
    rows[5]["image"] = rows[5]["mask"]
    summary = run(rows)
    assert "SECRET" not in summary
    assert {row["code"]: row["patient_id"] for row in hepaflow.export("problems")} == {
        "image-missing": "SECRET000",
        "image-unreadable": "SECRET001",
        "mask-empty": "SECRET002",
        "mask-misplaced": "SECRET003",
        "value-unknown": "SECRET004",
        "image-is-mask": "SECRET005",
        "too-few-patients": "",
    }
    assert len(hepaflow.export("features")) == 3

    run(write_cohort(tmp_path, 8))
    assert (hepaflow.problems(), len(hepaflow.export("features"))) == ({"too-few-patients": 1}, 8)


def test_one_class_gives_features_and_no_model(hepaflow, run, tmp_path):
    assert "18 patients with HCC and 0 without" in run(
        [row | {"diagnosis": "HCC"} for row in write_cohort(tmp_path, 30)]
    )
    assert (len(hepaflow.export("features")), hepaflow.export("models")) == (30, [])
    assert "needs 10 of each" in hepaflow("train", "lsr", ok=False).stderr
    assert "No model" in hepaflow("predict", ok=False).stderr


def test_an_emptied_cell_takes_its_label_back_and_no_export_replaces_the_manifest(hepaflow, tmp_path):
    rows = write_cohort(tmp_path, 2)
    hepaflow("run", manifest := write_table(tmp_path / "m.csv", rows))
    hepaflow("run", write_table(manifest, [rows[0] | {"diagnosis": ""}, rows[1]]))
    assert [row["diagnosis"] for row in hepaflow.export("lesions")] == ["", "1"]
    assert "not replaced" in hepaflow("export", "lesions", "--out", manifest, ok=False).stderr
    assert "End it in .html" in hepaflow("report", "--out", hepaflow.workspace / "hepaflow.sqlite", ok=False).stderr


def test_a_run_that_cannot_start_or_use_anything_fails(hepaflow, run, tmp_path):
    assert "holds no workspace" in hepaflow("status", ok=False).stderr
    assert "does not exist" in hepaflow("run", tmp_path / "absent.csv", ok=False).stderr
    assert "image; mask" in run([{"picture": "a"}], ok=False)
    assert "Nothing in the source was usable" in run([{"image": "a.nii", "mask": "b.nii"}], ok=False)
    (hepaflow.workspace / "hepaflow.toml").write_text("slotz = 2")
    assert "slotz: not a setting" in hepaflow("status", ok=False).stderr
    (hepaflow.workspace / "hepaflow.toml").write_text('[labels]\n"LR-5" = true\nrequire_approval = true')
    assert "require_approval is a setting" in hepaflow("status", ok=False).stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_goes_on(hepaflow, run, tmp_path, how):
    rows = write_cohort(tmp_path, 400)
    process = hepaflow.start("run", write_table(tmp_path / "m.csv", rows), "--slots", 1)
    wait_until(lambda: hepaflow.ask("SELECT count(*) > 5 FROM features"))
    process.send_signal(how)
    assert process.wait() != 0
    first = hepaflow.export("jobs")
    assert 0 < sum(job["state"] == "done" for job in first) < 400
    run(rows)
    after = hepaflow.export("jobs")
    assert all(job in after for job in first if job["state"] == "done")
    assert (len(hepaflow.export("predictions")), hepaflow.problems()) == (400, {})


def test_each_set_of_phases_gets_a_model_and_no_phase_is_filled_in(hepaflow, run, tmp_path):
    run(write_cohort(tmp_path, 44, ["Arterial", "portal venous"])[1:])
    assert {row["phases"] for row in hepaflow.export("models")} == {"arterial+venous", "arterial", "venous"}
    assert hepaflow.export("predictions")[0]["phases"] == "venous"


def test_a_patient_keeps_a_split_and_a_copy_under_another_id_is_not_learned(hepaflow, run, tmp_path):
    rows = [row | {"split": "train"} for row in write_cohort(tmp_path, 3)]
    run(rows)
    run([rows[0] | {"split": "test"}, *rows[1:], rows[1] | {"patient_id": "twin", "split": "test"}])
    assert hepaflow.problems() == {"split-moved": 1, "same-images": 1, "too-few-patients": 1}
    lesions = hepaflow.export("lesions")
    assert (lesions[0]["split"], lesions[-1]["diagnosis"]) == ("train", "")


def test_a_challenger_serves_only_if_validation_allows(hepaflow, run, tmp_path):
    rows = write_cohort(tmp_path, 120)
    run(rows)
    assert "Nothing has changed" in hepaflow("train", "lsr").stderr
    train = {row["patient_id"] for row in hepaflow.export("lesions") if row["split"] == "train"}
    run([row | {"diagnosis": 1 - row["diagnosis"]} if row["patient_id"] in train else row for row in rows])
    hepaflow("train", "lsr")
    hepaflow("predict")
    assert [(row["standing"], row["validated"]) for row in hepaflow.export("models")] == [
        ("champion", "1"),
        ("declined", "0"),
    ]
    assert {row["version"] for row in hepaflow.export("predictions")} == {"1"}


def test_other_settings_get_their_own_features_and_model(hepaflow, run, tmp_path):
    rows, params = write_cohort(tmp_path, 40), tmp_path / "params.yaml"
    params.write_text("featureClass: {firstorder: [Mean, Variance]}")
    run(rows)
    run(rows, "--params", params)
    assert len(features_of(hepaflow.export("features")[0])) == 2
    assert {row["version"] for row in hepaflow.export("predictions")} == {"2"}
    assert "no job was needed" in run(rows)
    assert "no job was needed" in run(rows, "--params", "default")
    assert {row["version"] for row in hepaflow.export("predictions")} == {"1"}


def test_pyradiomics_batch_file_and_the_library_itself_as_a_job(hepaflow, run, tmp_path):
    (row,), params = write_cohort(tmp_path, 1), tmp_path / "params.yaml"
    params.write_text("imageType: {Square: {}}\nfeatureClass: {gldm: []}\nsetting: {gldm_a: 1}")
    batch = [{"ID": "case1", "Image": row["image"], "Mask": row["mask"], "Label": 1}]
    assert "gldm_a" in run(batch, "--params", params, ok=False)
    run(batch, "--params", params, "--engine", "pyradiomics")
    (found,) = hepaflow.export("features")
    assert found["patient_id"] == "case1"
    assert features_of(found) == extract(tmp_path / row["image"], tmp_path / row["mask"], params, engine="pyradiomics")


def test_ids_stay_text_in_every_format(hepaflow, run, tmp_path):
    ids = ["007", "<b>", "=1+1", "P1", "P10", "{=2}"]
    run([row | {"patient_id": name} for row, name in zip(write_cohort(tmp_path, 6), ids, strict=True)])
    for suffix in "csv", "xlsx", "parquet":
        hepaflow("export", "features", "--out", tmp_path / f"out.{suffix}")
    with (tmp_path / "out.csv").open() as file:
        assert [row["patient_id"] for row in csv.DictReader(file)] == [name.replace("=1", "'=1") for name in ids]
    sheet = CalamineWorkbook.from_path(tmp_path / "out.xlsx").get_sheet_by_index(0, load_merged_cells=False)
    assert [row[0] for row in sheet.to_python()[1:]] == ids
    table = pyarrow.parquet.read_table(tmp_path / "out.parquet")
    assert (table["patient_id"].to_pylist(), table.num_columns) == (ids, 792)


def test_the_demo_says_that_it_is_synthetic_and_keeps_away_from_real_data(hepaflow, run, tmp_path):
    hepaflow.set(models="lsr")
    summary = hepaflow("demo", "--patients", 40, "--workspace", tmp_path / "demo").stderr
    assert "synthetic" in summary
    assert "40 with a prediction" in summary
    run(write_cohort(tmp_path, 1))
    assert "holds real data" in hepaflow("demo", ok=False).stderr
