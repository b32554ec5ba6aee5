"""A cluster of real processes on this machine, each with a workspace of its own."""

import itertools
import os
import signal

import psutil
from sqlalchemy import text

from hepaflow.db.connection import connect
from tests import odd_jobs
from tests.users import Hepaflow, wait_until


class Cluster(Hepaflow):
    def __init__(self, folder, postgresql, redis):
        self.database_url, self.store = postgresql.new_database(), folder / "store"
        super().__init__(
            folder / "orchestrator", store=self.store, database_url=self.database_url, broker_url=redis.url
        )
        self.folder, self.postgresql, self.redis, self._numbers = folder, postgresql, redis, itertools.count()
        self.engine = connect(self.database_url)
        self.callback(self.engine.dispose)

    def node(self, *arguments, **settings):
        """A process that also knows the odd jobs. Its `log` is a path."""
        workspace = self.folder / f"node-{next(self._numbers)}"
        log = workspace.with_suffix(".log")
        process = self.start(*arguments, log=log, command=odd_jobs.COMMAND, workspace=workspace, **settings)
        process.log = log
        return process

    def worker(self, slots=1, queue="cpu", **settings):
        return self.node("worker", queue, "--slots", slots, **settings)

    def ready(self, *processes):
        for process in processes:
            wait_until(lambda process=process: "ready" in process.log.read_text())
        return processes

    def ask(self, query):
        with self.engine.begin() as connection:
            found = connection.execute(text(query))
            return found.scalar() if found.returns_rows else None

    def of_job(self, job_id, column="state"):
        return self.ask(f"SELECT {column} FROM jobs WHERE id = {job_id}")

    def wait_for(self, job_id, state, attempts=None, seconds=120):
        def reached():
            return self.of_job(job_id) == state and attempts in (None, self.of_job(job_id, "attempts"))

        wait_until(reached, seconds=seconds)

    def count(self, table):
        return self.ask(f"SELECT count(*) FROM {table}") if self.ask(f"SELECT to_regclass('{table.split()[0]}')") else 0

    def logs(self):
        return "".join(path.read_text() for path in self.folder.glob("*.log"))


def slots_of(worker):
    """Its watchdog is its first child, and the others take jobs."""
    return sorted(psutil.Process(worker.pid).children(), key=psutil.Process.create_time)[1:]


def freeze(process, frozen=True):
    os.killpg(process.pid, signal.SIGSTOP if frozen else signal.SIGCONT)
