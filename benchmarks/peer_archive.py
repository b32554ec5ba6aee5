"""What a user would otherwise write for an archive: SimpleITK and pyradiomics, a study to each of two processes."""

import csv
import pickle
import sys
from collections import defaultdict
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import pydicom
import SimpleITK as sitk

from benchmarks.peer_run import extractor_for


def study(extractor, root, folder):
    passes, rows = defaultdict(list), []
    for file in folder.iterdir():
        header = pydicom.dcmread(file, stop_before_pixels=True)
        passes[header.get("AcquisitionNumber")].append((float(header.ImagePositionPatient[2]), str(file)))
    masks = [sitk.ReadImage(file) for file in (root / "masks" / folder.name).iterdir()]
    for slices in passes.values():
        image = sitk.ReadImage([file for _, file in sorted(slices)])
        rows += [list(extractor.execute(image, mask).values()) for mask in masks]
    return rows


def main(root, params):
    with Pool(2) as pool, (root / "features.csv").open("w", newline="") as file:
        model = pickle.loads((root / "model.pickle").read_bytes())
        for rows in pool.imap(partial(study, extractor_for(params), root), (root / "archive").iterdir()):
            scores = model.predict_proba([[float(value) for value in row[-788:]] for row in rows])[:, 1]
            csv.writer(file).writerows([*row, score] for row, score in zip(rows, scores, strict=True))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
