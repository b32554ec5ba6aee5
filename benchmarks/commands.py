"""Whole processes, from the shell's point of view."""

import tempfile
import time

from benchmarks.timing import command, duration, fresh_run, header, race, row, verdict
from tests.public import DATA, REFERENCE


def main():
    header("Command", "hepaflow", "Peer", "Result")
    case = [DATA / f"pyradiomics/breast1_{part}.nrrd" for part in ("image", "label")]
    ours, theirs = race(
        command("hepaflow", "extract", *case, "--params", REFERENCE / "plain.yaml"),
        command("pyradiomics", *case, "--param", REFERENCE / "plain.yaml"),
        seconds=10,
    )
    result = f"{ours / theirs:.2f}× its time" + ("" if ours < 1.5 * theirs else " (misses 1.5×)")
    row("`extract`, one small case", duration(ours), duration(theirs), result)

    manifest = DATA / "lidc-nodules/manifest.csv"
    (run := fresh_run(manifest))()
    script = command("python", "-m", "benchmarks.peer_run", manifest, REFERENCE / "ct.yaml")
    ours, theirs = race(run, script, seconds=50, warm=False)
    row("`run`, 720 lung nodules", duration(ours), duration(theirs), verdict(theirs / ours, 6))

    with tempfile.TemporaryDirectory() as cache:
        began = time.perf_counter()
        code = "from hepaflow.workers.learning import solver as a; from hepaflow.workers.radiomics import engine as b"
        command("python", "-c", f"{code}; a.ensure_compiled(); b.ensure_compiled()", NUMBA_CACHE_DIR=cache)()
        row("Compiling all kernels, once", duration(time.perf_counter() - began), "", "")
