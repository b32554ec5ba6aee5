"""`hepaflow web`."""

import contextlib
import socket
import threading
import time

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from hepaflow.db import nodes
from hepaflow.db.enums import Command
from hepaflow.db.installation import Installation
from hepaflow.db.outages import with_retry
from hepaflow.orchestrator.progress import say
from hepaflow.orchestrator.services import listening, passwords
from hepaflow.orchestrator.services.processes import Stop
from hepaflow.orchestrator.services.supervisor import RunSupervisor
from hepaflow.orchestrator.settings import Settings
from hepaflow.orchestrator.web import guard, models, overview, pictures, review, study, worklist
from hepaflow.orchestrator.web.login import Logins
from hepaflow.orchestrator.web.rendering import refusal
from hepaflow.orchestrator.workspace import open_site


def make_app(settings: Settings, site: Installation) -> FastAPI:
    app = FastAPI(openapi_url=None)  # Its documentation pages would load scripts from the internet.
    app.state.settings, app.state.site = settings, site
    app.state.logins = Logins(site, settings.web_password or passwords.password(settings.workspace, "web"))
    app.state.tally = overview.Tally(site)
    app.middleware("http")(guard.guard)
    for module in guard, overview, worklist, study, pictures, models, review:
        app.include_router(module.router)

    @app.exception_handler(HTTPException)
    def refuse(request: Request, error: HTTPException) -> Response:
        return refusal(request, error.status_code, error.detail)

    @app.exception_handler(RequestValidationError)
    def refuse_value(request: Request, error: RequestValidationError) -> Response:
        return refusal(request, 422, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))

    return app


def serve(settings: Settings) -> None:
    site = open_site(settings)
    site.installation()
    listener = listening.listen(settings, "web")
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each small answer waits 40 ms.
    app, supervisor, stop = make_app(settings, site), RunSupervisor(settings), Stop()
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False))  # A search names a patient.
    (serving := threading.Thread(target=server.run, args=([listener],), daemon=True)).start()
    say(listening.greeting(settings, "web"))

    def stand_in() -> None:
        """Where no scheduler runs, corrections are acted on from here."""
        if stop.asked:  # During an outage.
            return
        with site.engine.begin() as connection:
            scheduled = any(node.role == nodes.SCHEDULER for node in nodes.alive(connection))
            supervisor.tend(connection, [] if scheduled else [Command.REVIEW])

    with contextlib.closing(supervisor):
        while serving.is_alive() and not stop.asked:
            with_retry(stand_in, say)
            time.sleep(0.5)
    server.should_exit = True
    serving.join(5)
