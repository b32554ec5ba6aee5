"""What the pixels of one study's passes say of their phases."""

from dataclasses import asdict
from typing import Any

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.imaging.contrast import read_passes
from hepaflow.workers.tasks import ReadPhases
from hepaflow.workers.tasks.inputs import open_stack, stored_stack


def run(site: Installation, job: Job[ReadPhases]) -> ResultWriter[list[dict[str, Any]]]:
    stack_ids, times = zip(*job.payload["stacks"], strict=True)
    readings = read_passes([open_stack(site, stored_stack(site, each)) for each in stack_ids], times)
    return lambda _: [asdict(reading) for reading in readings]
