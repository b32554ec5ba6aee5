"""`compare --table` on the radMLBench tables, beside scikit-learn's tuned L1 model on the same folds."""

import csv
import gzip
import io
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.timing import command, duration, header, row
from hepaflow.workers.learning.folds import grouped_folds
from tests.public import DATA, feature_table
from tests.users import write_table

TABLES = "WORC-Liver", "WORC-Lipo", "Huang2023", "HCC-TACE-Seg"


def compare(path, *options):
    output = command("hepaflow", "compare", "--table", path, "--target", "Target", "--slots", 2, *options)().stdout
    return list(csv.DictReader(io.StringIO(output.decode())))


def scikit_learn(name, scoring):
    table, labels = feature_table(name)
    folds, aucs = grouped_folds(labels, np.arange(labels.size), seed=0), []
    model = make_pipeline(StandardScaler(), LogisticRegression(l1_ratio=1, solver="liblinear", random_state=0))
    inner = StratifiedKFold(5, shuffle=True, random_state=0)
    search = GridSearchCV(model, {"logisticregression__C": np.geomspace(0.01, 10, 10)}, scoring=scoring, cv=inner)
    for fold in range(5):
        with warnings.catch_warnings(action="ignore"):
            search.fit(table[folds != fold], labels[folds != fold])
        aucs.append(roc_auc_score(labels[folds == fold], search.decision_function(table[folds == fold])))
    return np.mean(aucs)


def shuffled(path, seed):
    with gzip.open(path, "rt") as file, tempfile.TemporaryDirectory() as folder:
        rows = list(csv.DictReader(file))
        targets = np.random.default_rng(seed).permutation([each["Target"] for each in rows])
        mixed = write_table(Path(folder, "t.csv"), [r | {"Target": t} for r, t in zip(rows, targets, strict=True)])
        return float(compare(mixed, "--only", "volume")[0]["auc"])


def main():
    titles = "LSR", "scikit-learn, tuned by log-loss", "Tuned by AUC", "LSR, mean of ten shuffles"
    header("Table", "The 8 × 3 grid", *titles)
    found = []
    for name in TABLES:
        began, path = time.perf_counter(), DATA / f"radmlbench/{name}.csv.gz"
        ours, seconds = float(compare(path)[0]["mean_fold_auc"]), time.perf_counter() - began
        by_chance = np.mean([shuffled(path, seed) for seed in range(10)])
        found.append([ours, scikit_learn(name, "neg_log_loss"), scikit_learn(name, "roc_auc"), by_chance])
        row(name, duration(seconds), *(f"{auc:.3f}" for auc in found[-1]))
    row("Mean", "", *(f"{auc:.3f}" for auc in np.mean(found, axis=0)))
