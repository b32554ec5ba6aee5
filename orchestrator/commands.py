"""What the commands that start jobs do."""

import os
import socket

from sqlalchemy import Connection, literal, select

from db.errors import SetupError
from db.queries import LIVE_FEATURES
from db.tables import markings, problems, stacks
from db.words import ModelKind, SourceKind
from orchestrator.intake.request import Request
from orchestrator.intake.sources import Source, remembered
from orchestrator.pipeline import Pipeline, open_pipeline
from orchestrator.progress import say
from orchestrator.settings import Settings
from orchestrator.summary import model_line, summary
from orchestrator.training import champions
from orchestrator.workspace import open_site
from workers.errors import InputError
from workers.vision.catalogue import check_torch


def run(settings: Settings, request: Request) -> None:
    with open_pipeline(settings, create=True) as pipeline:
        recipe = pipeline.recipe()
        pipeline.take(request, recipe)
        pipeline.extract(recipe)
        skipped = []
        for kind in pipeline.kinds():
            try:
                pipeline.train(kind, challenge=False)
                pipeline.predict(kind)
            except InputError as error:
                skipped.append(f"Skipped the {kind} model. {error}")
        _summarise(pipeline, *skipped)
        with pipeline.site.engine.connect() as connection:
            if not _gave_something(connection, request.source):
                raise SetupError("Nothing in the source was usable. `hepaflow export problems` (or files) says why.")


def _gave_something(connection: Connection, given: Source) -> bool:
    """A manifest must give features. An archive must give a stack, since its masks may be yet to come."""
    if given.kind is SourceKind.BOXES:
        return connection.execute(markings.select().where(~markings.c.missing).limit(1)).first() is not None
    ids = [source.id for source in remembered(connection, given.kind) if source.holds(given)]
    query = select(stacks.c.id).where(stacks.c.source_id.in_(ids), ~stacks.c.missing).limit(1)
    return (
        connection.scalar(query.select_from(LIVE_FEATURES) if given.kind is SourceKind.MANIFEST else query) is not None
    )


def train(settings: Settings, kind: ModelKind) -> None:
    with open_pipeline(settings) as pipeline:
        versions = pipeline.train(kind, challenge=True)
        with pipeline.site.engine.connect() as connection:
            for version in versions:
                say(model_line(connection, version))
            stopped = problems.c.subject.startswith("train job" if kind is ModelKind.LSR else f"train_{kind} job")
            stopped |= (problems.c.scope == "training") & literal(kind is not ModelKind.DETECTOR)
            if problem := connection.execute(problems.select().where(stopped)).first():
                raise SetupError(f"{problem.reason} {problem.remedy}")
            if not champions(connection, kind):
                raise SetupError("Nothing could be learned from. See `hepaflow export problems`.")
        say("`hepaflow predict` applies the champions." if versions else "Nothing has changed since the last training.")


def predict(settings: Settings) -> None:
    with open_pipeline(settings) as pipeline:
        with pipeline.site.engine.connect() as connection:
            if not (kinds := {row.kind for row in champions(connection, *settings.models or ())}):
                raise SetupError("No model is trained on the current features. Run `hepaflow train lsr` first.")
        for kind in sorted(kinds, reverse=True):
            pipeline.predict(ModelKind(kind))
        _summarise(pipeline)


def work(settings: Settings, queue: str) -> int:
    from workers.app import make_app
    from workers.broker import join_broker, keep_showing
    from workers.worker import serve

    if not settings.broker_url:
        raise SetupError("A worker needs HEPAFLOW_BROKER_URL. Without one, `hepaflow run` does the work itself.")
    site = open_site(settings, create=True)
    if queue == "gpu":
        check_torch()
    keep_showing(join_broker(settings.broker_url, site.join()), queue)
    site.engine.dispose()
    name = f"{queue}-{os.getpid()}@{socket.gethostname()}"
    return serve(make_app(settings.broker_url), site, queue, name, settings.slot_count, quiet=False)


def _summarise(pipeline: Pipeline, *notes: str) -> None:
    with pipeline.site.engine.connect() as connection:
        say("\n".join([*summary(connection, pipeline.settings, pipeline.dispatcher.started_at), *notes]))
