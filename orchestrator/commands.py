"""What the commands that start jobs do."""

from dataclasses import replace
from functools import partial

from sqlalchemy import Connection, literal, select

from db import nodes, runs, tables
from db.errors import SetupError
from db.queries import LIVE_FEATURES, champions
from db.tables import markings, problems, stacks
from db.words import Command, ModelKind, SourceKind, State
from orchestrator.extraction import choose_recipe
from orchestrator.intake.request import Request
from orchestrator.intake.sources import Source, remembered
from orchestrator.orders import latest_method, orders_of, request_of
from orchestrator.pipeline import Pipeline, begin_run, conducted, open_pipeline
from orchestrator.progress import say
from orchestrator.settings import Settings
from orchestrator.summary import model_line, summary
from orchestrator.workspace import open_site
from workers.errors import InputError
from workers.radiomics.recipe import Recipe


def run(settings: Settings, request: Request) -> None:
    site = open_site(settings, create=True)
    with site.engine.connect() as connection:
        recipe = choose_recipe(connection, settings.params, settings.engine)
    if recipe.method is None and not settings.broker_url:
        from workers.radiomics.reference import check_installed

        check_installed()
    with conducted(settings, site, begin_run(site, Command.RUN, orders_of(settings, request, recipe))) as pipeline:
        try:
            pipeline.dispatcher.patiently(partial(_see_through, pipeline, request, recipe))
        except KeyboardInterrupt:
            if settings.broker_url:
                say("\nA scheduler carries this run on. `hepaflow jobs cancel --all` stops it.")
            raise


def carry_on(settings: Settings, run_id: int) -> None:
    """What a scheduler does with a run that has lost its process."""
    site = open_site(settings)
    if (run := runs.adopt(site.engine, run_id, nodes.own_name("run"))) is None:
        return
    with conducted(settings, site, run_id) as pipeline:
        with site.engine.connect() as connection:
            settings, recipe = latest_method(connection, settings)
        pipeline = replace(pipeline, settings=settings.with_values({"models": run.orders["models"]}))
        pipeline.dispatcher.patiently(partial(_see_through, pipeline, request_of(run), recipe))


def _see_through(pipeline: Pipeline, request: Request, recipe: Recipe) -> None:
    pipeline.take(request, recipe)
    only, notes = pipeline.extract(request, recipe), []
    if only is not None:
        notes.append("Another run is still at a larger backlog, so training is left to it.")
    for kind in pipeline.kinds():
        try:
            if only is None:
                pipeline.train(kind, challenge=False)
            pipeline.predict(kind, only)
        except InputError as error:
            notes.append(f"Skipped the {kind} model. {error}")
    _summarise(pipeline, *notes)
    with pipeline.site.engine.begin() as connection:
        if not _gave_something(connection, request.source):
            raise SetupError("Nothing in the source was usable. `hepaflow export problems` (or files) says why.")
        for earlier in connection.execute(tables.runs.select().where(runs.ORPHANED)).all():
            if earlier.command == Command.RUN and request_of(earlier).given == request.given:
                runs.end(connection, earlier.id, State.DONE, "")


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


def _summarise(pipeline: Pipeline, *notes: str) -> None:
    with pipeline.site.engine.connect() as connection:
        say("\n".join([*summary(connection, pipeline.settings, pipeline.dispatcher.started_at), *notes]))
