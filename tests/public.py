"""The public data beside the checkout, for tests and benchmarks."""

import csv
import gzip
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from filelock import FileLock

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
REFERENCE = DATA.parent / "reference"


def unpacked(archive):
    """The folder that holds an archive's files, unpacked once into the ignored cache."""
    folder = ROOT / ".cache" / "data" / archive.replace("/", "-").removesuffix(".tar.xz")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with tarfile.open(DATA / archive) as tar:
                tar.extractall(folder.with_suffix(".part"), filter="data")
            folder.with_suffix(".part").rename(folder)
    return next(folder.iterdir())


def read_with_itk(folder, acquisition=None):
    """A DICOM series as SimpleITK reads it, apart from our own reader."""
    reader = sitk.ImageSeriesReader()
    files = reader.GetGDCMSeriesFileNames(str(folder))
    if acquisition:
        import pydicom

        headers = [pydicom.dcmread(file, stop_before_pixels=True) for file in files]
        headers.sort(key=lambda header: header.ImagePositionPatient[2])
        files = [header.filename for header in headers if header.AcquisitionNumber == acquisition]
    reader.SetFileNames(files)
    return reader.Execute()


@cache
def case(name):
    """The image and the mask of a column of the reference tables."""
    collection, item = name.split("/")
    if collection == "ircadb-17":
        folder = unpacked("ircadb-17.tar.xz")
        return read_with_itk(folder / "PATIENT_DICOM"), read_with_itk(folder / "MASKS_DICOM" / item) > 0
    if collection == "hcc-007":
        series = next(unpacked("hcc-007/dicom.tar.xz").glob("*/4.*"))
        return read_with_itk(series, int(item[-1])), sitk.ReadImage(DATA / "hcc-007/rough-tumour-mask.nii.gz")
    if collection == "sts-rtstruct":
        return read_with_itk(DATA / name / "CT/image"), sitk.ReadImage(DATA / name / "CT_mask.nii.gz")
    if collection == "pyradiomics":
        return tuple(sitk.ReadImage(DATA / f"{name}_{part}.nrrd") for part in ("image", "label"))
    return tuple(sitk.ReadImage(DATA / collection / part / f"{item}.nii.gz") for part in ("image", "mask"))


def feature_table(name):
    with gzip.open(DATA / "radmlbench" / f"{name}.csv.gz", "rt") as file:
        rows = list(csv.DictReader(file))
    columns = [column for column in rows[0] if column not in ("ID", "Target")]
    table = np.array([[row[column] for column in columns] for row in rows], float)
    return table, np.array([float(row["Target"]) > 0 for row in rows])
