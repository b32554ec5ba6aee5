"""The commands that do one step of a run."""

import getpass
import json
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path

from sqlalchemy import literal

from hepaflow.db.connection import exclusive
from hepaflow.db.decisions import Decider
from hepaflow.db.enums import ModelKind
from hepaflow.db.errors import SetupError
from hepaflow.db.queries import applied_kinds, eligible
from hepaflow.db.store import write_atomically
from hepaflow.db.tables import decisions, models, problems
from hepaflow.orchestrator.models.transfer import import_model, read_model
from hepaflow.orchestrator.progress import say
from hepaflow.orchestrator.runs.pipeline import Pipeline, open_pipeline
from hepaflow.orchestrator.runs.summary import model_line, summarise
from hepaflow.orchestrator.settings import Settings


def train(settings: Settings, kind: ModelKind) -> None:
    with open_pipeline(settings) as pipeline:
        versions = pipeline.train(kind, challenge=True)
        pipeline.review()
        with pipeline.site.engine.connect() as connection:
            for version in versions:
                say(model_line(connection, version))
            stopped = problems.c.subject.startswith("train job" if kind is ModelKind.LSR else f"train_{kind} job")
            stopped |= (problems.c.scope == "training") & literal(kind is not ModelKind.DETECTOR)
            if problem := connection.execute(problems.select().where(stopped)).first():
                raise SetupError(f"{problem.reason} {problem.remedy}")
            if connection.execute(eligible(connection, kind)).first() is None:
                raise SetupError("Nothing could be learned from. See `hepaflow export problems`.")
        say("`hepaflow predict` applies the champions." if versions else "Nothing has changed since the last training.")


def predict(settings: Settings) -> None:
    with open_pipeline(settings) as pipeline:
        with pipeline.site.engine.connect() as connection:
            if not (found := applied_kinds(connection, *settings.models or ())):
                raise SetupError("No model is trained on the current features. Run `hepaflow train lsr` first.")
        _apply(pipeline, found)


def decide(settings: Settings, decision: Callable[[Decider], object]) -> None:
    """A person's promotion or rollback."""
    with open_pipeline(settings) as pipeline:
        with exclusive(pipeline.site.engine) as connection:
            decision(Decider(connection, run_id := pipeline.dispatcher.run_id, getpass.getuser()))
            kinds = {row.kind for row in connection.execute(models.select().join(decisions).filter_by(run_id=run_id))}
        _apply(pipeline, kinds)


def adopt(settings: Settings, file: Path) -> None:
    index, artifacts = read_model(file)
    with open_pipeline(settings, create=True) as pipeline:
        number = import_model(pipeline.site, pipeline.dispatcher.run_id, getpass.getuser(), index, artifacts)
        with pipeline.site.engine.connect() as connection:
            fits = connection.execute(eligible(connection).where(models.c.id == number)).first()
        if fits:
            return _apply(pipeline, {index.kind})
        assert index.recipe
        write_atomically(params := settings.workspace / f"params-{number}.json", json.dumps(index.recipe[0]).encode())
        return say(
            f"Imported as version {number}. It needs features of other settings than this workspace's: "
            f"`hepaflow run SOURCE --params {shlex.quote(str(params))} --engine {index.recipe[1]}` makes them."
        )


def _apply(pipeline: Pipeline, kinds: Iterable[str]) -> None:
    pipeline.review()  # Earlier predictions come back at once, even if new ones must wait for a worker.
    for kind in sorted(kinds, reverse=True):
        pipeline.predict(ModelKind(kind))
    summarise(pipeline, pipeline.review(), [])
