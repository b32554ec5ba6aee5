"""Where Flower and the web pages listen. Each has the settings NAME_host, NAME_port and NAME_password."""

import socket
from typing import Literal

from hepaflow.db.errors import SetupError
from hepaflow.orchestrator.services import passwords
from hepaflow.orchestrator.settings import Settings

Name = Literal["flower", "web"]

_TITLES = {"flower": "Flower", "web": "The web pages"}


def address(settings: Settings, name: Name) -> str:
    host = getattr(settings, f"{name}_host")
    return f"http://{f'[{host}]' if ':' in host else host}:{getattr(settings, f'{name}_port')}"


def listen(settings: Settings, name: Name) -> socket.socket:
    host, port = (getattr(settings, f"{name}_{part}") for part in ("host", "port"))
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise SetupError(
            f"{_TITLES[name]} cannot listen at {address(settings, name)}: {reason}. Set {name}_host or {name}_port."
        ) from None


def greeting(settings: Settings, name: Name) -> str:
    is_set = getattr(settings, f"{name}_password")
    where = f"is {name}_password" if is_set else f"is in {passwords.file_of(settings.workspace, name)}"
    until = ", until `hepaflow users add` names one" if name == "web" else ""
    return f"{_TITLES[name]}: {address(settings, name)} (the user is hepaflow, and the password {where}{until})"
