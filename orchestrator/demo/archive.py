"""`hepaflow demo`: a synthetic archive, and a run on it."""

import csv
import os
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from sqlalchemy import select

from hepaflow.db.errors import SetupError
from hepaflow.db.tables import sources
from hepaflow.orchestrator.demo.phantoms import GRID, PHASES, Phantom, write_series
from hepaflow.orchestrator.intake.request import Request
from hepaflow.orchestrator.kinds import KINDS
from hepaflow.orchestrator.progress import progress, say
from hepaflow.orchestrator.runs import running
from hepaflow.orchestrator.settings import load_settings
from hepaflow.orchestrator.workspace import open_site
from hepaflow.workers.imaging.phases import Phase


def run_demo(workspace: Path, patients: int) -> None:
    # Whatever the environment names, phantoms never enter a real database, broker or store.
    settings = load_settings(workspace).model_copy(update={"database_url": None, "broker_url": None, "store": None})
    # Unless told otherwise: every model, at the size that suits a CPU.
    small: dict[str, Any] = {"cnn": {"backbone": "resnet18"}, "detector": {"preset": "cpu", "epochs": 4}}
    small |= {"segmenter": []}  # The phantoms are too small and too plain for a network that knows real livers.
    unset = {name: value for name, value in small.items() if name not in settings.model_fields_set}
    settings = settings.model_copy(update=unset | {"models": settings.models or list(KINDS)})
    data = Path(os.path.normpath(settings.workspace / "synthetic"))
    with open_site(settings, create=True).engine.connect() as connection:
        foreign = any(not Path(path).is_relative_to(data) for path in connection.scalars(select(sources.c.path)))
    if foreign or load_settings(workspace).database_url not in (None, os.environ.get("HEPAFLOW_DATABASE_URL")):
        raise SetupError(f"{workspace} holds real data. Give the demo an empty folder with --workspace.")

    say("The demo's data are synthetic. Its scores say nothing about real patients.")
    with progress("Making liver phantoms", patients) as show:
        for number in range(patients):
            _write_patient(data, number)
            show(number + 1)
    with (data / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("patient_id", "diagnosis", "bdtt", "bilirubin"), *map(_labels, range(patients))])
    given = {"labels": data / "labels.csv", "masks": data / "masks", "boxes": data / "ducts"}
    running.run(settings, Request.of(data / "archive", settings.all_targets, **given, allow_missing=True))
    say("All of this came from synthetic phantoms.")


def _patient_id(number: int) -> str:
    return f"PHANTOM-{number + 1:04}"


def _phantom(number: int) -> Phantom:
    return Phantom(number, hcc=number % 2 == 0, ducts=(number // 2 % 3 + 1) * (number % 4 in (0, 3)))


def _labels(number: int) -> tuple[str, str, str, int]:
    phantom = _phantom(number)
    bilirubin = round(np.random.default_rng(number).lognormal(2.5 + 0.25 * phantom.ducts, 0.6))
    return _patient_id(number), "HCC" if phantom.hcc else "non-HCC", "yes" if phantom.ducts else "no", bilirubin


def _write_patient(data: Path, number: int) -> None:
    """The mask is drawn on the venous phase, and the liver lies elsewhere in the others."""
    patient_id, breaths = _patient_id(number), np.random.default_rng([number, len(PHASES)])
    mask_file = data / "masks" / f"{patient_id}-venous.nii.gz"
    if mask_file.exists():
        return
    masks = {}
    for index, phase in enumerate(PHASES):
        voxels, *masks[phase] = _phantom(number).render_all(phase, tuple(breaths.uniform(-1, 1, 3) * (1, 2, 4)))
        tags = {"PatientID": patient_id, "SeriesNumber": index + 2, "SeriesDescription": f"Liver {phase}"}
        write_series(data / "archive" / patient_id / phase, voxels, GRID, StudyDate="20240115", **tags)
    lesion, ducts = masks[Phase.VENOUS]
    for file, inside in (data / "ducts" / mask_file.name, ducts), (mask_file, lesion):
        file.parent.mkdir(exist_ok=True)
        if inside.any():
            sitk.WriteImage(GRID.image(inside.astype(np.uint8)), file)
