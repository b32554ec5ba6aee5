"""Another package's kind of model, and what a user's own modules do not disturb."""

import pickle
import shutil
from collections import Counter
from pathlib import Path

from hepaflow import LSRClassifier
from tests.models.cohorts import by_version, give, write_patients
from tests.users import Hepaflow


def test_a_kind_is_one_file_and_one_registration(hepaflow, tmp_path):
    give(hepaflow, rows := write_patients(tmp_path, range(96), {"venous": 40}))
    by_lsr = hepaflow.export("predictions")
    (package := tmp_path / "package/nearest-1.dist-info").mkdir(parents=True)
    (package / "METADATA").write_text("Name: nearest\nVersion: 1")
    (package / "entry_points.txt").write_text("[hepaflow.models]\nnearest = nearest_mean:NearestMean")
    shutil.copy(Path(__file__).with_name("nearest_mean.py"), package.parent)
    hepaflow.env["PYTHONPATH"] = str(package.parent)
    (hepaflow.workspace / "hepaflow.toml").write_text("[nearest]\nfeatures = 1")
    assert "nearest.features: not a setting" in hepaflow("status", ok=False).stderr
    (hepaflow.workspace / "hepaflow.toml").write_text("[nearest]\nfeature = 1")

    assert "HCC, by the nearest mean (venous): scores 96 lesions" in give(hepaflow, rows, "nightly")
    assert by_version(hepaflow, "model", "standing", "validated") == {
        1: ("lsr", "champion", "1"),
        2: ("nearest", "champion", "1"),
    }
    scores = hepaflow.export("predictions")
    assert scores[::2] == by_lsr
    assert sum(int(own["call"]) == row["diagnosis"] for row, own in zip(rows, scores[1::2], strict=True)) > 88
    assert "<h2>HCC, by the nearest mean</h2>" in (hepaflow.workspace / "report.html").read_text()

    hepaflow("models", "export", "--out", tmp_path / "models")
    elsewhere = Hepaflow(tmp_path / "elsewhere")
    assert "nearest is not a kind of model" in elsewhere("models", "import", tmp_path / "models", ok=False).stderr
    elsewhere.env["PYTHONPATH"] = str(package.parent)
    elsewhere("models", "import", tmp_path / "models")
    give(elsewhere, rows[:2])
    assert [row["probability"] for row in elsewhere.export("predictions")] == [row["probability"] for row in scores[:4]]

    del hepaflow.env["PYTHONPATH"]
    (hepaflow.workspace / "hepaflow.toml").unlink()
    give(hepaflow, rows, "nightly")
    assert Counter(row["model"] for row in hepaflow.export("predictions")) == {"lsr": 96}


def test_a_pickle_records_the_public_name():
    data = pickle.dumps(LSRClassifier(penalty=2.0).fit([[0], [1], [2], [3]], [0, 0, 1, 1]))
    assert (b"workers" in data, pickle.loads(data).penalty_) == (False, 2)
