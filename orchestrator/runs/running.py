"""A whole run, from the sources to the report: as `run` gives it, as a night, or as a scheduler carries it on."""

from dataclasses import replace
from functools import partial
from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db import nodes, runs, tables
from hepaflow.db.connection import exclusive
from hepaflow.db.enums import Command, SourceKind, State
from hepaflow.db.errors import SetupError
from hepaflow.db.queries import LIVE_FEATURES, champions, has_boxes
from hepaflow.db.rows import update_by_id
from hepaflow.db.tables import stacks
from hepaflow.orchestrator.datasets.extraction import choose_recipe
from hepaflow.orchestrator.intake.request import Request
from hepaflow.orchestrator.intake.sources import Source, remembered
from hepaflow.orchestrator.kinds import KINDS, model_kind
from hepaflow.orchestrator.models.kind import ModelKind
from hepaflow.orchestrator.progress import say
from hepaflow.orchestrator.report import write_report
from hepaflow.orchestrator.runs import nights
from hepaflow.orchestrator.runs.config import latest_method, method_of, orders_of, request_of
from hepaflow.orchestrator.runs.pipeline import Pipeline, begin_run, conducted
from hepaflow.orchestrator.runs.rounds import FIRST_ROUND, LARGEST_ROUND, work_off
from hepaflow.orchestrator.runs.summary import summarise
from hepaflow.orchestrator.settings import Settings
from hepaflow.orchestrator.workspace import open_site
from hepaflow.workers.radiomics.recipe import Recipe


def run(settings: Settings, request: Request) -> None:
    site = open_site(settings, create=True)
    with site.engine.connect() as connection:
        recipe = choose_recipe(connection, settings.params, settings.engine)
    if recipe.method is None and not settings.broker_url:
        from hepaflow.workers.radiomics.reference import check_installed

        check_installed()
    with exclusive(site.engine) as connection:
        request = request.following_moves(connection, site)
    with conducted(settings, site, begin_run(site, Command.RUN, orders_of(settings, request, recipe))) as pipeline:
        try:
            pipeline.dispatcher.with_retry(partial(_run, pipeline, request, recipe))
        except KeyboardInterrupt:
            if settings.broker_url:
                say("\nA scheduler carries this run on. `hepaflow jobs cancel --all` stops it.")
            raise


def nightly(settings: Settings, allow_missing: bool) -> None:
    site, orders = open_site(settings), {"allow_missing": allow_missing}
    with conducted(settings, site, begin_run(site, Command.NIGHTLY, orders)) as pipeline:
        pipeline.dispatcher.with_retry(partial(_night, pipeline, allow_missing))


def carry_on(settings: Settings, run_id: int) -> None:
    """What a scheduler does with a run that has no process."""
    site = open_site(settings)
    if run := runs.adopt(site.engine, run_id, nodes.own_name("run")):
        with conducted(settings, site, run_id) as pipeline:
            pipeline.dispatcher.with_retry(partial(_carry_on, pipeline, run))


def _carry_on(pipeline: Pipeline, run: Any) -> None:
    if run.command == Command.NIGHTLY:
        return _night(pipeline, run.orders["allow_missing"])
    if run.command == Command.REVIEW:
        return _after_review(pipeline, run.orders["retrain"])
    with pipeline.site.engine.connect() as connection:
        settings, recipe = latest_method(connection, pipeline.settings, own_first=False)
    settings = settings.with_values({"models": run.orders["models"]})
    return _run(replace(pipeline, settings=settings), request_of(run), recipe)


def _run(pipeline: Pipeline, request: Request, recipe: Recipe) -> None:
    waiting = pipeline.take(request, recipe)
    others, kinds = pipeline.extract(request, recipe), pipeline.kinds()
    notes = [] if others is None else ["Another run is still at a larger backlog, so training is left to it."]
    notes += pipeline.learn(kinds, kinds if others is None else [], without=waiting | (others or set()))
    notes += work_off(pipeline, request, recipe, waiting, lambda _: True)
    _conclude(pipeline, _passed_over(pipeline, kinds) + notes)
    with pipeline.site.engine.begin() as connection:
        if not _gave_something(connection, request.source):
            hint = " Check the filters too." if request.queries else ""
            if not hint and request.source.kind is SourceKind.ARCHIVE:
                hint = " A folder must hold DICOM files; images that are converted need a manifest."
            raise SetupError(f"Nothing in the source was usable. `hepaflow export problems` (or files) says why.{hint}")
        for earlier in runs.orphans(connection, Command.RUN):
            if request_of(earlier).source == request.source:
                runs.end(connection, earlier.id, State.DONE, "")


def _night(pipeline: Pipeline, allow_missing: bool) -> None:
    with pipeline.site.engine.begin() as connection:
        settings, recipe = latest_method(connection, pipeline.settings, own_first=True)
        orders = {"allow_missing": allow_missing, "method": method_of(settings)}
        update_by_id(connection, tables.runs, {pipeline.dispatcher.run_id: {"orders": orders}})
    pipeline = replace(pipeline, settings=settings)
    pipeline.site.store.remove_abandoned()
    request, notes = nights.request_for(pipeline.site, allow_missing)
    if not request.given:
        raise SetupError("The workspace remembers no source. Give it one with `hepaflow run`.")
    waiting = pipeline.take(request, recipe)
    pipeline.extract(request, recipe)
    faults = pipeline.learn(kinds := pipeline.kinds(), kinds, challenge=True, without=waiting)
    faults += work_off(pipeline, request, recipe, waiting, partial(_is_free_for, pipeline))
    summary = _conclude(pipeline, notes + _passed_over(pipeline, kinds) + faults)
    with pipeline.site.engine.begin() as connection:
        for earlier in runs.orphans(connection, Command.NIGHTLY):
            if earlier.id < pipeline.dispatcher.run_id:
                runs.end(connection, earlier.id, State.CANCELLED, "It was interrupted, and a later night did its work.")
        faults += nights.failures(connection, pipeline.dispatcher.started_at)
        state = State.FAILED if faults else State.DONE
        runs.end(connection, pipeline.dispatcher.run_id, state, "\n".join([*faults, summary]))
    if faults:
        raise SetupError(f"The night failed. {' '.join(faults)}")


def _after_review(pipeline: Pipeline, retrain: bool) -> None:
    """The LSR is retrained at once. A network's training is long, and waits for the night."""
    with pipeline.site.engine.connect() as connection:
        settings, recipe = latest_method(connection, pipeline.settings, own_first=True)
        if settings.models is None and (last := runs.latest(connection, Command.RUN)):
            settings = settings.with_values({"models": last.orders["models"]})
        request = Request(remembered(connection, *SourceKind), {}, allow_missing=False, given_at=0)
    pipeline = replace(pipeline, settings=settings)
    waiting = pipeline.take(request, recipe, rescan=False)
    pipeline.extract(request, recipe)
    quick = [kind for kind in pipeline.kinds() if not kind.long_training]
    notes = pipeline.learn(pipeline.kinds(), quick, challenge=retrain, without=waiting)
    _conclude(pipeline, notes + work_off(pipeline, request, recipe, waiting, lambda count: count <= FIRST_ROUND))


def _is_free_for(pipeline: Pipeline, waiting: int) -> bool:
    """A night leaves a long backlog to a run that is already at it, so that the next night can start."""
    with pipeline.site.engine.connect() as connection:
        return waiting <= LARGEST_ROUND or pipeline.dispatcher.is_alone(connection)


def _passed_over(pipeline: Pipeline, kinds: list[ModelKind]) -> list[str]:
    others = [kind for kind in map(model_kind, KINDS) if kind not in kinds and pipeline.settings.models is None]
    with pipeline.site.engine.connect() as connection:
        names = [kind.name for kind in others if kind.is_requested(connection) or champions(connection, kind=kind.name)]
    advice = "since no GPU is present. Name it in `models` to use the CPU."
    return [f"The {name} was neither trained nor applied, {advice}" for name in names]


def _conclude(pipeline: Pipeline, notes: list[str]) -> str:
    cohort = pipeline.review()
    summary = summarise(pipeline, cohort, list(dict.fromkeys(notes)))
    say(f"Report: {write_report(pipeline.site, cohort, pipeline.settings.report_file)}")
    return summary


def _gave_something(connection: Connection, given: Source) -> bool:
    """A manifest must give features. An archive must give a stack, since its masks may be yet to come."""
    if given.kind is SourceKind.BOXES:
        return has_boxes(connection)
    ids = [source.id for source in remembered(connection, given.kind) if source.holds(given)]
    query = select(stacks.c.id).where(~stacks.c.missing).limit(1)
    if given.kind is SourceKind.MANIFEST:
        query = query.select_from(LIVE_FEATURES).where(stacks.c.source_id.in_(ids))
    else:
        copies = select(tables.headers.c.study_key).join(tables.files).where(~tables.files.c.missing)
        query = query.join(tables.studies).where(
            tables.studies.c.key.in_(copies.where(tables.headers.c.source_id.in_(ids)))
        )
    return connection.scalar(query) is not None
