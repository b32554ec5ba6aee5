"""The orchestrator as a service. Any number may run, since all that they know is in the database."""

import contextlib
import time
from datetime import datetime

from sqlalchemy.exc import DBAPIError

from hepaflow.db import nodes, schema
from hepaflow.db.enums import Command
from hepaflow.db.installation import Installation
from hepaflow.orchestrator.dispatch.queues import NAMES, Queue, open_queues
from hepaflow.orchestrator.dispatch.sweeper import Sweeper
from hepaflow.orchestrator.progress import say
from hepaflow.orchestrator.runs import nights
from hepaflow.orchestrator.services.processes import Stop
from hepaflow.orchestrator.services.supervisor import RunSupervisor
from hepaflow.orchestrator.settings import Settings
from hepaflow.orchestrator.workspace import open_site
from hepaflow.workers import versions


class Scheduler:
    def __init__(self, settings: Settings, site: Installation, queues: dict[str, Queue]) -> None:
        self._settings, self._engine, self._sweeper = settings, site.engine, Sweeper(site.engine, queues)
        self._node = nodes.Node(nodes.own_name(nodes.SCHEDULER), nodes.SCHEDULER)
        self._supervisor, self._stop = RunSupervisor(settings), Stop()
        self._beaten_at = self._busy_at = -float("inf")

    def run(self) -> None:
        while not self._stop.asked:
            self._sweeper.with_retry(self._tick)
            time.sleep(0.1 if time.monotonic() - self._busy_at < 5 else 0.5)

    def _tick(self) -> None:
        if self._stop.asked:  # During an outage.
            return
        if time.monotonic() - self._beaten_at > nodes.BEAT_SECONDS:
            with self._engine.begin() as connection:
                schema.check(connection, versions.METHODS)
                nodes.beat(connection, self._node)
                self._sweeper.slots = sum(node.slots for node in nodes.alive(connection))
                self._supervisor.tend(connection, list(Command))
            self._beaten_at = time.monotonic()
            if (at := self._settings.night_at) != "never":
                nights.start_if_due(self._engine, datetime.now(), at)
        if sum(self._sweeper.sweep(name) for name in NAMES):
            self._busy_at = time.monotonic()

    def close(self) -> None:
        self._supervisor.close()
        with contextlib.suppress(DBAPIError):
            nodes.leave(self._engine, self._node.name)


def schedule(settings: Settings) -> None:
    settings.needed_broker("The scheduler")
    site = open_site(settings, create=True)
    with open_queues(settings, site) as queues, contextlib.closing(Scheduler(settings, site, queues)) as scheduler:
        when = "No night runs." if (at := settings.night_at) == "never" else f"Nights start at {at:%H:%M}, local time."
        say(f"The scheduler is ready. {when}")
        scheduler.run()
