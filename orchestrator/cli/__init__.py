"""The command line. Each command imports what it needs when called, which keeps `--help` and `extract` quick."""

import gc
import signal
import sys

from hepaflow.db.errors import SetupError
from hepaflow.orchestrator.cli import jobs, models, networks, services, users, work, workspace  # noqa: F401 (each adds its commands)
from hepaflow.orchestrator.cli.common import cli
from hepaflow.workers.errors import InputError


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        cli(prog_name="hepaflow")
    except Exception as error:
        if (text := _explanation(error)) is None:
            raise
        sys.exit(f"hepaflow: {text}")
    finally:
        gc.freeze()  # Spares the interpreter's exit a walk over every module's objects.


def _explanation(error: Exception) -> str | None:
    """None for what is our fault, which keeps its traceback."""
    if isinstance(error, InputError | SetupError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "This needs more memory than the process can have. Check the input's size and spacing."
    from hepaflow.orchestrator.cli.failures import service_fault

    return service_fault(error)
