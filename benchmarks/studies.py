"""From DICOM files to predictions, beside a two-process script of SimpleITK, pyradiomics and scikit-learn."""

import pickle
import shutil
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.archives import hcc_series, repeat
from benchmarks.timing import command, duration, header, race, row, verdict
from tests.public import DATA, REFERENCE, case, unpacked
from tests.users import Hepaflow, features_of, write_cohort, write_table

COPIES = 40


def hcc(folder):
    """The mask is drawn on the venous pass. We carry it to the arterial one; the script applies it as it is."""
    series = repeat(hcc_series(), folder / "archive", COPIES)
    shutil.copy(DATA / "hcc-007/rough-tumour-mask.nii.gz", folder / "tumour.nii.gz")
    phases = [
        {"series_uid": uid, "acquisition": number, "phase": phase}
        for uid in series
        for number, phase in ((2, "arterial"), (3, "venous"))
    ]
    return series, {"tumour": 3}, ("--phases", write_table(folder / "phases.csv", phases))


def ircadb(folder):
    series = repeat(sorted((unpacked("ircadb-17.tar.xz") / "PATIENT_DICOM").iterdir()), folder / "archive", COPIES)
    for name in (names := ("livertumor1", "livertumor2")):
        sitk.WriteImage(case(f"ircadb-17/{name}")[1], folder / f"{name}.nii.gz")
    phases = [{"series_uid": uid, "phase": "venous"} for uid in series]
    return series, dict.fromkeys(names, ""), ("--phases", write_table(folder / "phases.csv", phases))


def trained_model(folder):
    """What it was trained on does not matter to the time."""
    (hepaflow := Hepaflow(folder / "trainer"))(
        "run", write_table(folder / "m.csv", write_cohort(folder, 40, ["venous"]))
    )
    hepaflow("models", "export", "--out", folder / "model")
    table = np.array([list(features_of(each).values()) for each in hepaflow.export("features")])
    (folder / "model.pickle").write_bytes(
        pickle.dumps(make_pipeline(StandardScaler(), LogisticRegression()).fit(table, np.arange(40) % 2))
    )
    return folder / "model"


def main():
    header("Studies", "hepaflow", "Script", "Ratio", "Studies an hour on each core", "The script's")
    for title, prepare in ("hcc-007", hcc), ("ircadb-17", ircadb):
        with tempfile.TemporaryDirectory() as name:
            series, masks, options = prepare(folder := Path(name))
            rows = []
            for number, uid in enumerate(series):
                (own := folder / "masks" / str(number)).mkdir(parents=True)
                for mask, acquisition in masks.items():
                    copy = shutil.copy(folder / f"{mask}.nii.gz", own)
                    rows.append({"mask": copy, "series_uid": uid, "acquisition": acquisition})
            (hepaflow := Hepaflow(folder / "workspace", slots=2))("models", "import", trained_model(folder))
            arguments = "run", folder / "archive", "--masks", write_table(folder / "masks.csv", rows), *options
            script = command("python", "-m", "benchmarks.peer_archive", folder, REFERENCE / "ct.yaml")
            ours, theirs = race(partial(hepaflow, *arguments), script, seconds=1, warm=False)
            assert (len(hepaflow.export("features")), len(hepaflow.export("predictions"))) == (2 * COPIES, len(rows))
            hourly = (f"{3600 * COPIES / 2 / seconds:,.0f}" for seconds in (ours, theirs))
            row(f"{title} × {COPIES}", duration(ours), duration(theirs), verdict(theirs / ours, 15), *hourly)
