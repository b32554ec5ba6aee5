"""Nights on a growing cohort, and what a person may do with their models."""

import csv
import hashlib
import json
import zipfile
from datetime import datetime, timedelta

import pytest
import SimpleITK as sitk

from hepaflow.db.rows import set_setting
from tests.public import DATA
from tests.users import Hepaflow, small_case, wait_until, write_cohort, write_table


def standings(hepaflow):
    return [row["standing"] for row in hepaflow.export("models")]


@pytest.mark.public_data
def test_ten_nights_on_the_lung_nodules(cluster, tmp_path):
    with (DATA / "lidc-nodules/manifest.csv").open() as file:
        rows = [r | {part: DATA / "lidc-nodules" / r[part] for part in ("image", "mask")} for r in csv.DictReader(file)]
    patients, manifest = list(dict.fromkeys(row["patient_id"] for row in rows)), tmp_path / "m.csv"
    spoilt = set(patients[260:350])

    def grow(count, corrupt=False):
        own = [
            row | {"split": "train"} if row["patient_id"] in spoilt else row
            for row in rows
            if row["patient_id"] in patients[:count]
        ]
        wrong = (row["patient_id"] in spoilt and corrupt for row in own)
        write_table(
            manifest, [r | {"diagnosis": 1 - int(r["diagnosis"])} if w else r for r, w in zip(own, wrong, strict=True)]
        )
        return len(own)

    def ask(query):
        return cluster.ask(f"SELECT coalesce(json_agg(found), '[]') FROM ({query}) AS found")

    cluster.worker(2)
    grow(150)
    cluster("run", manifest)
    splits, outcomes, served = [], [], []
    for night, count in enumerate([170, 200, 200, 230, 260, 350, 350, 365, 380, 397], 1):
        lesions, last = grow(count, corrupt=night == 6), cluster.ask("SELECT max(id) FROM models")
        served.append(ask("SELECT * FROM predictions WHERE current ORDER BY lesion_id"))
        if night == 1:
            at = datetime.now() + timedelta(seconds=10)
            with cluster.engine.begin() as connection:  # As if one ran yesterday, so that a slow start catches up.
                set_setting(connection, "night", str(at.date() - timedelta(1)))
            schedulers = [cluster.node("scheduler", night_at=f"{at:%H:%M:%S}") for _ in range(2)]
            wait_until(lambda: cluster.count("runs WHERE night IS NOT NULL AND state = 'done'"))
            assert cluster.count("runs WHERE command = 'nightly'") == 1
            for scheduler in schedulers:
                scheduler.terminate()
        else:
            cluster("nightly")
        outcomes.append([row["standing"] for row in ask(f"SELECT standing FROM models WHERE id > {last}")])
        before, splits = splits, ask("SELECT * FROM splits")
        assert all(each in splits for each in before)
        assert cluster.ask("SELECT sum(attempts) FROM jobs WHERE kind = 'extract'") == lesions
        assert cluster.count("predictions WHERE current") == lesions
        if night == 6:
            assert "may be worse" in cluster.export("models")[-1]["decision"]
    print(outcomes)
    assert (outcomes[2], outcomes[5], len(splits)) == ([], ["declined"], 397)
    assert cluster.status()["last_night"]["state"] == "done"

    champion = cluster.ask("SELECT id FROM models WHERE standing = 'champion'")
    last = max(night for night, before in enumerate(served) if before[0]["model_id"] != champion)
    cluster("models", "rollback")
    restored = ask("SELECT * FROM predictions WHERE current ORDER BY lesion_id")
    assert (restored[: len(served[last])], len(restored)) == (served[last], 720)
    assert "no job was needed" in cluster("nightly").stderr
    assert standings(cluster).count("withdrawn") == 1


def test_approval_corrected_labels_flags_and_a_failed_night(hepaflow, tmp_path):
    rows, manifest = write_cohort(tmp_path, 130, contrast=100), tmp_path / "m.csv"
    hepaflow("run", write_table(manifest, rows[:120]))
    first = hepaflow.export("predictions")
    taught = hepaflow.export("training")
    assert {row["patient_id"] for row in taught} == {row["patient_id"] for row in first if row["split"] == "train"}

    (hepaflow.workspace / "hepaflow.toml").write_text("require_approval = true")
    corrected = next(row for row in rows if row["patient_id"] == taught[0]["patient_id"])
    corrected["diagnosis"] = "HCC?"
    sitk.WriteImage(small_case([129, 0], brightness=900)[0], tmp_path / rows[129]["image"])
    write_table(manifest, [row | {"diagnosis": ""} if n >= 120 else row for n, row in enumerate(rows)])
    summary = hepaflow("nightly").stderr
    for words in "version 2 awaits approval", "1 label that has since been corrected", "flagged out-of-range":
        assert words in summary
    assert (standings(hepaflow), hepaflow.export("predictions")[-1]["flags"]) == (
        ["champion", "awaiting"],
        "out-of-range",
    )

    hepaflow("models", "promote", 2)
    assert ({row["version"] for row in hepaflow.export("predictions")}, hepaflow.status()["warnings"]) == ({"2"}, [])
    hepaflow("models", "rollback")
    assert hepaflow.export("predictions")[:120] == first
    assert "no earlier champion" in hepaflow("models", "rollback", ok=False).stderr
    assert "--force" in hepaflow("models", "promote", 2, ok=False).stderr
    decisions = hepaflow.export("decisions")
    assert [bool(row["who"]) for row in decisions] == [False, False, True, True, True, True]
    assert json.loads(decisions[1]["figures"])["rivals"][0]["version"] == 1

    manifest.rename(tmp_path / "away")
    assert "not mounted" in hepaflow("nightly", ok=False).stderr
    assert "Last night: failed" in hepaflow("status").stdout
    assert len(hepaflow.export("predictions")) == 130


def test_a_model_travels_with_no_patient_data_and_is_measured_elsewhere(hepaflow, tmp_path):
    rows = write_cohort(tmp_path, 50)
    hepaflow("run", manifest := write_table(tmp_path / "m.csv", rows))
    hepaflow("models", "export", 1, "--out", file := tmp_path / "model.hepaflow")
    with zipfile.ZipFile(file) as content:
        parts = {name: content.read(name) for name in content.namelist()}
    assert all(json.loads(data) and b"SECRET" not in data and bytes(tmp_path) not in data for data in parts.values())
    assert "own version 1" in hepaflow("models", "import", file, ok=False).stderr

    elsewhere = Hepaflow(tmp_path / "elsewhere")
    elsewhere("models", "import", file)
    summary = elsewhere("run", manifest).stderr
    assert "External AUC of version 1" in summary and "on 50 lesions" in summary and "Training" not in summary
    ours, theirs = ([row["probability"] for row in each.export("predictions")] for each in (hepaflow, elsewhere))
    assert ours == theirs

    (third := Hepaflow(tmp_path / "third"))("run", write_table(tmp_path / "other.csv", rows[6:]))
    assert "External AUC of version 2" in third("models", "import", file).stderr
    assert (standings(third), {row["version"] for row in third.export("predictions")}) == (
        ["champion", "imported"],
        {"1"},
    )

    index, (name, model) = json.loads(parts.pop("hepaflow-model.json")), parts.popitem()
    shortened = json.dumps(json.loads(model) | {"weights": []}).encode()
    for artifact, data, why in (
        (name, model + b" ", "checksum"),
        (hashlib.sha256(shortened).hexdigest() + ".json", shortened, "fit"),
    ):
        with zipfile.ZipFile(file, "w") as content:
            content.writestr(
                "hepaflow-model.json", json.dumps(index | {"models": [index["models"][0] | {"artifact": artifact}]})
            )
            content.writestr(artifact, data)
        assert why in third("models", "import", file, ok=False).stderr
    assert "not a whole hepaflow model" in third("models", "import", manifest, ok=False).stderr
