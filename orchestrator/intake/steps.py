"""Taking an archive in: from its files to stacks with phases, and lesions with outlines."""

from collections.abc import Callable
from functools import partial

from sqlalchemy import Connection

from hepaflow.db import jobs
from hepaflow.db.connection import exclusive
from hepaflow.db.enums import SourceKind
from hepaflow.db.installation import Installation
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher, RunContext
from hepaflow.orchestrator.intake.archive.catalogue import Study, load_catalogue
from hepaflow.orchestrator.intake.archive.phase_rules import store_rules
from hepaflow.orchestrator.intake.archive.pixel_phases import (
    check_sample,
    has_unnamed_pass,
    name_by_pixels,
    name_without_pixels,
    reading_plan,
)
from hepaflow.orchestrator.intake.archive.scan import FolderScan, plan_assembly, plan_indexing, settle
from hepaflow.orchestrator.intake.backlog import Round
from hepaflow.orchestrator.intake.labels.sheets import labelled_studies
from hepaflow.orchestrator.intake.masks.files import list_masks, plan_surveys, store_outcomes, with_surveys
from hepaflow.orchestrator.intake.masks.matching import Matcher
from hepaflow.orchestrator.intake.masks.outlining import needs, store_outlines
from hepaflow.orchestrator.intake.masks.placing import place
from hepaflow.orchestrator.intake.masks.segmentation import Segmenter, add_automatic
from hepaflow.orchestrator.intake.request import Request
from hepaflow.orchestrator.intake.sources import Source
from hepaflow.orchestrator.intake.tables.sheets import Row
from hepaflow.workers.tasks import ASSEMBLE, INDEX, READ_PHASES, SURVEY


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


class Outlining:
    """Over all the workspace's archives, since one sheet or masks folder may speak of any.

    What is stored was read in the same transaction, so that it undoes nothing that another run has stored meanwhile.
    `label` is the parameter file's choice among the values of a label map.
    """

    def __init__(
        self, run: RunContext, request: Request, sheets: dict[Source, list[Row]], label: int | None, room: int
    ) -> None:
        self._run, self._request, self._sheets, self._label = run, request, sheets, label
        self._round, self._segmenter = Round(run.dispatcher, room), Segmenter(run)
        self._labelled: set[int] | None = None

    def complete(self) -> set[int]:
        """Returns the studies that wait for a later round."""
        while True:
            with exclusive(self._run.site.engine) as connection:
                if (wait := self._advance(connection)) is None:
                    return self._round.waiting
            wait()

    def _of_kind(self, kind: SourceKind) -> dict[Source, list[Row]]:
        return {source: rows for source, rows in self._sheets.items() if source.kind is kind}

    def _advance(self, connection: Connection) -> Callable[[], None] | None:
        """What to wait for, or None once all is stored."""
        dispatcher, covers, problems = self._run.dispatcher, self._request.covers, list[Problem]()
        alone = dispatcher.is_alone(connection)
        masks = list_masks(connection, self._run.site, self._of_kind(SourceKind.MASK_TABLE), problems)
        plan_surveys(connection, dispatcher, masks)
        own = (mask.job_id for mask in masks if alone or covers(mask.full_path) or covers(mask.source.path))
        if waiting := jobs.unsettled(connection, own):
            return partial(dispatcher.drain, SURVEY, waiting)

        catalogue, phase_sheets = load_catalogue(connection), self._of_kind(SourceKind.PHASES).values()
        problems += store_rules(connection, phase_sheets, catalogue) if phase_sheets else []
        stored = name_without_pixels(connection, catalogue)
        unnamed = [study for study in catalogue if has_unnamed_pass(study)]
        checked = check_sample(catalogue) if unnamed else []
        readings = {x: reading_plan(x) for x in catalogue if self._run.settings.phases_from_pixels}
        read = self._round.ended(connection, readings)
        problems += name_by_pixels(connection, catalogue, {x: y.result for x, y in read.items() if y.result}, stored)

        placing = place(with_surveys(connection, masks), Matcher(connection, catalogue), self._label)
        masked, segmenter = {drawn.stack.study for drawn in placing.drawn}, self._segmenter
        segmentations = {x: plan for x in catalogue if x not in masked and (plan := segmenter.plan(x))}
        segmented = self._round.ended(connection, segmentations)
        to_segment = [] if segmenter.obstacle else [study for study in segmentations if study not in segmented]
        to_read = [
            study for study in dict.fromkeys(checked + unnamed + to_segment) if study in readings and study not in read
        ]

        def admitted(due: list[Study], first: set[Study]) -> list[Study]:
            own = [study for study in due if alone or any(covers(stack.folder) for stack in study.stacks)]
            return self._round.admit(own, lambda study: study in first or self._is_labelled(connection, study))

        self._round.waiting.clear()
        if taken := admitted(to_read, masked | set(checked)):
            return self._round.start(connection, READ_PHASES, readings, taken)
        if taken := admitted(to_segment, set()):
            if segmenter.needs_weights:
                return segmenter.fetch_weights
            return self._round.start(connection, segmenter.task, segmentations, taken)

        add_automatic({x: (segmentations[x], job.result) for x, job in segmented.items() if job.result}, placing)
        pending = {*to_segment, *(set(to_read) - set(checked))}
        problems += store_outlines(connection, catalogue, placing)
        problems += needs(catalogue, placing, pending, set(segmented), segmenter.obstacle)
        store_outcomes(connection, placing.outcomes)
        replace_problems(connection, "outlines", problems + placing.problems)
        for task, plans in (READ_PHASES, readings), (segmenter.task, segmentations):
            self._round.drop_others(connection, task, plans)
        return None

    def _is_labelled(self, connection: Connection, study: Study) -> bool:
        if self._labelled is None:
            sheets = self._of_kind(SourceKind.LABELS).values()
            self._labelled = labelled_studies(connection, sheets, self._run.settings.label_window_days)
        return study.id in self._labelled
