"""Messages and progress, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

_LINE_EVERY = 10.0


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def moment(seconds: float) -> str:
    """In local time, with its offset."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(" ", "minutes")


@contextmanager
def progress(activity: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the number done. A terminal gets a bar, and a log gets a line now and then."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

        columns = activity, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True)
        with Progress(*columns, console=Console(stderr=True)) as bar:
            task = bar.add_task("", total=total)
            yield lambda done: bar.update(task, completed=done)
        return

    say(f"{activity}: 0 of {total:,}")
    began = shown = time.monotonic()

    def show(done: int) -> None:
        nonlocal began, shown
        now = time.monotonic()
        if not done:
            began = shown = now  # A worker's start says nothing about its pace.
        elif now - shown > _LINE_EVERY:
            shown, left = now, timedelta(seconds=round((now - began) * (total / done - 1)))
            say(f"{activity}: {done:,} of {total:,}, {left} left")

    yield show
