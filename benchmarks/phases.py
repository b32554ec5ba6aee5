"""Naming passes from their pixels: the time of one core, and the names on the public studies, also in disguise."""

import tempfile
import time
import tracemalloc
from pathlib import Path

from pydicom.uid import JPEG2000Lossless

from benchmarks.timing import duration, header, row
from hepaflow.orchestrator.demo.phantoms import ct_slices
from hepaflow.workers.imaging.contrast import read_passes
from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.phases import Phase
from tests.disguises import HARSH, MILD
from tests.raw_passes import STUDIES, folder_of, labels_of, passes_in

SLICES, GAP = 1000, 0.7


def cost(folder):
    """The readings, and per pass the least CPU seconds of three tries. Also the peak of memory, in bytes."""
    tries = []
    for _ in range(3):
        volumes, times = passes_in(folder)
        began = time.process_time()
        readings = read_passes(volumes, times)
        tries.append((time.process_time() - began) / len(volumes))
    volumes, times = passes_in(folder)
    tracemalloc.start()
    read_passes(volumes, times)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return readings, min(tries), peak


def write_long_scan(folder, compressed):
    """A real pass, in thin slices of 512 pixels. Its top slice is repeated to make up the length."""
    source = passes_in(folder_of("KiTS-00000"))[0][-1]
    planes = source.read(source.grid.box).astype("int16").repeat(2, axis=1).repeat(2, axis=2)
    gap, pixel, _ = source.grid.spacing
    chosen = [min(int(z * GAP / gap), len(planes) - 1) for z in range(SLICES)]
    grid, encoded = Grid((SLICES, 512, 512), (GAP, pixel / 2, pixel / 2)), {}
    for number, dataset in zip(chosen, ct_slices([planes[z] for z in chosen], grid), strict=True):
        if compressed:
            if number not in encoded:
                dataset.compress(JPEG2000Lossless, planes[number], generate_instance_uid=False)
                encoded[number] = dataset.PixelData
            dataset.PixelData = encoded[number]
        dataset.save_as(folder / f"{dataset.InstanceNumber:04}.dcm", enforce_file_format=True)


def tally(readings, labels):
    """How many are right, and how many wrong."""
    names = [(reading.phase, label.phase) for reading, label in zip(readings, labels, strict=True)]
    right = sum(found == given for found, given in names)
    return right, sum(found != Phase.UNKNOWN for found, _ in names) - right


def main():
    header("Study", "Passes", "Right", "Wrong", "CPU time per pass", "Peak memory")
    for study in STUDIES:
        readings, seconds, peak = cost(folder_of(study))
        row(study, len(readings), *tally(readings, labels_of(study)), duration(seconds), f"{peak / 1e6:.0f} MB")
    for name, compressed in ("1,000 slices", False), ("1,000 slices in JPEG 2000", True):
        with tempfile.TemporaryDirectory() as folder:
            write_long_scan(Path(folder), compressed)
            readings, seconds, peak = cost(Path(folder))
        row(name, 1, *tally(readings, labels_of("KiTS-00000")[-1:]), duration(seconds), f"{peak / 1e6:.0f} MB")

    print()
    header("Change to all 17 passes", "Right", "Wrong")
    labels = [label for study in STUDIES for label in labels_of(study)]
    for name, disguise in (MILD | HARSH).items():
        readings = []
        for study in STUDIES:
            volumes, times = passes_in(folder_of(study))
            readings += read_passes([disguise(volume) for volume in volumes], times)
        row(name, *tally(readings, labels))
    alone = [read_passes([volume], [None])[0] for study in STUDIES for volume in passes_in(folder_of(study))[0]]
    row("each pass alone, with no time", *tally(alone, labels))


if __name__ == "__main__":
    main()
