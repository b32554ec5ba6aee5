"""Indexing real CT headers, beside a loop of pydicom, and the orchestrator's memory as the archive grows."""

import tempfile
import time
from multiprocessing import Pool
from pathlib import Path

import pydicom

from benchmarks.archives import hcc_series, repeat
from benchmarks.timing import PRINT_PEAK, command, duration, header, row, verdict

RUN = f"import atexit, orchestrator.cli as cli; atexit.register(lambda: {PRINT_PEAK}); cli.main()"


def read_headers(folder):
    return [pydicom.dcmread(file, stop_before_pixels=True).SeriesInstanceUID for file in folder.iterdir()]


def timed(function):
    began, result = time.perf_counter(), function()
    return time.perf_counter() - began, result


def main():
    header("Files", "First `run`", "pydicom, two processes", "Ratio", "Unchanged `run`", "Ratio", "Orchestrator's peak")
    for copies in 134, 1334:
        with tempfile.TemporaryDirectory() as name, Pool(2) as pool:
            archive = Path(name, "archive")
            repeat(files := hcc_series(), archive, copies, pixels=False)
            run = command("python", "-c", RUN, "run", archive, "--slots", 2, "--workspace", Path(name, "workspace"))
            (first, result), (again, _) = timed(run), min((timed(run) for _ in range(3)), key=lambda pair: pair[0])
            theirs, _ = timed(lambda: pool.map(read_headers, archive.iterdir()))  # noqa: B023
            times = duration(first), duration(theirs), verdict(theirs / first, 2.5), duration(again)
            row(f"{copies * len(files):,}", *times, verdict(first / again, 10), f"{int(result.stdout) / 1e6:.0f} MB")
