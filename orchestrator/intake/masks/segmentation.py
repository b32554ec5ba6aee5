"""Planning the segmenter's jobs for the studies that have no mask, and taking in what it found."""

import os
from pathlib import Path

from sqlalchemy import Connection

from hepaflow.db import jobs
from hepaflow.db.problems import Problem, link_to_study
from hepaflow.db.rows import digest
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.intake.archive.catalogue import Stack, Study
from hepaflow.orchestrator.intake.masks.placing import Drawn, Placing, Surveyed
from hepaflow.workers import fingerprints
from hepaflow.workers.imaging.phases import CLEAREST_FIRST, MODELLED
from hepaflow.workers.imaging.roles import Role
from hepaflow.workers.tasks import SEGMENT, Segment


def plan_segmentation(
    connection: Connection, dispatcher: Dispatcher, catalogue: list[Study], placing: Placing, command: list[str]
) -> dict[Stack, int]:
    """Returns the job of each stack: the clearest named phase of each such study."""
    outlined = {drawn.stack.study for drawn in placing.drawn}
    named = (
        [s for s in study.stacks if s.phase in MODELLED] for study in catalogue if command and study not in outlined
    )
    stacks = [min(found, key=lambda stack: CLEAREST_FIRST.index(stack.phase)) for found in named if found]
    # A change to a script that the command names is a change of method.
    method = command, [fingerprints.stamp(Path(part)) for part in command if os.path.isfile(part)]  # noqa: PTH113
    plans = [jobs.Plan(digest("segment", method, stack.content), Segment(stack=stack.id)) for stack in stacks]
    ids = dispatcher.plan(connection, SEGMENT, plans)
    jobs.supersede(connection, SEGMENT.name, ids)
    return dict(zip(stacks, ids, strict=True))


def add_automatic(connection: Connection, planned: dict[Stack, int], placing: Placing) -> None:
    results = jobs.results(connection, planned.values())
    for stack, job_id in planned.items():
        study_id = stack.study.id
        if job_id not in results:
            link_to_study(connection, job_id, study_id)
        elif not results[job_id]["lesions"]:
            remedy = "If it has one, give its mask with --masks."
            placing.problems.append(
                Problem(f"study {study_id}", "no-lesion-found", "The segmenter found no lesion.", remedy, study_id)
            )
        else:
            for number, region in enumerate(results[job_id]["lesions"], 1):
                placing.drawn.append(Drawn(stack, Surveyed(number, f"automatic {number}", Role.LESION, **region)))
