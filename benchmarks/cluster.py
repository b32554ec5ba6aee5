"""The job machinery on PostgreSQL and Redis: a large backlog, empty jobs beside bare Celery, and more workers."""

import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import psutil
from celery import Celery

from benchmarks.archives import hcc_series, repeat
from benchmarks.timing import duration, header, peak, race, row, verdict
from tests import odd_jobs
from tests.clusters import Cluster
from tests.public import DATA
from tests.servers import PostgreSQL, Redis
from tests.users import wait_until, write_cohort, write_table

EMPTY_JOBS = 10_000


@contextmanager
def fresh(postgresql):
    with tempfile.TemporaryDirectory() as name, Redis() as redis, Cluster(Path(name), postgresql, redis) as cluster:
        yield cluster


def finish(cluster):
    while cluster.ask("SELECT EXISTS (SELECT FROM jobs WHERE state IN ('queued', 'running'))"):
        time.sleep(0.25)


def span(cluster, kind="odd"):
    return cluster.ask(f"SELECT max(finished_at) - min(started_at) FROM jobs WHERE kind = '{kind}'")


def backlog(postgresql):
    """The scheduler and a `run` both see 200,000 jobs, of 66,670 studies, which two slots are working on."""
    header("Jobs", "`status`", "Scheduler's peak", "`run`'s peak", "Most messages in Redis", "Redis' memory")
    with fresh(postgresql) as cluster:
        (first,) = write_cohort(cluster.folder, 1)
        (scheduler,) = cluster.ready(cluster.node("scheduler"))
        for part in range(10):
            cells = enumerate(product(range(6667), ("arterial", "venous", "delayed")), 30_000 * part + 2)
            rows = [first | {"patient_id": f"{part}-{n}", "phase": phase, "segment": own} for own, (n, phase) in cells]
            run = cluster.node("run", write_table(cluster.folder / f"{part}.csv", rows))
            wait_until(lambda run=run: "Extracting" in run.log.read_text(), seconds=600)
            if part < 9:
                cluster.kill(run)
                cluster.ask("UPDATE runs SET state = 'cancelled'")
        cluster.ready(cluster.worker(2))
        most = max(time.sleep(0.05) or len(cluster.redis.messages()) for _ in range(200))
        (busy,) = race(cluster.status, seconds=8)
        megabytes = (f"{size / 1e6:.0f} MB" for size in (peak(scheduler.pid), peak(run.pid)))
        row(
            f"{cluster.count('jobs'):,}",
            duration(busy),
            *megabytes,
            most,
            cluster.redis.client.info()["used_memory_peak_human"],
        )


def ours(postgresql):
    with fresh(postgresql) as cluster:
        cluster.ready(cluster.worker(2), cluster.node("scheduler"))
        odd_jobs.plan(cluster.engine, *[0] * EMPTY_JOBS)
        finish(cluster)
        return EMPTY_JOBS / span(cluster)


def bare(postgresql, same):
    with fresh(postgresql) as cluster, Celery(broker=cluster.redis.url) as app:
        cluster.env |= {"BROKER": cluster.redis.url, "SAME": "yes" * same}
        line = sys.executable, "-m", "celery", "-A", "benchmarks.bare_celery", "worker", "-c", "2", "--without-mingle"
        cluster.start(command=line)
        wait_until(lambda: app.control.ping(timeout=0.5))
        began = time.perf_counter()
        with app.producer_or_acquire() as producer:
            for number in range(EMPTY_JOBS):
                app.send_task("nothing", (number,), producer=producer, ignore_result=True)
        wait_until(lambda: not cluster.redis.client.llen("celery"))
        return EMPTY_JOBS / (time.perf_counter() - began)


def empty_jobs(postgresql):
    header("Empty jobs a second", "Bare Celery", "Share", "Bare Celery with events and no prefetch", "Share")
    rounds = [(ours(postgresql), bare(postgresql, False), bare(postgresql, True)) for _ in range(2)]
    own, plain, same = map(max, zip(*rounds, strict=True))
    row(f"{own:.0f}", f"{plain:.0f}", f"{own / plain:.2f}", f"{same:.0f}", f"{own / same:.2f}")


def two_workers(postgresql):
    header("Extractions from `hcc-007` × 100", "One worker", "Two workers", "Ratio")
    with tempfile.TemporaryDirectory() as name:
        uids = repeat(hcc_series(), archive := Path(name, "archive"), 100)
        mask = DATA / "hcc-007/rough-tumour-mask.nii.gz"
        masks = write_table(Path(name, "m.csv"), [{"mask": mask, "series_uid": uid, "acquisition": 3} for uid in uids])
        named = [
            {"series_uid": u, "acquisition": n, "phase": p} for u in uids for n, p in ((2, "arterial"), (3, "venous"))
        ]
        rates = []
        for count in 1, 2, 1, 2:
            with fresh(postgresql) as cluster:
                cluster.ready(*(cluster.worker() for _ in range(count)))
                cluster("run", archive, "--masks", masks, "--phases", write_table(Path(name, "p.csv"), named))
                rates.append((done := cluster.count("features")) / span(cluster, "extract"))
        one, two = max(rates[::2]), max(rates[1::2])
        row(done, f"{one:.2f} a second", f"{two:.2f} a second", verdict(two / one, 1.7))


def many_workers(postgresql):
    header("Workers of one slot", "Each job sleeps", "Jobs", "Slots asleep in a job")
    for seconds, each in (1, 30), (0.25, 80):
        with fresh(postgresql) as cluster:
            cluster.ready(cluster.node("scheduler"))
            for _ in range(8):
                cluster.ready(*(cluster.worker() for _ in range(4)))
            wait_until(lambda: psutil.cpu_percent(1) < 50)
            odd_jobs.plan(cluster.engine, *[seconds] * 32 * each)
            finish(cluster)
            row(32, duration(seconds), f"{32 * each:,}", f"{seconds * each / span(cluster):.1%}")


def main(parts=(backlog, empty_jobs, two_workers, many_workers)):
    with PostgreSQL(durable=True) as postgresql:
        for part in parts:
            part(postgresql)
            print()
