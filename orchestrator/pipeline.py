"""The steps of a run. Each plans what is missing from what is stored, so any can be interrupted and repeated."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from db.connection import exclusive
from db.problems import replace_problems
from db.site import Site
from db.tables import markings
from db.words import ModelKind, SourceKind
from orchestrator.cohort import Cohort, load_cohort
from orchestrator.detection import Detection
from orchestrator.dispatch import Dispatcher
from orchestrator.extraction import choose_recipe, plan_extractions
from orchestrator.intake import archive
from orchestrator.intake.label_sheets import store_sheets
from orchestrator.intake.labelling import Readings
from orchestrator.intake.manifest import take_manifest
from orchestrator.intake.request import Request
from orchestrator.learners import CNN, LSR, Learner
from orchestrator.prediction import Wanted, make_predictions, match_champions
from orchestrator.progress import say
from orchestrator.promotion import judge_challengers, on_lesions
from orchestrator.queues import EmbeddedQueue, Queue, RedisQueue
from orchestrator.settings import Settings
from orchestrator.splitting import assign_splits
from orchestrator.training import plan_training
from orchestrator.workspace import open_site
from workers.radiomics.recipe import Recipe
from workers.vision.catalogue import check_torch


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    site: Site
    dispatcher: Dispatcher

    def recipe(self) -> Recipe:
        with self.site.engine.connect() as connection:
            recipe = choose_recipe(connection, self.settings.params, self.settings.engine)
        if recipe.method is None and not self.settings.broker_url:
            from workers.radiomics.reference import check_installed

            check_installed()
        return recipe

    def take(self, request: Request, recipe: Recipe) -> None:
        """Bring the database in line with what was given, and with the sheets and masks that it remembers."""
        site, archived = self.site, request.source.kind is SourceKind.ARCHIVE
        with site.engine.connect() as connection:
            scans = list(request.scans(connection, site, self.settings.workspace)) if archived else []
        with exclusive(site.engine) as connection:
            sheets = request.remember(connection, site, scans)
        readings: Readings = Counter()
        if archived:
            archive.index(site, self.dispatcher, scans)
            archive.outline(site, self.dispatcher, sheets, recipe.label)
        elif request.source.kind is SourceKind.MANIFEST:
            readings += take_manifest(site, request.source.path, self.settings.labels).readings
        if boxes := {source: rows for source, rows in sheets.items() if source.kind is SourceKind.BOXES}:
            from orchestrator.intake.marking import take_boxes

            take_boxes(site, self.dispatcher, boxes)
        self._detection.match()
        if rows := [rows for source, rows in sheets.items() if source.kind is SourceKind.LABELS]:
            with exclusive(site.engine) as connection:
                labelling = store_sheets(connection, rows, self.settings.labels, self.settings.label_window_days)
                replace_problems(connection, "labels", labelling.problems)
            readings += labelling.readings
        _show_readings(readings)

    def extract(self, recipe: Recipe) -> None:
        with exclusive(self.site.engine) as connection:
            assign_splits(connection)
            plan_extractions(connection, recipe, self.settings.max_slice_thickness)
            match_champions(connection, load_cohort(connection))
        self.dispatcher.drain("extract", "Extracting features")

    def kinds(self) -> list[ModelKind]:
        """Unless asked for, networks only where a GPU or a GPU worker is there, to spare a CPU days of work."""
        if self.settings.models is not None:
            return [kind for kind in ModelKind if kind in self.settings.models]
        if not self.dispatcher.queues["gpu"].has_hardware():
            return [ModelKind.LSR]
        with self.site.engine.connect() as connection:
            marked = connection.execute(markings.select().limit(1)).first()
        return [kind for kind in ModelKind if marked or kind is not ModelKind.DETECTOR]

    def train(self, kind: ModelKind, challenge: bool) -> list[int]:
        """Returns the new versions."""
        self._check(kind)
        if kind is ModelKind.DETECTOR:
            judged = self._detection.train(challenge)
            self._detection.match()
            return judged
        learner, cohort = self._learner(kind), self.cohort()
        evidence = partial(on_lesions, self.site, self.dispatcher, learner, cohort)
        judged = judge_challengers(self.site, kind, evidence)  # Any that an interrupted run left.
        plan_training(self.site, learner, cohort, challenge)
        self.dispatcher.drain(learner.training, f"Training the {kind.upper()}")
        judged += judge_challengers(self.site, kind, evidence)
        self._match(cohort)
        return judged

    def predict(self, kind: ModelKind) -> None:
        self._check(kind)
        if kind is ModelKind.DETECTOR:
            self._detection.predict()
        else:
            make_predictions(self.site, self.dispatcher, self._learner(kind), self._match(cohort := self.cohort()))
            self._match(cohort)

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


@contextmanager
def open_pipeline(settings: Settings, create: bool = False) -> Iterator[Pipeline]:
    site = open_site(settings, create)
    installation = site.join()
    with ExitStack() as stack:
        stack.callback(site.engine.dispose)
        queues: dict[str, Queue] = {}
        for name in "cpu", "gpu":
            url = settings.broker_url
            queues[name] = (
                RedisQueue(url, installation, name) if url else EmbeddedQueue(site, settings.slot_count, name)
            )
            stack.callback(queues[name].close)
        yield Pipeline(settings, site, Dispatcher(site, queues))


def _show_readings(readings: Readings) -> None:
    for column in sorted({column for column, _, _ in readings}):
        meanings = (
            f'"{word}" as {"positive" if value else "negative"} ({count:,})'
            for (its_column, word, value), count in readings.most_common()
            if its_column == column
        )
        say(f"Read {column} {', '.join(meanings)}.")
