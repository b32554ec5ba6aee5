"""Large archives, made of real studies repeated under new ids."""

import io
import os
from pathlib import Path

import pydicom

from tests.public import unpacked

_IDS = "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"


def hcc_series():
    return sorted(next(unpacked("hcc-007/dicom.tar.xz").glob("*/4.*")).iterdir())


def repeat(files, root, copies, pixels=True):
    """Writes root/N/… for each copy, and returns each copy's series UID.

    Without `pixels`, each file keeps its whole real header but has 16 × 16 pixels, so that 200,000 fit on a disk.
    """
    for file in files:
        dataset = pydicom.dcmread(file)
        for keyword in _IDS:
            dataset[keyword].value = "1.2.9.1000000." + dataset[keyword].value[-40:].lstrip(".0")
        dataset.PatientID = "P1.2.9.1000000."
        if not pixels:
            dataset.Rows, dataset.Columns, dataset.PixelData = 16, 16, bytes(512)
        dataset.save_as(data := io.BytesIO())
        for number in range(copies):
            (folder := Path(root, str(number))).mkdir(parents=True, exist_ok=True)
            (folder / file.name).write_bytes(_renamed(data.getvalue(), number))
    os.sync()
    return [_renamed(dataset.SeriesInstanceUID.encode(), number).decode() for number in range(copies)]


def _renamed(data, number):
    return data.replace(b"1.2.9.1000000.", b"1.2.9.%d." % (1000000 + number))
