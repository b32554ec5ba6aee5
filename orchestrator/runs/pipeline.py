"""The steps of a run. Each plans what is missing from what is stored, so any can be interrupted and repeated."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection, select

from hepaflow.db import nodes, runs, tables
from hepaflow.db.connection import exclusive
from hepaflow.db.enums import Command, ModelStatus, SourceKind
from hepaflow.db.installation import Installation
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.db.queries import champions, eligible
from hepaflow.db.reviews import expire_verdicts
from hepaflow.db.rows import set_setting
from hepaflow.orchestrator.datasets.cohort import Cohort
from hepaflow.orchestrator.datasets.extraction import plan_extractions
from hepaflow.orchestrator.datasets.splits import assign_splits
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher, RunContext
from hepaflow.orchestrator.dispatch.queues import open_queues
from hepaflow.orchestrator.intake import steps
from hepaflow.orchestrator.intake.archive import pacs
from hepaflow.orchestrator.intake.labels.labelling import Readings
from hepaflow.orchestrator.intake.labels.sheets import store_sheets
from hepaflow.orchestrator.intake.manifest import take_manifest
from hepaflow.orchestrator.intake.request import Request
from hepaflow.orchestrator.kinds import KINDS, model_kind
from hepaflow.orchestrator.models.kind import Dataset, ModelKind, datasets
from hepaflow.orchestrator.models.measures import LIVE
from hepaflow.orchestrator.models.promotion import PromotionGate
from hepaflow.orchestrator.models.serving import review, score, serve
from hepaflow.orchestrator.models.training import train
from hepaflow.orchestrator.progress import say
from hepaflow.orchestrator.runs.leases import free_the_dead, held
from hepaflow.orchestrator.settings import Settings
from hepaflow.orchestrator.targets import adopt_targets
from hepaflow.orchestrator.workspace import open_site
from hepaflow.workers.errors import InputError
from hepaflow.workers.radiomics.recipe import Recipe
from hepaflow.workers.runtime.registry import named_with
from hepaflow.workers.tasks import EXTRACT
from hepaflow.workers.vision.catalogue import check_torch


@dataclass(frozen=True)
class Pipeline(RunContext):
    def take(self, request: Request, recipe: Recipe, rescan: bool = True, room: int = 0) -> set[int]:
        """Bring the database in line with what was given, and with the sheets and masks that it remembers.

        Without `rescan`, archives and manifests are taken to be as they were last found. Of the studies with no mask
        and no label, the slow jobs of `room` are done. Returns those that still wait.
        """
        site, readings, targets = self.site, Readings(), self.settings.all_targets
        for query in request.queries if rescan else ():
            pacs.fetch(site, self.dispatcher, query)
        with site.engine.connect() as connection:
            scans = list(request.scans(connection, site, self.settings.workspace)) if rescan else []
        with exclusive(site.engine) as connection:
            adopt_targets(connection, targets)
            set_setting(connection, "learn_from", self.settings.learn_from)
            sheets = request.remember(connection, site, scans)
        if scans:
            steps.index(site, self.dispatcher, request, scans)
        is_archive = request.of_kind(SourceKind.ARCHIVE)
        waiting = steps.Outlining(self, request, sheets, recipe.label, room).complete() if is_archive else set()
        for manifest in request.manifests(site) if rescan else ():
            readings += take_manifest(site, manifest, request.given_at, targets).readings
        if boxes := {source: rows for source, rows in sheets.items() if source.kind is SourceKind.BOXES}:
            from hepaflow.orchestrator.intake.masks.annotations import take_boxes

            take_boxes(site, self.dispatcher, boxes)
        if rows := [rows for source, rows in sheets.items() if source.kind is SourceKind.LABELS]:
            with exclusive(site.engine) as connection:
                labelling = store_sheets(connection, rows, targets, self.settings.label_window_days)
                replace_problems(connection, "labels", labelling.problems)
            readings += labelling.readings
        _show_readings(readings if rescan else Readings())
        return waiting

    def extract(self, request: Request, recipe: Recipe) -> set[int] | None:
        """If that leaves a larger backlog to another run, returns the studies that this one is not about."""
        studies: set[int] = set()

        def plan(connection: Connection) -> list[int]:
            expire_verdicts(connection)
            assign_splits(connection)
            studies.update(request.studies(connection))
            own = plan_extractions(connection, self.dispatcher, recipe, self.settings.max_slice_thickness, studies)
            if champions(connection):  # A score of inputs that have changed stops being current at once.
                serve(connection, datasets(connection, Cohort(connection)))
            return own

        own = self.dispatcher.complete(EXTRACT, plan)
        with self.site.engine.connect() as connection:
            if not self.dispatcher.is_alone(connection) and self.dispatcher.count_open(*named_with("intake")) > len(
                own
            ):
                return set(connection.scalars(select(tables.studies.c.id))) - studies
        self.dispatcher.drain(EXTRACT)
        return None

    def kinds(self) -> list[ModelKind]:
        """Unless asked for, networks only where a GPU or a GPU worker is there, to spare a CPU days of work."""
        if self.settings.models is not None:
            return [model_kind(name) for name in KINDS if name in self.settings.models]
        has_gpu = self.dispatcher.queues["gpu"].has_hardware()
        return [kind for kind in map(model_kind, KINDS) if has_gpu or kind.predicting.queue == "cpu"]

    def in_use(self) -> list[ModelKind]:
        """The kinds that have a model to apply."""
        with self.site.engine.connect() as connection:
            names = {model.kind for model in connection.execute(eligible(connection, *LIVE))}
        return [model_kind(name) for name in KINDS if name in names]

    def learn(
        self, kinds: list[ModelKind], trained: list[ModelKind], challenge: bool = False, without: Container[int] = ()
    ) -> list[str]:
        """Apply the `kinds`, after training those of `trained`. Returns a note on each step that had to be skipped."""
        skipped, problems = list[str](), list[Problem]()
        for kind in kinds:
            with _noting(skipped, kind):
                problems += self.train(kind, challenge)[1] if kind in trained else []
            with _noting(skipped, kind):
                self.predict(kind, without)
        if trained:
            with self.site.engine.begin() as connection:
                replace_problems(connection, "training", problems)
        return skipped

    def train(self, kind: ModelKind, challenge: bool) -> tuple[list[int], list[Problem]]:
        """Returns the versions that were decided on, and why a target got no model."""
        with self.site.engine.connect() as connection:
            is_alone = self.dispatcher.is_alone(connection)
        if not is_alone and kind.long_training and self.dispatcher.count_open(kind.long_training.name):
            say(f"Another run is training the {kind.name}, so this one starts no second training.")
            return [], []
        gates = [PromotionGate(self, dataset) for dataset in self.datasets(kind, new=True)]
        decided = [number for gate in gates for number in gate.evaluate()]  # Also any that an interrupted run left.
        trainings, problems = train(self, kind, [gate.dataset for gate in gates], challenge)
        return decided + [number for gate in gates if trainings for number in gate.evaluate(trainings)], problems

    def predict(self, kind: ModelKind, without: Container[int] = ()) -> None:
        """On all studies but those in `without`. An imported model scores every sample, so that it can be measured."""
        for dataset in (found := self.datasets(kind)):
            PromotionGate(self, dataset).evaluate()
        with exclusive(self.site.engine) as connection:
            due = serve(connection, found, kind.name)
            due += ((model, each.samples) for each in found for model in each.models(connection, ModelStatus.IMPORTED))
        score(self, kind, [(model, [x for x in own if x.study_id not in without]) for model, own in due])
        with exclusive(self.site.engine) as connection:  # At once, since a network's training may come next.
            serve(connection, found, kind.name)

    def review(self) -> Cohort:
        with exclusive(self.site.engine) as connection:
            return review(connection)

    def datasets(self, kind: ModelKind, new: bool = False) -> list[Dataset]:
        if kind.predicting.queue == "gpu" and not self.settings.broker_url:
            check_torch()
        with self.site.engine.connect() as connection:
            return list(datasets(connection, Cohort(connection), kind.name, new))


@contextmanager
def _noting(skipped: list[str], kind: ModelKind) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        skipped.append(f"Skipped the {kind.name} model. {error}")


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
