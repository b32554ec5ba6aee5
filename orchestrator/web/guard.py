"""What stands before every route: the login, the refusal of other sites' requests, and the words for a failure."""

import base64
import binascii
import hmac
import logging
from collections.abc import Awaitable, Callable
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Form, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import RedirectResponse

from hepaflow.db.errors import SetupError
from hepaflow.db.outages import outage
from hepaflow.orchestrator.web.login import Logins, Session
from hepaflow.orchestrator.web.rendering import is_api, refusal, render
from hepaflow.workers.errors import InputError
from hepaflow.workers.runtime.execution import safe_text

router = APIRouter()

_COOKIE = "hepaflow-session"
_MOST_BYTES = 1 << 16
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; style-src 'unsafe-inline'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


async def guard(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
    request.state.session, request.state.working = None, False
    try:
        response = await run_in_threadpool(_turn_away, request) or await proceed(request)
    except (SetupError, InputError) as error:
        response = refusal(request, 409, str(error))
    except Exception as error:  # Its text and its traceback may name a patient, so neither reaches the log.
        logging.getLogger("hepaflow").error("A page failed: %s", text := outage(error) or safe_text(error))
        response = refusal(request, 503 if outage(error) or isinstance(error, OSError) else 500, text)
    response.headers.update(_HEADERS)
    return response


def _turn_away(request: Request) -> Response | None:
    if request.method not in ("GET", "HEAD"):
        if not _is_own(request):
            return refusal(request, 403, "The request came from another site.")
        if not (length := request.headers.get("content-length", "")).isdecimal() or int(length) > _MOST_BYTES:
            return refusal(request, 413, f"A form must state its length, and the limit is {_MOST_BYTES:,} bytes.")
    if request.url.path == "/login":
        return None
    request.state.session = _session(request)
    if request.state.session:
        return None
    if is_api(request):
        refused = refusal(request, 401, "Log in, or give your name and password by HTTP's Basic scheme.")
        refused.headers["WWW-Authenticate"] = 'Basic realm="hepaflow"'
        return refused
    return render(request, "login.html", {"failed": False}, 401)


def _is_own(request: Request) -> bool:
    """Another port of this host is another site too. A program sends neither header, and is no cross-site risk."""
    if site := request.headers.get("sec-fetch-site"):
        return site in ("same-origin", "none")
    return "origin" not in request.headers or urlsplit(request.headers["origin"]).netloc == request.headers.get("host")


def _session(request: Request) -> Session | None:
    logins: Logins = request.app.state.logins
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic" and is_api(request):
        try:
            name, _, password = base64.b64decode(given).decode().partition(":")
        except (binascii.Error, ValueError):
            return None
        return logins.check(name, password)
    return logins.find(request.cookies.get(_COOKIE, ""))


def changer(request: Request, token: Annotated[str, Form()] = "") -> str:
    """Who makes a change. It must come from a form that this session was given."""
    session: Session = request.state.session
    if not hmac.compare_digest(token.encode(), session.form_token.encode()):
        raise HTTPException(403, "The form is out of date. Load the page again.")
    return session.name


@router.get("/login")
def login_form(request: Request) -> Response:
    return render(request, "login.html", {"failed": False})


@router.post("/login")
def log_in(
    request: Request,
    name: Annotated[str, Form()] = "",
    password: Annotated[str, Form()] = "",
    then: Annotated[str, Form()] = "/",
) -> Response:
    logins: Logins = request.app.state.logins
    if (session := logins.check(name.strip(), password)) is None:
        return render(request, "login.html", {"failed": True}, 401)
    is_here = (
        then.startswith("/")
        and then != "/login"
        and all(part.isalnum() for part in then.replace("-", "").split("/")[1:])
    )
    response = RedirectResponse(then if is_here else "/", 303)
    response.set_cookie(
        _COOKIE, logins.open(session), httponly=True, samesite="strict", secure=request.url.scheme == "https"
    )
    return response


@router.post("/logout")
def log_out(request: Request) -> Response:
    request.app.state.logins.close(request.cookies.get(_COOKIE, ""))
    (response := RedirectResponse("/login", 303)).delete_cookie(_COOKIE)
    return response
