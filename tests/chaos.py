"""Seeded faults, applied to a cluster while one run is under way."""

import contextlib
import itertools
import random
import time
from collections import Counter

import psutil

from tests import odd_jobs
from tests.clusters import freeze, slots_of
from tests.servers import fill
from tests.users import wait_until

LIMITS = {"job_seconds": 12, "job_gigabytes": 1}
RESULTS = "features", "predictions", "lesions"


def results(hepaflow):
    """Without the models' version numbers, which count transactions that were undone too."""
    return {name: [row | {"version": None} for row in hepaflow.export(name, "--all")] for name in RESULTS}


def _is_ready(service):
    return "ready" in service.log.read_text()


class Chaos:
    """Each fault is a method. `outages` are the seconds for which PostgreSQL is down, in turn."""

    FAULTS = (
        "kill_worker",
        "kill_child",
        "freeze_worker",
        "bad_job",
        "restart_redis",
        "flush_redis",
        "stop_postgresql",
        "kill_scheduler",
        "second_scheduler",
        "kill_run",
        "second_run",
    )

    def __init__(self, cluster, arguments, seed, outages, small_store):
        self._cluster, self._arguments, self._small_store = cluster, arguments, small_store
        self._chance, self._outages = random.Random(seed), itertools.cycle(outages)
        self._bad = itertools.cycle(["crash", "eat", "hang"])
        self._workers = [self._worker() for _ in range(2)]
        self._schedulers, self._runs = [self._scheduler()], [cluster.node("run", *arguments)]
        self._frozen = {}
        self.applied, self.bad_jobs = Counter(), []

    def play(self, extractions, rounds):
        """Every fault `rounds` times, spread over the extractions. One counts only if some are still to do."""
        faults = [name for _ in range(rounds) for name in self._chance.sample(self.FAULTS, len(self.FAULTS))]
        for number, name in enumerate(faults):
            due = 1 + 0.7 * extractions * number / len(faults)
            wait_until(lambda due=due: self._tend() and self._cluster.count("features") >= due, seconds=200)
            if self._cluster.count("features") < extractions:
                getattr(self, name)()
                self.applied[name] += 1
        if self._small_store and not self._cluster.count("models"):
            self.fill_store()
            self.applied["fill_store"] += 1
        left = "runs WHERE state = 'running'", "jobs WHERE state IN ('queued', 'running')"
        wait_until(lambda: self._tend() and not any(map(self._cluster.count, left)), seconds=600)
        assert [run.wait(60) for run in self._runs] == [0] * len(self._runs), self._cluster.logs()[-3000:]

    def _tend(self):
        """Thaws what is due. A service that finds a server away as it starts says so and ends, and is started again."""
        for services, start in (self._workers, self._worker), (self._schedulers, self._scheduler):
            for index, service in enumerate(services):
                if service.poll() is not None and not _is_ready(service):
                    assert "cannot be used" in service.log.read_text(), service.log.read_text()
                    self._frozen.pop(service, None)
                    services[index] = start()
        for worker, until in list(self._frozen.items()):
            if time.monotonic() > until:
                freeze(worker, False)
                del self._frozen[worker]
        return True

    def _worker(self):
        return self._cluster.worker(**LIMITS)

    def _scheduler(self):
        return self._cluster.node("scheduler")

    def _end(self, processes):
        process = processes.pop(self._chance.randrange(len(processes)))
        self._frozen.pop(process, None)
        self._cluster.kill(process) if self._chance.random() < 0.5 else process.kill()
        with contextlib.suppress(ProcessLookupError):
            freeze(process, False)

    def kill_worker(self):
        self._end(self._workers)
        self._workers.append(self._worker())

    def kill_child(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            self._chance.choice(wait_until(lambda: [slot for each in self._workers for slot in slots_of(each)])).kill()

    def freeze_worker(self):
        """For longer than a lease."""
        freeze(worker := self._chance.choice(self._workers))
        self._frozen[worker] = time.monotonic() + 18

    def bad_job(self):
        self.bad_jobs += odd_jobs.plan(self._cluster.engine, next(self._bad))

    def restart_redis(self):
        self._cluster.redis.stop()
        time.sleep(self._chance.uniform(0, 2))
        self._cluster.redis.start()

    def flush_redis(self):
        self._cluster.redis.client.flushall()

    def stop_postgresql(self):
        wait_until(lambda: self._tend() and all(map(_is_ready, self._awake())))
        self._cluster.postgresql.stop()
        time.sleep(next(self._outages))
        self._cluster.postgresql.start()
        self._runs = [run for run in self._runs if run.poll() in (None, 0) or "Extracting" in run.log.read_text()]

    def _awake(self):
        return [each for each in self._schedulers + self._workers if each not in self._frozen]

    def kill_scheduler(self):
        self._end(self._schedulers)
        self._schedulers = self._schedulers or [self._scheduler()]

    def second_scheduler(self):
        self._schedulers.append(self._scheduler())

    def kill_run(self):
        if not self._runs:
            self.second_run()
        self._end(self._runs)

    def second_run(self):
        self._runs.append(run := self._cluster.node("run", *self._arguments))
        wait_until(lambda: self._tend() and (run.poll() is not None or run.log.read_text()))

    def fill_store(self):
        """Until the model, which is the run's first artifact, has met it."""
        ballast = fill(self._cluster.store)
        wait_until(lambda: self._tend() and self._cluster.count("nodes WHERE fault LIKE '%full%'"), seconds=600)
        ballast.unlink()
