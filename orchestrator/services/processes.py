"""Starting processes that cannot outlive this one, and being told to stop."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

from celery.platforms import set_pdeathsig

from hepaflow.orchestrator.settings import Settings

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


class Stop:
    """Notes a signal to stop. As an exception, that could land in a library that hides it or takes it for a fault."""

    def __init__(self) -> None:
        self.asked = False
        for number in STOP_SIGNALS:
            signal.signal(number, self._ask)

    def _ask(self, *_: object) -> None:
        self.asked = True


def start(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C reaches only us, and we choose the order of stopping."""
    return subprocess.Popen(command, start_new_session=True, preexec_fn=partial(set_pdeathsig, "SIGKILL"), **options)


def hepaflow(settings: Settings, *arguments: object) -> list[str]:
    return [
        sys.executable,
        "-P",
        "-m",
        "hepaflow.orchestrator.cli",
        "--workspace",
        *map(str, (settings.workspace, *arguments)),
    ]


def ending(status: int) -> str:
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"ended with status {status}"
