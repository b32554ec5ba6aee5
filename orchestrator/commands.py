"""What the commands that start jobs do."""

import os
import socket
from pathlib import Path

from sqlalchemy import select

from db.errors import SetupError
from db.queries import LIVE_FEATURES
from db.tables import problems, stacks
from orchestrator.pipeline import Pipeline, open_pipeline
from orchestrator.progress import say
from orchestrator.settings import Settings
from orchestrator.summary import model_line, summary
from orchestrator.training import champions
from orchestrator.workspace import open_site


def run(settings: Settings, source: Path) -> None:
    if not source.exists():
        raise SetupError(f"{source} does not exist.")
    with open_pipeline(settings, create=True) as pipeline:
        recipe = pipeline.recipe()
        source_id = pipeline.take(source)
        pipeline.extract(recipe)
        pipeline.train(challenge=False)
        pipeline.predict()
        _summarise(pipeline)
        with pipeline.site.engine.connect() as connection:
            usable = select(stacks.c.id).select_from(LIVE_FEATURES).where(stacks.c.source_id == source_id)
            if connection.scalar(usable.limit(1)) is None:
                raise SetupError("Nothing in the source was usable. `hepaflow export problems` says why.")


def train(settings: Settings) -> None:
    with open_pipeline(settings) as pipeline:
        versions = pipeline.train(challenge=True)
        with pipeline.site.engine.connect() as connection:
            for version in versions:
                say(model_line(connection, version))
            stopped = problems.c.subject.startswith("train job") | (problems.c.scope == "training")
            if problem := connection.execute(problems.select().where(stopped)).first():
                raise SetupError(f"{problem.reason} {problem.remedy}")
            if not champions(connection):
                raise SetupError("No lesion has features in a named phase. Start with `hepaflow run`.")
        say("`hepaflow predict` applies the champions." if versions else "Nothing has changed since the last training.")


def predict(settings: Settings) -> None:
    with open_pipeline(settings) as pipeline:
        with pipeline.site.engine.connect() as connection:
            if not champions(connection):
                raise SetupError("No model is trained on the current features. Run `hepaflow train lsr` first.")
        pipeline.predict()
        _summarise(pipeline)


def work(settings: Settings, queue: str) -> int:
    from workers.app import make_app
    from workers.broker import join_broker
    from workers.worker import serve

    if not settings.broker_url:
        raise SetupError("A worker needs HEPAFLOW_BROKER_URL. Without one, `hepaflow run` does the work itself.")
    site = open_site(settings, create=True)
    join_broker(settings.broker_url, site.join()).close()
    site.engine.dispose()
    name = f"{queue}-{os.getpid()}@{socket.gethostname()}"
    return serve(make_app(settings.broker_url), site, queue, name, settings.slot_count, quiet=False)


def _summarise(pipeline: Pipeline) -> None:
    with pipeline.site.engine.connect() as connection:
        say("\n".join(summary(connection, pipeline.settings, pipeline.dispatcher.started_at)))
