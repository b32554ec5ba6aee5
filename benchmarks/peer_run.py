"""What a user would otherwise write for a manifest: pyradiomics in two processes, then scikit-learn."""

import csv
import logging
import sys
import warnings
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
from radiomics.featureextractor import RadiomicsFeatureExtractor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupShuffleSplit, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def extractor_for(params):
    logging.getLogger("radiomics").setLevel(logging.ERROR)
    extractor = RadiomicsFeatureExtractor(str(params))
    extractor.settings["additionalInfo"] = False
    return extractor


def features(extractor, folder, row):
    """None where pyradiomics fails, as it may on an image of two slices (see docs/radiomics.md)."""
    try:
        values = np.array(
            list(extractor.execute(str(folder / row["image"]), str(folder / row["mask"])).values()), float
        )
    except (IndexError, MemoryError):
        return None
    return values if np.isfinite(values).all() else None


def main(manifest, params):
    warnings.simplefilter("ignore")
    with manifest.open() as file:
        rows = list(csv.DictReader(file))
    with Pool(2) as pool:
        found = pool.map(partial(features, extractor_for(params), manifest.parent), rows, chunksize=8)
    rows, table = zip(*(pair for pair in zip(rows, found, strict=True) if pair[1] is not None), strict=True)
    table = np.array(table)
    labels, patients = (np.array([row[column] for row in rows]) for column in ("diagnosis", "patient_id"))
    train, test = next(GroupShuffleSplit(test_size=0.4, random_state=0).split(table, labels, patients))
    model = make_pipeline(StandardScaler(), LogisticRegression(l1_ratio=1, solver="liblinear"))
    grid = {"logisticregression__C": np.geomspace(0.01, 1, 10)}
    search = GridSearchCV(model, grid, scoring="neg_log_loss", cv=StratifiedGroupKFold(5), n_jobs=2)
    search.fit(table[train], labels[train], groups=patients[train])
    print(roc_auc_score(labels[test], search.predict_proba(table)[test, 1]))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
