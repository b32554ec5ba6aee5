"""The passes of the public studies as volumes, with the phases that `raw-studies/phases.csv` gives them."""

import csv
from functools import cache
from typing import NamedTuple

from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.headers import read_header
from hepaflow.workers.imaging.passes import passes_of
from hepaflow.workers.imaging.phases import Phase
from hepaflow.workers.imaging.series import describe, volume_of
from hepaflow.workers.imaging.stacks import Slice
from hepaflow.workers.imaging.studies import sort_study
from tests.public import DATA, unpacked

STUDIES = (
    "HCC_009-1998-02-15",
    "HCC_009-1998-03-20",
    "HCC_007-1998-03-14",
    "CRLM-CT-1006",
    "KiTS-00000",
    "hcc-007",
    "ircadb-17",
)


class Label(NamedTuple):
    phase: Phase
    note: str


def folder_of(study):
    if study == "ircadb-17":
        return unpacked("ircadb-17.tar.xz") / "PATIENT_DICOM"
    return unpacked("hcc-007/dicom.tar.xz" if study == "hcc-007" else f"raw-studies/{study}.tar.xz")


@cache
def _stacks(folder):
    slices = []
    for file in filter(lambda path: path.is_file(), folder.rglob("*")):
        header, frames = read_header(file) or (None, [])
        slices += [Slice(str(file), header, frame) for frame in frames]
    usable = [stack for stack, grid in sort_study(slices, {}).stacks if isinstance(grid, Grid)]
    return [scan.stacks[0] for scan in passes_of(usable)]


def passes_in(folder):
    """The volumes, of which nothing is decoded yet, and the times."""
    stacks = _stacks(folder)
    return [volume_of(describe(stack, stack.grid())) for stack in stacks], [stack.time for stack in stacks]


def labels_of(study):
    """In the order of scanning, which is the sheet's."""
    with (DATA / "raw-studies" / "phases.csv").open() as file:
        return [Label(Phase(row["phase"]), row["note"]) for row in csv.DictReader(file) if row["study"] == study]
