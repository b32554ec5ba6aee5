"""Questions that users define in hepaflow.toml."""

import csv
from collections import Counter

import numpy as np
import pytest

from hepaflow.db import tables
from hepaflow.orchestrator.datasets.splits import SHARES, assign_splits
from tests.archives import write_mask, write_study
from tests.models.cohorts import by_version, give, write_patients
from tests.public import DATA
from tests.users import Hepaflow, write_table


@pytest.mark.public_data
def test_a_second_target_is_learned_from_the_stored_features(hepaflow, tmp_path):
    with (DATA / "lidc-nodules/manifest.csv").open() as file:
        rows = [r | {part: DATA / "lidc-nodules" / r[part] for part in ("image", "mask")} for r in csv.DictReader(file)]
    hepaflow("run", manifest := write_table(tmp_path / "m.csv", rows))
    first, features = hepaflow.export("predictions"), hepaflow.export("features")
    dense = {(row["patient_id"], row["lesion_id"]): float(row["original_firstorder_Mean"]) > -300 for row in features}
    write_table(manifest, [row | {"Solid": dense[row["patient_id"], row["lesion_id"]]} for row in rows])
    hepaflow.define('[targets.solid]\ncolumn = "Solid"')
    assert "solid, by radiomics and LSR (single): scores 720 lesions" in hepaflow("nightly").stderr
    assert hepaflow.jobs()["extract", "done"] == 720
    assert by_version(hepaflow, "task", "standing", "validated") == {
        1: ("hcc", "champion", "1"),
        2: ("solid", "champion", "1"),
    }
    scores = hepaflow.export("predictions")
    assert [row for row in scores if row["task"] == "hcc"] == first
    calls = [int(row["call"]) == dense[row["patient_id"], row["lesion_id"]] for row in scores if row["task"] == "solid"]
    assert np.mean(calls) > 0.9
    assert "<h2>solid, by radiomics and LSR</h2>" in (hepaflow.workspace / "report.html").read_text()


def test_a_target_has_its_own_words_and_keeps_its_models_while_it_is_removed(hepaflow, tmp_path):
    rows = write_patients(tmp_path, range(64), {"venous": 50})
    rows = [row | {"Edmondson grade": (1, 3, 2, 4)[n % 4], "grade": "other"} for n, row in enumerate(rows)]
    rows[0]["Edmondson grade"], rows[1]["Edmondson grade"] = "Not graded", "5"
    table = (
        '[targets.grade]\ncolumn = "Edmondson grade"\npositive = [3, 4]\nnegative = [1, 2]\nexclude = ["not graded"]'
    )
    hepaflow.define(table)
    give(hepaflow, rows)
    assert [row["grade"] for row in hepaflow.export("lesions")[:4]] == ["", "", "0", "1"]
    assert [(row["code"], "[targets.grade]" in row["remedy"]) for row in hepaflow.export("problems")] == [
        ("value-unknown", True)
    ]
    both = hepaflow.export("predictions")
    assert Counter(row["task"] for row in both) == {"hcc": 64, "grade": 64}

    hepaflow("models", "export", "--target", "grade", "--out", tmp_path / "models")
    elsewhere = Hepaflow(tmp_path / "elsewhere")
    assert "Add [targets.grade]" in elsewhere("models", "import", tmp_path / "models", ok=False).stderr
    hepaflow.define("")
    give(hepaflow, rows)
    assert hepaflow.export("predictions") == [row for row in both if row["task"] == "hcc"]
    hepaflow.define(table + '\nlevel = "study"')
    assert "needs another name" in hepaflow("nightly", ok=False).stderr
    hepaflow.define(table)
    assert "no job was needed" in give(hepaflow, rows)
    assert hepaflow.export("predictions") == both


def test_a_study_s_largest_lesion_stands_for_it(hepaflow, tmp_path):
    rows = [row | {"lesion_id": "a"} for row in write_patients(tmp_path, range(64), {"venous": 50})]
    (other,) = write_patients(tmp_path, [65], {"venous": 50})
    rows.append(other | {"patient_id": "P000", "lesion_id": "b", "split": "train"})
    hepaflow.define('[targets.recurrence]\nlevel = "study"')
    give(hepaflow, [row | {"recurrence": row["diagnosis"] if row["lesion_id"] == "a" else ""} for row in rows])
    scores = [row for row in hepaflow.export("predictions") if row["task"] == "recurrence"]
    assert (len(scores), {row["lesion_id"] for row in scores}) == (64, {""})
    volumes = [float(row["original_shape_MeshVolume"]) for row in hepaflow.export("features")[:2]]
    inputs = hepaflow.ask("SELECT inputs FROM predictions WHERE lesion_id IS NULL AND study_id = 1")
    largest = "ab"[np.argmax(volumes)]
    assert int(inputs) == hepaflow.ask(
        f"SELECT job_id FROM outlines JOIN lesions ON lesions.id = lesion_id WHERE study_id = 1 AND code = '{largest}'"
    )


def test_a_sheet_may_hold_one_target_alone(hepaflow, tmp_path):
    write_mask(tmp_path / "masks/P1.nii.gz", write_study(tmp_path / "archive", "P1", descriptions=["venous"])[0][1])
    hepaflow.define('[targets.mvi]\ncolumn = "MVI"')
    for name, cells in ("a", {"diagnosis": "HCC"}), ("b", {"mvi": "Present"}):
        sheet = write_table(tmp_path / f"{name}.csv", [{"patient_id": "P1", **cells}])
        hepaflow("run", tmp_path / "archive", "--masks", tmp_path / "masks", "--labels", sheet)
    assert [(row["diagnosis"], row["mvi"]) for row in hepaflow.export("lesions")] == [("1", "1")]
    write_table(sheet, [{"patient_id": "P1", "mvi": ""}])
    hepaflow("nightly")
    assert [(row["diagnosis"], row["mvi"]) for row in hepaflow.export("lesions")] == [("1", "")]
    hepaflow.define("")
    hepaflow("run", tmp_path / "archive")
    assert "mvi" not in hepaflow.export("lesions")[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[targets.mvi]\npositive = [1]", "give both positive and negative"),
        ('[targets.mvi]\npositive = ["M1"]\nnegative = ["m1"]', "both positive and negative"),
        ('[targets.mvi]\ncolumns = "MVI"', "targets.mvi.columns: not a setting"),
        ("[targets.split]", "names another column"),
        ('[targets.mvi]\nmodels = ["svm"]', "svm is not a kind of model"),
    ],
)
def test_a_faulty_definition_is_refused(hepaflow, text, words):
    hepaflow.define(text)
    assert words in hepaflow("status", ok=False).stderr


@pytest.mark.parametrize("seed", range(5))
def test_splits_are_balanced_on_every_target(site, seed):
    chance = np.random.default_rng(seed)
    answers = {"hcc": chance.random(200) < 0.5, "bdtt": chance.random(200) < chance.uniform(0.1, 0.6)}
    with site.engine.begin() as connection:
        people = [{"id": n + 1, "key": f"{seed} {n}", "code": ""} for n in range(200)]
        connection.execute(tables.patients.insert(), people)
        connection.execute(tables.studies.insert(), [each | {"patient_id": each["id"]} for each in people])
        said = ((task, n + 1, bool(value)) for task, own in answers.items() for n, value in enumerate(own))
        rows = [
            {"study_id": n, "lesion_code": "", "task": task, "value": value, "origin": ""} for task, n, value in said
        ]
        connection.execute(tables.labels.insert(), rows)
        assign_splits(connection)
        dealt = np.array([split for _, split in sorted(connection.execute(tables.splits.select()))])
    for members in (own == value for own in answers.values() for value in (True, False)):
        for split, share in SHARES.items():
            assert (dealt[members] == split).sum() == pytest.approx(share * members.sum(), abs=2)
