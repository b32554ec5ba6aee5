"""The steps of a run. Each plans what is missing from what is stored, so any can be interrupted and repeated."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from db.connection import exclusive
from db.problems import replace_problems
from db.site import Site
from db.words import SourceKind
from orchestrator.cohort import Cohort, load_cohort
from orchestrator.dispatch import Dispatcher
from orchestrator.extraction import choose_recipe, plan_extractions
from orchestrator.intake import archive
from orchestrator.intake.label_sheets import store_sheets
from orchestrator.intake.labelling import Readings
from orchestrator.intake.manifest import take_manifest
from orchestrator.intake.request import Request
from orchestrator.prediction import match_champions, plan_predictions
from orchestrator.progress import say
from orchestrator.promotion import judge_challengers
from orchestrator.queues import EmbeddedQueue, Queue, RedisQueue
from orchestrator.settings import Settings
from orchestrator.splitting import assign_splits
from orchestrator.training import plan_training
from orchestrator.workspace import open_site
from workers.radiomics.recipe import Recipe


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
        else:
            readings += take_manifest(site, request.source.path, self.settings.labels).readings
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

    def train(self, challenge: bool) -> list[int]:
        """Returns the new versions."""
        judged = judge_challengers(self.site, self.cohort())  # Any that an interrupted run left.
        with exclusive(self.site.engine) as connection:
            plan_training(connection, cohort := load_cohort(connection), challenge)
        self.dispatcher.drain("train", "Training")
        return judged + judge_challengers(self.site, cohort)

    def predict(self) -> None:
        with exclusive(self.site.engine) as connection:
            plan_predictions(connection, load_cohort(connection))
        self.dispatcher.drain("predict", "Predicting")

    def cohort(self) -> Cohort:
        with self.site.engine.connect() as connection:
            return load_cohort(connection)


@contextmanager
def open_pipeline(settings: Settings, create: bool = False) -> Iterator[Pipeline]:
    site = open_site(settings, create)
    installation = site.join()
    queue: Queue
    queue = (
        RedisQueue(settings.broker_url, installation)
        if settings.broker_url
        else EmbeddedQueue(site, settings.slot_count)
    )
    try:
        with closing(queue):
            yield Pipeline(settings, site, Dispatcher(site, queue))
    finally:
        site.engine.dispose()


def _show_readings(readings: Readings) -> None:
    for column in sorted({column for column, _, _ in readings}):
        meanings = (
            f'"{word}" as {"positive" if value else "negative"} ({count:,})'
            for (its_column, word, value), count in readings.most_common()
            if its_column == column
        )
        say(f"Read {column} {', '.join(meanings)}.")
