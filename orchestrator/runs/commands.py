"""The commands that do one step of a run."""

import getpass
import json
import shlex
from collections.abc import Callable, Collection
from pathlib import Path

from hepaflow.db.connection import exclusive
from hepaflow.db.decisions import Decider, version
from hepaflow.db.errors import SetupError
from hepaflow.db.queries import eligible
from hepaflow.db.store import write_atomically
from hepaflow.db.tables import decisions, jobs, models, problems
from hepaflow.orchestrator.kinds import model_kind
from hepaflow.orchestrator.models import promotion
from hepaflow.orchestrator.models.serving import on_validation, score
from hepaflow.orchestrator.models.transfer import import_models, read_models
from hepaflow.orchestrator.progress import say
from hepaflow.orchestrator.runs.pipeline import Pipeline, open_pipeline
from hepaflow.orchestrator.runs.summary import model_line, summarise
from hepaflow.orchestrator.settings import Settings


def train(settings: Settings, name: str) -> None:
    kind = model_kind(name)
    with open_pipeline(settings) as pipeline:
        versions, shortages = pipeline.train(kind, challenge=True)
        pipeline.review()
        with pipeline.site.engine.connect() as connection:
            for text in (
                *(model_line(version(connection, number)) for number in versions),
                *(x.reason for x in shortages),
            ):
                say(text)
            own = jobs.c.kind.in_([task.name for task in (kind.training, kind.long_training) if task])
            if problem := connection.execute(problems.select().join(jobs).where(own)).first():
                raise SetupError(f"{problem.reason} {problem.remedy}")
            if connection.execute(eligible(connection, kind=name)).first() is None:
                raise SetupError("Nothing could be learned from. See `hepaflow export problems`.")
        say("`hepaflow predict` applies the champions." if versions else "Nothing has changed since the last training.")


def predict(settings: Settings) -> None:
    with open_pipeline(settings) as pipeline:
        if not (names := [kind.name for kind in pipeline.in_use() if kind.name in (settings.models or [kind.name])]):
            raise SetupError("No model is trained on the current features. Run `hepaflow train lsr` first.")
        _apply(pipeline, names)


def promote(settings: Settings, number: int, force: bool) -> None:
    with open_pipeline(settings) as pipeline:
        with pipeline.site.engine.connect() as connection:
            chosen = connection.execute(eligible(connection, id=number)).all()
        for model, dataset in ((x, own) for x in chosen for own in pipeline.datasets(model_kind(x.kind))):
            score(pipeline, dataset.kind, on_validation(dataset, [model] if model.task == dataset.target.name else []))
        _decide(pipeline, lambda decider: promotion.promote(decider, number, force))


def roll_back(settings: Settings, number: int | None) -> None:
    with open_pipeline(settings) as pipeline:
        _decide(pipeline, lambda decider: decider.roll_back(number) if number else promotion.roll_back_latest(decider))


def _decide(pipeline: Pipeline, decision: Callable[[Decider], object]) -> None:
    with exclusive(pipeline.site.engine) as connection:
        decision(Decider(connection, run_id := pipeline.dispatcher.run_id, getpass.getuser()))
        names = {row.kind for row in connection.execute(models.select().join(decisions).filter_by(run_id=run_id))}
    _apply(pipeline, names)


def adopt(settings: Settings, file: Path) -> None:
    index, artifacts = read_models(file)
    with open_pipeline(settings, create=True) as pipeline:
        imported = import_models(pipeline, getpass.getuser(), index, artifacts)
        with pipeline.site.engine.connect() as connection:
            usable = {model.id for model in connection.execute(eligible(connection))}
        for model, entry in zip(imported, index.models, strict=True):
            if model.id not in usable and entry.recipe:
                write_atomically(
                    params := settings.workspace / f"params-{model.id}.json", json.dumps(entry.recipe[0]).encode()
                )
                return say(
                    f"Imported as version {model.id}. It needs features of other settings than this workspace's: "
                    f"`hepaflow run SOURCE --params {shlex.quote(str(params))} --engine {entry.recipe[1]}` makes them."
                )
        return _apply(pipeline, {model.kind for model in imported})


def _apply(pipeline: Pipeline, names: Collection[str]) -> None:
    pipeline.review()  # Earlier predictions come back at once, even if new ones must wait for a worker.
    skipped = pipeline.learn([kind for kind in pipeline.in_use() if kind.name in names], trained=[])
    summarise(pipeline, pipeline.review(), skipped)
