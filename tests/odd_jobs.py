"""The `hepaflow` command with one more kind of job, which sleeps, hangs, crashes or eats memory as it is told."""

import ctypes
import os
import sys
import time

from hepaflow.db import jobs
from hepaflow.db.rows import set_setting
from hepaflow.workers.runtime.registry import Task

COMMAND = sys.executable, "-m", "tests.odd_jobs"


def run(site, job):
    what = job.payload
    if what == "crash":
        os.abort()
    elif what == "hang":
        ctypes.PyDLL(None).sleep(1000)  # In C, with the GIL held.
    elif what == "eat":
        meals = []
        while len(meals) < 400:
            meals.append(b"x" * 10_000_000)
            time.sleep(0.005)
    elif what == "raise":
        raise KeyError("/archive/SECRET/1.dcm")
    elif what:
        time.sleep(what)
        return lambda connection: set_setting(connection, f"attempt {job.attempt} at job {job.id}", True)
    return lambda _: None


def plan(engine, *payloads, queue="cpu"):
    with engine.begin() as connection:
        return jobs.plan(connection, "odd", queue, [jobs.Plan(os.urandom(16).hex(), each) for each in payloads], 0)


if __name__ == "__main__":
    from hepaflow.orchestrator.cli import main

    Task("odd", "Doing odd jobs", "gpu" if "gpu" in sys.argv else "cpu", function=run)
    main()
