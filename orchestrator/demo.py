"""`hepaflow demo`: a synthetic archive, and a run on it."""

import csv
import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from sqlalchemy import select

from db.errors import SetupError
from db.tables import sources
from orchestrator import commands
from orchestrator.phantoms import GRID, PHASES, Phantom, write_series
from orchestrator.progress import progress, say
from orchestrator.settings import load_settings
from orchestrator.workspace import open_site


def run_demo(workspace: Path, patients: int) -> None:
    # Whatever the environment names, phantoms never enter a real database, broker or store.
    settings = load_settings(workspace).model_copy(update={"database_url": None, "broker_url": None, "store": None})
    data = Path(os.path.normpath(settings.workspace / "synthetic"))
    with open_site(settings, create=True).engine.connect() as connection:
        foreign = any(not Path(path).is_relative_to(data) for path in connection.scalars(select(sources.c.path)))
    if foreign or load_settings(workspace).database_url not in (None, os.environ.get("HEPAFLOW_DATABASE_URL")):
        raise SetupError(f"{workspace} holds real data. Give the demo an empty folder with --workspace.")

    say("The demo's data are synthetic. Its scores say nothing about real patients.")
    rows = []
    with progress("Making liver phantoms", patients) as show:
        for number in range(patients):
            rows += _write_patient(data, number)
            show(number + 1)
    with (data / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("patient_id", "phase", "image", "mask", "diagnosis"), *rows])
    commands.run(settings, data / "manifest.csv")
    say("All of this came from synthetic phantoms.")


def _write_patient(data: Path, number: int) -> list[tuple[str, ...]]:
    phantom, patient_id = Phantom(number, hcc=number % 2 == 0), f"PHANTOM-{number + 1:04}"
    mask_file = data / "masks" / f"{patient_id}.nii.gz"
    if not mask_file.exists():
        for index, phase in enumerate(PHASES):
            voxels, lesion = phantom.render(phase)
            tags = {"PatientID": patient_id, "SeriesNumber": index + 2, "SeriesDescription": f"Liver {phase}"}
            write_series(data / "archive" / patient_id / phase, voxels, GRID, StudyDate="20240115", **tags)
        mask_file.parent.mkdir(exist_ok=True)
        sitk.WriteImage(GRID.image(lesion.astype(np.uint8)), mask_file)
    diagnosis = "HCC" if phantom.hcc else "non-HCC"
    return [(patient_id, p, f"archive/{patient_id}/{p}", f"masks/{mask_file.name}", diagnosis) for p in PHASES]
