"""Which model serves, case by case."""

import re
from collections import Counter

import pytest
import SimpleITK as sitk
from sklearn.metrics import roc_auc_score

from tests.models.cohorts import by_version, give, inverted, write_patients
from tests.users import Hepaflow, write_table


def serving(hepaflow):
    return Counter(row["phases"] for row in hepaflow.export("predictions"))


def test_a_validated_model_serves_before_one_with_a_better_auc_in_its_folds(hepaflow, tmp_path):
    misleading = {"train": 200, "validation": 0, "test": 0}
    summary = give(hepaflow, write_patients(tmp_path, range(160), {"venous": 25, "delayed": misleading}))
    models = {row["phases"]: row for row in hepaflow.export("models")}
    assert float(models["delayed"]["cv_auc"]) > float(models["venous"]["cv_auc"])
    assert (models["delayed"]["validated"], models["venous"]["validated"]) == ("0", "1")
    assert serving(hepaflow) == {"venous": 160}
    assert re.findall(r"HCC, by .*\((.+)\): scores (\d+) lesions", summary) == [("venous", "160")]


def test_a_model_that_kept_no_feature_never_serves(hepaflow, tmp_path):
    rows = write_patients(tmp_path, range(48), {"arterial": 80, "venous": 0})
    give(hepaflow, rows + write_patients(tmp_path, range(100, 103), {"venous": 0}))
    (useless,) = (row for row in hepaflow.export("models") if row["phases"] == "venous")
    assert (useless["kept"], useless["standing"], len(hepaflow.export("predictions"))) == ("0", "declined", 48)
    assert [(row["code"], "kept no feature" in row["reason"]) for row in hepaflow.export("problems")] == [
        ("no-model", True)
    ] * 3
    assert "cannot serve" in hepaflow("models", "promote", useless["version"], "--force", ok=False).stderr


def test_a_model_s_figures_and_its_service_follow_today_s_validation_labels(hepaflow, tmp_path):
    give(hepaflow, rows := write_patients(tmp_path, range(96), {"venous": 40}))
    first, ((auc,),) = hepaflow.export("predictions"), by_version(hepaflow, "validation_auc").values()
    summary = give(hepaflow, inverted(rows, "validation"))
    ((validated, now),) = by_version(hepaflow, "validated", "validation_auc").values()
    assert (validated, float(now)) == ("0", pytest.approx(1 - float(auc)))
    assert (hepaflow.export("predictions"), hepaflow.problems()) == ([], {"no-model": 96})
    assert "no better than chance on the validation patients" in summary
    assert f"{float(auc):.3f}" not in re.sub(r'src=".*?"', "", (hepaflow.workspace / "report.html").read_text())
    give(hepaflow, rows)
    assert hepaflow.export("predictions") == first


def test_a_model_that_failed_does_not_displace_one_that_waits(hepaflow, tmp_path):
    hepaflow.set(require_approval=True)
    give(hepaflow, rows := write_patients(tmp_path, range(96), {"venous": 60}))
    summary = give(hepaflow, inverted(rows, "train"), "nightly")
    assert by_version(hepaflow, "standing", "corrected") == {1: ("awaiting", "48"), 2: ("declined", "0")}
    assert "awaiting lsr version 1 was trained on 48 labels that have since been corrected" in summary
    assert "Version 1 awaits approval" in hepaflow.export("problems")[0]["reason"]


def test_the_first_model_of_its_phases_is_rolled_back_and_its_data_stay_withdrawn(hepaflow, tmp_path):
    give(hepaflow, write_patients(tmp_path, range(96), {"venous": 20}))
    first = hepaflow.export("predictions")
    hepaflow.set(require_approval=True)
    give(hepaflow, rows := write_patients(tmp_path, range(96), {"venous": 20, "arterial": 90}))
    (number,) = (key for key, own in by_version(hepaflow, "phases").items() if own == ("arterial",))
    hepaflow("models", "promote", number)
    assert serving(hepaflow) == {"arterial": 96}
    hepaflow("models", "rollback")
    assert hepaflow.export("predictions") == first

    hepaflow.set(require_approval=False)
    give(hepaflow, [row | {"patient_id": "renamed"} if row["patient_id"] == "P000" else row for row in rows], "nightly")
    arterial = [row for row in hepaflow.export("models") if row["phases"] == "arterial"]
    assert [row["standing"] for row in arterial] == ["withdrawn", "declined"]
    assert f"same data as version {number}" in arterial[1]["decision"]


def test_swapped_phases_mark_a_champion_and_bring_a_challenger(hepaflow, tmp_path):
    hepaflow.set(require_approval=True)
    give(hepaflow, rows := write_patients(tmp_path, range(96), {"arterial": 60, "delayed": 25}))
    (number,) = (key for key, own in by_version(hepaflow, "phases").items() if own == ("arterial",))
    hepaflow("models", "promote", number)
    (before,) = by_version(hepaflow, "validation_auc")[number]
    other = {"arterial": "delayed", "delayed": "arterial"}
    summary = give(hepaflow, [row | {"phase": other[row["phase"]]} for row in rows])
    changed, auc = by_version(hepaflow, "changed", "validation_auc")[number]
    assert (changed, float(auc) < float(before)) == ("48", True)
    assert f"version {number} was trained on 48 samples since changed or gone" in summary
    assert Counter(row["phases"] for row in hepaflow.export("models"))["arterial"] == 2


def test_the_export_marks_training_rows_and_gives_their_out_of_fold_scores(hepaflow, tmp_path):
    give(hepaflow, rows := write_patients(tmp_path, range(64), {"venous": 15}))
    pairs = list(zip(rows, hepaflow.export("predictions"), strict=True))
    assert all(
        (row["split"] == "train") == (own["trained_on"] == "1") == bool(own["out_of_fold"]) for row, own in pairs
    )
    held_out = [(row["diagnosis"], float(own["out_of_fold"])) for row, own in pairs if own["out_of_fold"]]
    assert roc_auc_score(*zip(*held_out, strict=True)) == pytest.approx(float(hepaflow.export("models")[0]["cv_auc"]))


def test_all_of_a_target_s_champions_travel(hepaflow, tmp_path):
    rows = write_patients(tmp_path, range(96), {"arterial": 30, "venous": 30, "delayed": 30})
    give(hepaflow, rows)
    hepaflow("models", "export", "--out", tmp_path / "models")
    (elsewhere := Hepaflow(tmp_path / "elsewhere"))("models", "import", tmp_path / "models")
    partial = [row | {"diagnosis": ""} for row in rows[:6] if row["phase"] != "delayed"]
    elsewhere("run", write_table(tmp_path / "new.csv", partial))
    assert (len(elsewhere.export("models")), len(elsewhere.export("predictions"))) == (7, 2)
    elsewhere("models", "import", tmp_path / "models")
    assert len(elsewhere.export("models")) == 7


def test_another_limit_on_thickness_redoes_only_the_stacks_that_it_concerns(hepaflow, tmp_path):
    rows = write_patients(tmp_path, range(3), {"venous": 0})
    for part in "image", "mask":
        (thick := sitk.ReadImage(tmp_path / rows[0][part])).SetSpacing((0.9, 0.9, 8))
        sitk.WriteImage(thick, tmp_path / rows[0][part])
    for limit, extracted, usable in (7.5, 2, 2), (10, 3, 3), (5, 3, 2), (10, 3, 3):
        hepaflow.set(max_slice_thickness=limit)
        give(hepaflow, rows)
        assert (hepaflow.jobs()["extract", "done"], len(hepaflow.export("features"))) == (extracted, usable)
        assert hepaflow.problems()["slices-too-thick"] == 3 - usable
