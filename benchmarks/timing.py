"""Timing rivals in turns, and printing the results."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

# A process's own high-water mark, in bytes. getrusage would also count its parent's, from before the exec.
PRINT_PEAK = "print(1024 * int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"


def race(*rivals, seconds=3.0, warm=True):
    """Each rival's best time. They take turns, so that a busy spell on the machine slows all of them."""
    if warm:
        for rival in rivals:
            rival()
    best, start = [float("inf")] * len(rivals), time.perf_counter()
    while time.perf_counter() - start < seconds:
        for index, rival in enumerate(rivals):
            began = time.perf_counter()
            rival()
            best[index] = min(best[index], time.perf_counter() - began)
    return best


def header(*titles):
    row(*titles)
    print("|" + "---|" * len(titles))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def verdict(ratio, target):
    return f"{ratio:.1f}×" + ("" if ratio >= target else f" (misses {target}×)")


def command(*arguments, **variables):
    """A function that runs a whole process. A bare name is a program of this environment."""
    line = [Path(sys.executable).with_name(arguments[0]), *arguments[1:]]
    return lambda: subprocess.run(list(map(str, line)), env=os.environ | variables, check=True, capture_output=True)


def fresh_run(*arguments):
    """A function that calls `hepaflow run` in a new workspace."""

    def run():
        with tempfile.TemporaryDirectory() as workspace:
            return command("hepaflow", "run", *arguments, "--slots", 2, "--workspace", workspace)()

    return run


def peak(pid):
    return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])


def watched(hepaflow, *arguments):
    """A command's seconds, and the peak megabytes of its largest process."""
    began, process, most = time.perf_counter(), hepaflow.start(*arguments), 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            for each in (parent := psutil.Process(process.pid)), *parent.children(recursive=True):
                most = max(most, peak(each.pid))
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(min(0.01 + (time.perf_counter() - began) / 20, 0.5))
    assert process.returncode == 0, arguments
    return time.perf_counter() - began, most / 1e6
