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
    shown, last = time.monotonic(), 0
    first: tuple[float, int] | None = None

    def show(done: int) -> None:
        """The pace is taken between ends of jobs, since a worker's start says nothing about it."""
        nonlocal shown, last, first
        if done <= last:
            return
        now, last = time.monotonic(), done
        began, before = first = first or (now, done)
        if now - shown > _LINE_EVERY:
            shown, line = now, f"{activity}: {done:,} of {total:,}"
            if now - began > _LINE_EVERY:
                line += f", {timedelta(seconds=round((now - began) * (total - done) / (done - before)))} left"
            say(line)

    yield show
