"""Small DICOM archives and masks, written as scanners and viewers write them."""

import re
import subprocess

import highdicom
import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid

from hepaflow.orchestrator.demo.phantoms import GRID, PHASES, Phantom, write_series
from tests.servers import program

NAMED = "Late art. phase", "P.Venous", "3 MIN DELAY"
UNNAMED = ("LIVER 3 PHASE (AP)",) * 3
PRIVATE = {"PatientName": "SECRET^NAME", "PatientBirthDate": "19470311"}


def write_study(folder, patient, seed=0, descriptions=NAMED, shifts=None, **tags):
    """A folder for each phase, named 0, 1 and 2. Returns each phase's voxels and lesion."""
    phantom, rendered = Phantom(seed, hcc=seed % 2 == 1), []
    for index, description in enumerate(descriptions):
        rendered.append(phantom.render(PHASES[index], shifts[index] if shifts else (0, 0, 0)))
        own = {"PatientID": patient, "StudyDate": "20240115", "SeriesNumber": index + 2, **PRIVATE}
        write_series(folder / str(index), rendered[-1][0], GRID, SeriesDescription=description, **own | tags)
    return rendered


def write_mask(path, inside, grid=GRID):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(grid.image(inside.astype(np.uint8)), path)
    return path


def datasets_in(folder):
    found = [pydicom.dcmread(file) for file in folder.iterdir()]
    return sorted(found, key=lambda dataset: dataset.ImagePositionPatient[2])


def series_uid(folder):
    return datasets_in(folder)[0].SeriesInstanceUID


def write_seg(path, images, segments, kind="BINARY"):
    """`segments` maps a name to its voxels. `liver` gets that organ's code, and others a mass's."""
    for image in images:
        for keyword in "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID":
            image.setdefault(keyword, "")
        image.setdefault("StudyTime", "")
        image.setdefault("StudyDate", "")
        image.setdefault("FrameOfReferenceUID", "1.2.3")
    descriptions = [
        highdicom.seg.SegmentDescription(
            number, name, codes.SCT.Tissue, codes.SCT.Liver if name == "liver" else codes.SCT.Mass, "MANUAL"
        )
        for number, name in enumerate(segments, 1)
    ]
    voxels = np.stack(list(segments.values()), axis=-1).astype(np.uint8)
    made = generate_uid(), 99, generate_uid(), 1, "hepaflow", "tests", "0", "0"
    path.parent.mkdir(parents=True, exist_ok=True)
    highdicom.seg.Segmentation(images, voxels, kind, descriptions, *made).save_as(path)
    return path


def errors_in(path):
    """As dciodvfy finds them."""
    said = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, errors="replace").stderr
    assert re.search("^(CTImage|Segmentation|ComprehensiveSR)$", said, re.MULTILINE), said
    return [line for line in said.splitlines() if line.startswith("Error")]
