"""The steps of a run. Each plans what is missing from what is stored, so any can be interrupted and repeated."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection

from hepaflow.db import nodes, runs
from hepaflow.db.connection import exclusive
from hepaflow.db.enums import Command, ModelKind, SourceKind
from hepaflow.db.installation import Installation
from hepaflow.db.problems import replace_problems
from hepaflow.db.queries import applied_kinds, has_boxes
from hepaflow.db.reviews import expire_verdicts
from hepaflow.orchestrator.datasets.cohort import Cohort, load_cohort
from hepaflow.orchestrator.datasets.splits import assign_splits
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.dispatch.queues import open_queues
from hepaflow.orchestrator.intake import steps as archive
from hepaflow.orchestrator.intake.archive import pacs
from hepaflow.orchestrator.intake.labels.labelling import Readings
from hepaflow.orchestrator.intake.labels.sheets import store_sheets
from hepaflow.orchestrator.intake.manifest import take_manifest
from hepaflow.orchestrator.intake.request import Request
from hepaflow.orchestrator.models.cnn import CNN, LSR, Learner
from hepaflow.orchestrator.models.detector import Detection, match_detector
from hepaflow.orchestrator.models.measures import count_corrections
from hepaflow.orchestrator.models.promotion import Judge, on_lesions
from hepaflow.orchestrator.models.serving import Wanted, make_predictions, match_champions
from hepaflow.orchestrator.models.training import train_learner
from hepaflow.orchestrator.progress import say
from hepaflow.orchestrator.datasets.extraction import plan_extractions
from hepaflow.orchestrator.runs.leases import free_the_dead, held
from hepaflow.orchestrator.settings import Settings
from hepaflow.orchestrator.workspace import open_site
from hepaflow.workers.radiomics.recipe import Recipe
from hepaflow.workers.tasks import INTAKE
from hepaflow.workers.vision.catalogue import check_torch


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    site: Installation
    dispatcher: Dispatcher

    def take(self, request: Request, recipe: Recipe, rescan: bool = True) -> None:
        """Bring the database in line with what was given, and with the sheets and masks that it remembers.

        Without `rescan`, archives and manifests are taken to be as they were last found.
        """
        site, readings = self.site, Readings()
        for query in request.queries:
            pacs.fetch(site, self.dispatcher, query)
        with site.engine.connect() as connection:
            scans = list(request.scans(connection, site, self.settings.workspace)) if rescan else []
        with exclusive(site.engine) as connection:
            sheets = request.remember(connection, site, scans)
        if scans:
            archive.index(site, self.dispatcher, request, scans)
        if request.of_kind(SourceKind.ARCHIVE):
            archive.outline(site, self.dispatcher, request, sheets, recipe.label)
        for manifest in request.manifests(site) if rescan else ():
            readings += take_manifest(site, manifest, request.given_at, self.settings.labels).readings
        if boxes := {source: rows for source, rows in sheets.items() if source.kind is SourceKind.BOXES}:
            from hepaflow.orchestrator.intake.masks.annotations import take_boxes

            take_boxes(site, self.dispatcher, boxes)
        if rows := [rows for source, rows in sheets.items() if source.kind is SourceKind.LABELS]:
            with exclusive(site.engine) as connection:
                labelling = store_sheets(connection, rows, self.settings.labels, self.settings.label_window_days)
                replace_problems(connection, "labels", labelling.problems)
            readings += labelling.readings
        _show_readings(readings)

    def extract(self, request: Request, recipe: Recipe) -> set[int] | None:
        """If that leaves a larger backlog to another run, returns the studies that this one is about."""
        studies: set[int] = set()

        def plan(connection: Connection) -> list[int]:
            expire_verdicts(connection)
            assign_splits(connection)
            match_detector(connection)
            studies.update(request.studies(connection))
            own = plan_extractions(connection, self.dispatcher, recipe, self.settings.max_slice_thickness, studies)
            match_champions(connection, load_cohort(connection))
            return own

        own = self.dispatcher.complete("extract", "Extracting features", plan)
        with self.site.engine.connect() as connection:
            if not self.dispatcher.is_alone(connection) and self.dispatcher.count_open(*INTAKE) > len(own):
                return studies
        self.dispatcher.drain("extract", "Extracting features")
        return None

    def kinds(self) -> list[ModelKind]:
        """Unless asked for, networks only where a GPU or a GPU worker is there, to spare a CPU days of work."""
        if self.settings.models is not None:
            return [kind for kind in ModelKind if kind in self.settings.models]
        if not self.dispatcher.queues["gpu"].has_hardware():
            return [ModelKind.LSR]
        return [kind for kind in ModelKind if kind is not ModelKind.DETECTOR or kind in self.in_use()]

    def in_use(self) -> set[ModelKind]:
        """The kinds that have a model to apply, and the detector if it has boxes to learn from."""
        with self.site.engine.connect() as connection:
            return applied_kinds(connection) | ({ModelKind.DETECTOR} if has_boxes(connection) else set())

    def train(self, kind: ModelKind, challenge: bool) -> list[int]:
        """Returns the versions that were decided on."""
        self._check(kind)
        with self.site.engine.connect() as connection:
            if not self.dispatcher.is_alone(connection) and self.dispatcher.count_open(f"train_{kind}"):
                say(f"Another run is training the {kind}, so this one starts no second training.")
                return []
        if kind is ModelKind.DETECTOR:
            return self._detection.train(challenge)
        learner, cohort = self._learner(kind), self.cohort()
        evidence = partial(on_lesions, self.site, self.dispatcher, learner, cohort)
        judge = Judge(self.site, self.dispatcher.run_id, kind, evidence, self.settings.require_approval)
        judged = judge.judge()  # Any that an interrupted run left.
        trainings = train_learner(self.site, self.dispatcher, learner, cohort, challenge, self.settings.sensitivity)
        judged += judge.judge(trainings)
        return judged

    def predict(self, kind: ModelKind, studies: Container[int] | None = None) -> None:
        """On those `studies`, or all."""
        self._check(kind)
        if kind is ModelKind.DETECTOR:
            self._detection.predict(studies)
        else:
            matched = self._match(cohort := self.cohort()).items()
            wanted = {model: [x for x in own if studies is None or x.study_id in studies] for model, own in matched}
            make_predictions(self.site, self.dispatcher, self._learner(kind), wanted)
            self._match(cohort)  # At once, since a network's training may come next.

    def review(self) -> Cohort:
        with exclusive(self.site.engine) as connection:
            return review(connection)

    def _learner(self, kind: ModelKind) -> Learner:
        return LSR() if kind is ModelKind.LSR else CNN(self.settings, self.site, self.dispatcher)

    @property
    def _detection(self) -> Detection:
        return Detection(self.settings, self.site, self.dispatcher)

    def _check(self, kind: ModelKind) -> None:
        if kind is not ModelKind.LSR and not self.settings.broker_url:
            check_torch()

    def _match(self, cohort: Cohort) -> Wanted:
        with exclusive(self.site.engine) as connection:
            return match_champions(connection, cohort)

    def cohort(self) -> Cohort:
        with self.site.engine.connect() as connection:
            return load_cohort(connection)


def review(connection: Connection) -> Cohort:
    """Bring the current predictions and the counts of corrected labels up to date, under the planners' lock."""
    cohort = load_cohort(connection)
    match_detector(connection)
    match_champions(connection, cohort)
    count_corrections(connection, cohort)
    return cohort


@contextmanager
def open_pipeline(settings: Settings, create: bool = False) -> Iterator[Pipeline]:
    """For a command that no scheduler carries on."""
    site = open_site(settings, create)
    with conducted(settings, site, begin_run(site, Command.OTHER, {})) as pipeline:
        yield pipeline


def begin_run(site: Installation, command: Command, orders: object) -> int:
    with site.engine.begin() as connection:
        free_the_dead(connection)
        return runs.begin(connection, command, orders, nodes.own_name("run"))


@contextmanager
def conducted(settings: Settings, site: Installation, run_id: int) -> Iterator[Pipeline]:
    with held(site.engine, run_id), open_queues(settings, site) as queues:
        yield Pipeline(settings, site, Dispatcher(site, queues, run_id))
    site.engine.dispose()


def _show_readings(readings: Readings) -> None:
    for column in sorted({column for column, _, _ in readings}):
        meanings = (
            f'"{word}" as {"positive" if value else "negative"} ({count:,})'
            for (its_column, word, value), count in readings.most_common()
            if its_column == column
        )
        say(f"Read {column} {', '.join(meanings)}.")
