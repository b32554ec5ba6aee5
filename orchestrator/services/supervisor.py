"""Giving a process to each run that has none."""

import contextlib
import subprocess
from collections.abc import Collection

from sqlalchemy import Connection

from hepaflow.db import runs
from hepaflow.db.enums import Command, State
from hepaflow.orchestrator.progress import say
from hepaflow.orchestrator.services import processes
from hepaflow.orchestrator.settings import Settings


class RunSupervisor:
    """A run has a process to itself, so that neither its planning nor its death holds anything else up."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._carried = settings, dict[int, subprocess.Popen[bytes]]()

    def tend(self, connection: Connection, commands: Collection[Command]) -> None:
        for run_id, process in list(self._carried.items()):
            if (status := process.poll()) is not None:
                if status:  # One that could say why has already ended its run.
                    say(f"Run {run_id} {processes.ending(status)}.")
                    runs.crashed(connection, run_id)
                del self._carried[run_id]
        for run in runs.orphans(connection, *commands):
            if run.command == Command.OTHER:
                runs.end(connection, run.id, State.FAILED, "It was interrupted.")
            elif run.command == Command.REVIEW and runs.latest(connection, Command.REVIEW, runs.LIVE):
                continue  # Corrections gather while the last ones are worked on.
            elif run.id not in self._carried:
                say(f"Taking up run {run.id}.")
                self._carried[run.id] = processes.start(processes.hepaflow(self._settings, "carry-on", run.id))

    def close(self) -> None:
        for process in self._carried.values():
            process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            for process in self._carried.values():
                process.wait(5)
