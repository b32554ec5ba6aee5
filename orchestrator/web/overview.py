"""The archive's progress."""

import threading
import time
from typing import Any

from fastapi import APIRouter, Request, Response

from hepaflow.db.installation import Installation
from hepaflow.orchestrator.export.status import status
from hepaflow.orchestrator.services import listening
from hepaflow.orchestrator.web.rendering import page_and_api, render

router = APIRouter()

_PROMPT_SECONDS = 0.1


class Tally:
    """`status`, counted anew for each visit. Where that takes long, the visit gets the count before, with its time."""

    def __init__(self, site: Installation) -> None:
        self._site, self._counting = site, threading.Thread()
        self._count()

    def _count(self) -> None:
        began = time.time()
        with self._site.engine.connect() as connection:
            self._facts = status(connection) | {"as_of": began}
        self._seconds = time.time() - began

    def facts(self) -> dict[str, Any]:
        if self._seconds < _PROMPT_SECONDS:
            self._count()
        elif not self._counting.is_alive() and time.time() - self._facts["as_of"] > 10 * self._seconds:
            self._counting = threading.Thread(target=self._count, daemon=True)
            self._counting.start()
        return self._facts | {"is_old": time.time() - self._facts["as_of"] > 30 + 10 * self._seconds}


@page_and_api(router, "/")
def overview(request: Request) -> Response:
    settings = request.app.state.settings
    flower = settings.flower_url or listening.address(settings, "flower")
    return render(request, "overview.html", request.app.state.tally.facts() | {"flower": flower})
