"""From DICOM files to stored features, beside a two-process script of SimpleITK and pyradiomics."""

import shutil
import tempfile
from pathlib import Path

import SimpleITK as sitk

from benchmarks.archives import hcc_series, repeat
from benchmarks.timing import command, duration, fresh_run, header, race, row, verdict
from tests.public import DATA, REFERENCE, case, unpacked
from tests.users import write_table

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
    return series, dict.fromkeys(names, ""), ()


def main():
    header("Studies", "Extractions", "hepaflow", "Script", "Ratio")
    for title, prepare in ("hcc-007", hcc), ("ircadb-17", ircadb):
        with tempfile.TemporaryDirectory() as name:
            series, masks, options = prepare(folder := Path(name))
            rows = []
            for number, uid in enumerate(series):
                (own := folder / "masks" / str(number)).mkdir(parents=True)
                for mask, acquisition in masks.items():
                    copy = shutil.copy(folder / f"{mask}.nii.gz", own)
                    rows.append({"mask": copy, "series_uid": uid, "acquisition": acquisition})
            run = fresh_run(folder / "archive", "--masks", write_table(folder / "masks.csv", rows), *options)
            assert f"{2 * COPIES} extract jobs" in run().stderr.decode()
            script = command("python", "-m", "benchmarks.peer_archive", folder, REFERENCE / "ct.yaml")
            ours, theirs = race(run, script, seconds=1, warm=False)
            row(f"{title} × {COPIES}", 2 * COPIES, duration(ours), duration(theirs), verdict(theirs / ours, 15))
