"""The whole job on 720 real lung nodules."""

import csv
import re
import shutil
import warnings

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hepaflow import LSRClassifier
from tests.public import DATA
from tests.users import Hepaflow, features_of, write_table

pytestmark = [pytest.mark.public_data, pytest.mark.xdist_group("nodules")]

MANIFEST = DATA / "lidc-nodules/manifest.csv"


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    hepaflow = Hepaflow(tmp_path_factory.mktemp("nodules"))
    hepaflow.summary = hepaflow("run", MANIFEST).stderr
    return hepaflow


def reported_auc(summary):
    return float(re.search(r"Test AUC of lsr version 1: ([\d.]+) \(95% CI", summary)[1])


def test_every_nodule_is_predicted_and_the_reported_auc_is_true(done):
    predictions, lesions = done.export("predictions"), done.export("lesions")
    assert (len(predictions), len(done.export("features")), done.problems()) == (720, 720, {})
    assert len({(row["patient_id"], row["split"]) for row in predictions}) == 397
    pairs = zip(lesions, predictions, strict=True)
    tested = [(int(lesion["diagnosis"]), float(row["probability"])) for lesion, row in pairs if row["split"] == "test"]
    assert reported_auc(done.summary) == round(roc_auc_score(*zip(*tested, strict=True)), 3) > 0.85
    assert "no job was needed" in done("run", MANIFEST).stderr


def test_lsr_is_as_good_as_scikit_learn_on_the_same_folds(done):
    table = np.array([list(features_of(row).values()) for row in done.export("features")])
    labels, patients = np.array([(row["diagnosis"], row["patient_id"]) for row in done.export("lesions")]).T
    model = make_pipeline(StandardScaler(), LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0))
    grid = {"logisticregression__C": np.geomspace(0.01, 0.5, 6)}
    rivals = LSRClassifier(), GridSearchCV(model, grid, scoring="neg_log_loss", cv=GroupKFold(5))
    scores = np.empty((2, labels.size))
    for train, test in StratifiedGroupKFold(5, shuffle=True, random_state=0).split(table, labels, patients):
        for own, rival in zip(scores, rivals, strict=True):
            with warnings.catch_warnings(action="ignore"):
                rival.fit(table[train], labels[train], groups=patients[train])
            own[test] = rival.predict_proba(table[test])[:, 1]
    ours, theirs = (roc_auc_score(labels, own) for own in scores)
    print(f"LSR {ours:.4f}, scikit-learn {theirs:.4f}")
    assert ours == pytest.approx(theirs, abs=0.01)
    assert ours > 0.91


def test_a_cluster_gives_the_same_results(done, cluster):
    for _ in range(2):
        cluster.start("worker", "cpu", "--slots", 1)
    cluster("run", MANIFEST)
    assert len({job["worker"] for job in cluster.export("jobs")}) == 2
    for table in "features", "predictions":
        assert sorted(map(str, cluster.export(table))) == sorted(map(str, done.export(table)))


def test_shuffled_labels_give_chance(tmp_path):
    with MANIFEST.open() as file:
        rows = [row | {part: MANIFEST.parent / row[part] for part in ("image", "mask")} for row in csv.DictReader(file)]
    Hepaflow(tmp_path / "unlabelled")("run", write_table(tmp_path / "m.csv", [r | {"diagnosis": ""} for r in rows]))
    aucs = []
    for seed in range(5):
        labels = np.random.default_rng(seed).permutation([row["diagnosis"] for row in rows])
        manifest = write_table(tmp_path / "m.csv", [r | {"diagnosis": d} for r, d in zip(rows, labels, strict=True)])
        shutil.copytree(tmp_path / "unlabelled", tmp_path / str(seed))
        summary = (shuffled := Hepaflow(tmp_path / str(seed)))("run", manifest).stderr
        (model,) = shuffled.export("models")
        assert (model["validated"], "Test AUC" in summary) == ("0", not model["unsound"])
        aucs.append(float(model["validation_auc"]))
    print(aucs)
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.05)
