"""Model versions, the decisions on them, and the report."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from sqlalchemy import select

from hepaflow.db import runs
from hepaflow.db.connection import exclusive
from hepaflow.db.decisions import Decider
from hepaflow.db.enums import Command, ModelStatus, State
from hepaflow.db.installation import Installation
from hepaflow.db.queries import eligible, served_counts
from hepaflow.db.tables import decisions, models
from hepaflow.orchestrator.datasets.cohort import Cohort
from hepaflow.orchestrator.models import promotion
from hepaflow.orchestrator.models.measures import LIVE
from hepaflow.orchestrator.models.serving import review
from hepaflow.orchestrator.report import write_report
from hepaflow.orchestrator.web.rendering import Id, OwnSite, page_and_api, render
from hepaflow.orchestrator.web.review import Who

router = APIRouter()

_LISTED = 100


@page_and_api(router, "/models")
def show_models(request: Request, site: OwnSite) -> Response:
    shown = "id", "task", "kind", "phases", "standing", "validated", "patients", "cv_auc", "validation_auc"
    columns = models.c[*shown, "corrected", "changed", "unsound"]
    history = select(
        *decisions.c["made_at", "model_id", "standing", "who", "reason"], *models.c["kind", "phases"]
    ).join(models)
    with site.engine.connect() as connection:
        query = eligible(connection).with_only_columns(*columns).order_by(models.c.id.desc())
        served = served_counts(connection)
        versions = [row._asdict() | {"serves": served.get(row.id, 0)} for row in connection.execute(query)]
        made = [row._asdict() for row in connection.execute(history.order_by(decisions.c.id.desc()).limit(_LISTED))]
    first = [each for each in versions if each["standing"] in LIVE]
    others = [each for each in versions[:_LISTED] if each not in first]
    return render(request, "models.html", {"versions": first + others, "decisions": made})


def _decide(site: Installation, who: str, decision: Callable[[Decider], object]) -> Response:
    """Stored predictions change hands at once. A run makes those that are missing."""
    with exclusive(site.engine) as connection:
        decision(Decider(connection, run_id := runs.begin(connection, Command.OTHER, {}, None), who))
        runs.end(connection, run_id, State.DONE, "")
        review(connection)
        runs.ask_for_review(connection, retrain=False)
    return RedirectResponse("/models", 303)


@router.post("/models/{number}/promote")
def promote(site: OwnSite, who: Who, number: Id) -> Response:
    return _decide(site, who, lambda decider: promotion.promote(decider, number, force=False))


@router.post("/models/{number}/rollback")
def roll_back(site: OwnSite, who: Who, number: Id, standing: Annotated[ModelStatus, Form()]) -> Response:
    return _decide(site, who, lambda decider: decider.roll_back(number, standing))


@router.get("/report")
def report(request: Request, site: OwnSite) -> Response:
    """The last run's, from the store, which every node sees."""
    if not (path := site.store.report).is_file():
        with site.engine.connect() as connection:
            cohort = Cohort(connection)
        write_report(site, cohort, request.app.state.settings.report_file)
    return HTMLResponse(path.read_bytes())
