"""Taking an archive in: from its files to stacks with phases, and lesions with outlines."""

from functools import partial
from typing import Any

from sqlalchemy import Connection

from hepaflow.db import jobs
from hepaflow.db.connection import exclusive
from hepaflow.db.enums import SourceKind
from hepaflow.db.installation import Installation
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.intake.archive.catalogue import load_catalogue
from hepaflow.orchestrator.intake.archive.phase_rules import name_phases, store_rules
from hepaflow.orchestrator.intake.archive.scan import FolderScan, plan_assembly, plan_indexing, settle
from hepaflow.orchestrator.intake.masks.files import list_masks, plan_surveys, store_outcomes, with_surveys
from hepaflow.orchestrator.intake.masks.matching import Matcher
from hepaflow.orchestrator.intake.masks.outlining import store_outlines
from hepaflow.orchestrator.intake.masks.placing import place
from hepaflow.orchestrator.intake.masks.segmentation import add_automatic, plan_segmentation
from hepaflow.orchestrator.intake.request import Request
from hepaflow.orchestrator.intake.sources import Source
from hepaflow.orchestrator.intake.tables.sheets import Row
from hepaflow.workers.runtime.registry import Task
from hepaflow.workers.tasks import ASSEMBLE, INDEX, SEGMENT, SURVEY


def index(site: Installation, dispatcher: Dispatcher, request: Request, scans: list[FolderScan]) -> None:
    def plan(connection: Connection) -> list[int]:
        planned = [(scan.source, plan_indexing(connection, site, dispatcher, scan)) for scan in scans]
        asked_for = (ids for source, ids in planned if source.kind is SourceKind.ARCHIVE or request.covers(source.path))
        return [job_id for ids in asked_for for job_id in ids]

    dispatcher.complete(INDEX, plan)
    sort = partial(plan_assembly, dispatcher=dispatcher, source_ids=[scan.source.id for scan in scans])
    dispatcher.complete(ASSEMBLE, sort)
    with exclusive(site.engine) as connection:
        for scan in scans:
            settle(connection, scan)


def outline(
    site: Installation, dispatcher: Dispatcher, request: Request, sheets: dict[Source, list[Row]], label: int | None
) -> None:
    """Over all the workspace's archives, since one sheet or masks folder may speak of any.

    What is stored was read in the same transaction, so that it undoes nothing that another run has stored meanwhile.
    """
    tables = {source: rows for source, rows in sheets.items() if source.kind is SourceKind.MASK_TABLE}
    phases = [rows for source, rows in sheets.items() if source.kind is SourceKind.PHASES]

    def advance(connection: Connection) -> tuple[Task[Any, Any], list[int]] | None:
        """The jobs to wait for, or None once all is stored."""
        alone, problems = dispatcher.is_alone(connection), list[Problem]()
        plan_surveys(connection, dispatcher, masks := list_masks(connection, site, tables, problems))
        own = (m.job_id for m in masks if alone or request.covers(m.full_path) or request.covers(m.source.path))
        if waiting := jobs.unsettled(connection, own):
            return SURVEY, waiting
        catalogue = load_catalogue(connection)
        problems += store_rules(connection, phases, catalogue) if phases else []
        name_phases(connection, catalogue)
        placing = place(with_surveys(connection, masks), Matcher(connection, catalogue), label)
        planned = plan_segmentation(connection, dispatcher, catalogue, placing, site.segmenter)
        own = (job_id for stack, job_id in planned.items() if alone or request.covers(stack.folder))
        if waiting := jobs.unsettled(connection, own):
            return SEGMENT, waiting
        add_automatic(connection, planned, placing)
        store_outlines(connection, catalogue, placing)
        store_outcomes(connection, placing.outcomes)
        replace_problems(connection, "outlines", problems + placing.problems)
        return None

    while True:
        with exclusive(site.engine) as connection:
            if (waiting := advance(connection)) is None:
                return
        dispatcher.drain(*waiting)
