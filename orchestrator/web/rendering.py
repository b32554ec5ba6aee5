"""One set of facts, as a page or as JSON."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from hepaflow.db import runs
from hepaflow.db.enums import Command
from hepaflow.db.installation import Installation
from hepaflow.orchestrator.progress import moment

Route = TypeVar("Route", bound=Callable[..., Any])

_PAGES = Environment(loader=PackageLoader("hepaflow.orchestrator.web"), autoescape=True, undefined=StrictUndefined)
_PAGES.filters |= {"moment": moment, "number": "{:,}".format}


def _site(request: Request) -> Installation:
    site: Installation = request.app.state.site
    return site


OwnSite = Annotated[Installation, Depends(_site)]
Id = Annotated[int, Path(ge=0, lt=2**63)]


def is_api(request: Request) -> bool:
    return request.url.path.startswith("/api/")


def is_working(request: Request, site: OwnSite) -> bool:
    """Whether corrections are still being acted on. A page asks before it reads, so it knows if it may be stale."""
    with site.engine.connect() as connection:
        request.state.working = working = runs.latest(connection, Command.REVIEW, runs.OPEN) is not None
    return working


def page_and_api(router: APIRouter, path: str) -> Callable[[Route], Route]:
    """Serves a route at its path, and again under /api."""
    page, api = (
        router.get(path, dependencies=[Depends(is_working)]),
        router.get(f"/api{path.rstrip('/') or '/overview'}"),
    )
    return lambda route: page(api(route))


def render(request: Request, template: str, facts: dict[str, Any], status: int = 200) -> Response:
    if is_api(request):
        return JSONResponse(facts, status)
    return HTMLResponse(
        _PAGES.get_template(template).render(facts, request=request, session=request.state.session), status
    )


def refusal(request: Request, status: int, reason: str) -> Response:
    return render(request, "refusal.html", {"error": reason}, status)
