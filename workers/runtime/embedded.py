"""The worker that `run` starts when no broker is set: Celery on its in-memory transport, fed through a pipe.

The first line on standard input holds the settings. Each further line lists jobs to announce, and is answered with
the number that wait. When the pipe closes, as it does however `run` ends, the whole process group ends with it.
"""

import json
import os
import signal
import threading
import warnings
from functools import partial
from typing import TextIO

from celery import Celery
from celery.exceptions import SecurityWarning
from celery.signals import worker_ready
from celery.worker import state

from hepaflow.db.installation import Installation
from hepaflow.db.nodes import Node
from hepaflow.workers.runtime.app import MEMORY, make_app, publish
from hepaflow.workers.runtime.worker import serve


def _relay(app: Celery, queue: str, requests: TextIO, replies: TextIO, ready: threading.Event) -> None:
    try:
        for line in requests:
            ready.wait()
            publish(app, queue, 0, json.loads(line))
            with app.connection_for_read() as connection:
                unread = connection.default_channel.queue_declare(queue).message_count
            print(unread + len(state.reserved_requests) - len(state.active_requests), file=replies, flush=True)
    finally:
        os.killpg(0, signal.SIGKILL)


def main() -> None:
    # Copies of the pipes, which no library prints to and no child holds open.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for pipe in requests, replies:
        os.register_at_fork(after_in_child=partial(os.dup2, 2, pipe.fileno()))
    warnings.simplefilter("ignore", SecurityWarning)  # About running as root, which is `run`'s user's choice.
    settings = json.loads(requests.readline())
    app, node, ready = make_app(MEMORY), Node(**settings["node"]), threading.Event()
    worker_ready.connect(lambda **_: ready.set(), weak=False)
    threading.Thread(target=_relay, args=(app, node.role, requests, replies, ready), daemon=True).start()
    serve(app, Installation(**settings["site"]), node, quiet=True)


if __name__ == "__main__":
    main()
