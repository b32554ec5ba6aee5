"""Indexing real CT headers, beside a loop of pydicom, and the orchestrator's memory as the archive grows."""

import shutil
import tempfile
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import pydicom

from benchmarks.archives import hcc_series, repeat
from benchmarks.timing import PRINT_PEAK, command, duration, header, race, row, verdict

RUN = f"import atexit, hepaflow.orchestrator.cli as cli; atexit.register(lambda: {PRINT_PEAK}); cli.main()"


def read_headers(folder):
    return [pydicom.dcmread(file, stop_before_pixels=True).SeriesInstanceUID for file in folder.iterdir()]


def run(archive, workspace, peaks, fresh):
    if fresh:
        shutil.rmtree(workspace, ignore_errors=True)
    arguments = "run", archive, "--slots", 2, "--workspace", workspace
    indexed = command("python", "-c", RUN, *arguments, HEPAFLOW_SEGMENTER="none", HEPAFLOW_PHASES_FROM_PIXELS="false")
    peaks.append(int(indexed().stdout))


def main():
    header("Files", "First `run`", "pydicom, two processes", "Ratio", "Unchanged `run`", "Ratio", "Orchestrator's peak")
    for copies in 134, 1334:
        with tempfile.TemporaryDirectory() as name, Pool(2) as pool:
            archive = Path(name, "archive")
            repeat(files := hcc_series(), archive, copies, pixels=False)
            ours = partial(run, archive, Path(name, "workspace"), peaks := [])
            peer = partial(pool.map, read_headers, list(archive.iterdir()))
            ours(fresh=True)  # A file's first reading also writes its access time.
            first, again, theirs = race(
                partial(ours, fresh=True), partial(ours, fresh=False), peer, seconds=30, warm=False
            )
            times = duration(first), duration(theirs), verdict(theirs / first, 2.5), duration(again)
            row(f"{copies * len(files):,}", *times, verdict(first / again, 10), f"{max(peaks) / 1e6:.0f} MB")
