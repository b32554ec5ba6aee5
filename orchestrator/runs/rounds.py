"""A run's work, from intake to scores: first the studies with masks or labels, then the backlog in growing rounds."""

from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import Connection, func, select

from hepaflow.db import nodes
from hepaflow.db.enums import State
from hepaflow.db.tables import jobs
from hepaflow.orchestrator.intake.request import Request
from hepaflow.orchestrator.progress import counted, say
from hepaflow.orchestrator.report import write_report
from hepaflow.orchestrator.runs.pipeline import Pipeline
from hepaflow.orchestrator.settings import Settings
from hepaflow.workers.radiomics.recipe import Recipe
from hepaflow.workers.tasks import FIND_LESIONS, READ_PHASES, SEGMENT

FIRST_ROUND, LARGEST_ROUND = 32, 512

_TIMED_JOBS = 50


def work_off(
    pipeline: Pipeline, request: Request, recipe: Recipe, waiting: set[int], takes_on: Callable[[int], bool]
) -> list[str]:
    """Score the `waiting` studies, for as long as it `takes_on` their number. Returns notes on skipped steps."""
    notes, room = list[str](), FIRST_ROUND
    while waiting and takes_on(len(waiting)):
        report = write_report(pipeline.site, pipeline.review(), pipeline.settings.report_file)
        with pipeline.site.engine.connect() as connection:
            seconds = _seconds_for_each(connection, pipeline.settings) * len(waiting)
        time = f", which will take about {timedelta(seconds=round(seconds))}" if seconds else ""
        say(
            f"{counted(len(waiting), 'study has', 'studies have')} yet to be read{time}. The results so far are in "
            f"{report}. An interruption loses nothing."
        )
        waiting = pipeline.take(request, recipe, rescan=False, room=room)
        pipeline.extract(request, recipe)
        notes += pipeline.learn(pipeline.kinds(), trained=[], without=waiting)
        room = min(2 * room, LARGEST_ROUND)
    return notes


def _seconds_for_each(connection: Connection, settings: Settings) -> float:
    """At the pace of the latest such jobs, on the slots that there are. 0 until the slowest kind has been timed."""
    alive, seconds = nodes.alive(connection), []
    segmenting = [] if settings.segmenter == [] else [SEGMENT if settings.segmenter_command else FIND_LESIONS]
    for task in READ_PHASES, *segmenting:
        took = select((jobs.c.finished_at - jobs.c.started_at).label("seconds"))
        latest = (
            took.filter_by(kind=task.name, state=State.DONE).order_by(jobs.c.id.desc()).limit(_TIMED_JOBS).subquery()
        )
        own_slots = settings.slot_count if task.queue == "cpu" else 1
        slots = sum(node.slots for node in alive if node.role == task.queue) or own_slots
        seconds.append((connection.scalar(select(func.avg(latest.c.seconds))) or 0) / slots)
    return sum(seconds) if seconds[-1] else 0
