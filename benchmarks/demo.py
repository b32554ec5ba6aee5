"""The whole demo, with all three models, and the GPU worker's memory as the studies triple.

Run with `python -m benchmarks.demo`.
"""

import contextlib
import subprocess
import tempfile
import time

import psutil

from benchmarks.timing import duration, header, row
from tests.users import COMMAND


def own_memory(process):
    """Without mapped files, such as libraries and the cohort's embeddings, which the system may drop at will."""
    with contextlib.suppress(psutil.NoSuchProcess):
        return (info := process.memory_info()).rss - info.shared
    return 0


def main():
    header("Studies", "`demo`", "Peak memory of its largest process")
    for patients in 40, 120:
        with tempfile.TemporaryDirectory() as workspace:
            began, peak = time.perf_counter(), 0
            line = [COMMAND, "demo", "--patients", str(patients), "--workspace", workspace]
            with psutil.Popen(line, stderr=subprocess.PIPE, text=True) as demo:
                while demo.poll() is None:
                    peak = max(peak, *map(own_memory, [demo, *demo.children(recursive=True)]))
                    time.sleep(0.25)
                summary = demo.stderr.read()
            assert summary.count("Test AUC of") >= 2, summary
            row(patients, duration(time.perf_counter() - began), f"{peak / 1e6:.0f} MB")
    print(summary[summary.index("Found ") :])


if __name__ == "__main__":
    main()
