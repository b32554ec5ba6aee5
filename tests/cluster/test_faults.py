"""Each fault by itself, and then all of them at once."""

import time
from collections import Counter

import psutil
import pytest

from tests import odd_jobs
from tests.chaos import Chaos, results
from tests.clusters import Cluster, freeze, slots_of
from tests.servers import PostgreSQL, fill, small_disk
from tests.users import wait_until, write_cohort, write_table


def stored(cluster):
    return cluster.ask("SELECT array_agg(name ORDER BY name) FROM settings WHERE name LIKE 'attempt%'")


def test_a_killed_child_or_worker_loses_its_job_for_under_30_seconds(cluster):
    worker, _ = cluster.ready(cluster.worker(), cluster.node("scheduler"))
    (job,) = odd_jobs.plan(cluster.engine, 1000)
    cluster.wait_for(job, "running", 1)
    slots_of(worker)[0].kill()
    cluster.wait_for(job, "running", 2, seconds=30)

    cluster.ready(cluster.worker())
    odd_jobs.plan(cluster.engine, *[2] * 300)  # It must not wait behind these.
    cluster.kill(worker)
    cluster.wait_for(job, "running", 3, seconds=30)


def test_a_frozen_worker_s_late_result_is_refused(cluster):
    frozen, _ = cluster.ready(cluster.worker(), cluster.node("scheduler"))
    (job,) = odd_jobs.plan(cluster.engine, 3)
    cluster.wait_for(job, "running")
    freeze(frozen)
    cluster.worker()
    cluster.wait_for(job, "running", 2)
    freeze(frozen, False)
    cluster.wait_for(job, "done")
    wait_until(lambda: "superseded" in (log := frozen.log.read_text()) or "SIGKILL" in log)
    assert stored(cluster) == [f"attempt 2 at job {job}"]


def test_bad_jobs_are_quarantined_with_their_reasons_and_the_others_finish(cluster):
    cluster.ready(cluster.worker(3, job_seconds=10, job_gigabytes=0.4), cluster.node("scheduler"))
    odd_jobs.plan(cluster.engine, "crash", "hang", "eat", "raise", *[0.01] * 20)
    wait_until(lambda: not cluster.count("jobs WHERE state IN ('queued', 'running')"))
    assert cluster.jobs() == {("odd", "done"): 20, ("odd", "quarantined"): 3, ("odd", "failed"): 1}
    reasons = {row["subject"]: row["reason"] for row in cluster.export("problems")}
    for number, words in enumerate(["process died", "over 10 s", "over 0.4 GB", "KeyError at"], 1):
        assert words in reasons[f"odd job {number}"]
    assert cluster("jobs", "list", "--state", "quarantined").stdout.count("\n") == 4
    assert "SECRET" not in cluster.logs() + str(reasons)


def test_cancel_stops_a_running_job_and_retry_starts_it_again(cluster):
    worker, _ = cluster.ready(cluster.worker(), cluster.node("scheduler"))
    hanging, other = odd_jobs.plan(cluster.engine, "hang", 0.01)
    cluster.wait_for(hanging, "running")
    (slot,) = slots_of(worker)
    cluster("jobs", "cancel", hanging)
    cluster.wait_for(other, "done", seconds=30)
    assert (slot.is_running(), cluster.problems()) == (False, {"job-cancelled": 1})
    assert "None of those" in cluster("jobs", "cancel", other, ok=False).stderr
    cluster("jobs", "retry", hanging)
    cluster.wait_for(hanging, "running", 2)

    family = psutil.Process(worker.pid).children()
    worker.kill()
    wait_until(lambda: not any(each.is_running() and each.status() != "zombie" for each in family), psutil.Error, 30)


def test_an_outage_of_postgresql_costs_no_job_its_work_or_its_name(redis, tmp_path):
    with PostgreSQL() as postgresql, Cluster(tmp_path, postgresql, redis) as cluster:
        services = cluster.ready(cluster.worker(2), cluster.node("scheduler"))
        within, beyond, waiting = odd_jobs.plan(cluster.engine, 8, 30, 0.01)
        # A renewed lease shows that the worker has heard of its claim.
        wait_until(lambda: cluster.count("jobs WHERE lease_until > started_at + 15.1") == 2)
        began = cluster.of_job(beyond, "started_at")
        postgresql.stop()
        time.sleep(20)  # Longer than a lease.
        postgresql.start()
        wait_until(lambda: cluster.count("jobs WHERE state = 'done'") == 3)
        assert stored(cluster) == [f"attempt 1 at job {job}" for job in (within, beyond, waiting)]
        assert cluster.of_job(beyond, "started_at") == began
        assert [service.poll() for service in services] == [None, None]


def test_a_full_store_is_named_leaves_nothing_partial_and_is_recovered_from(cluster, hepaflow, tmp_path):
    manifest = write_table(tmp_path / "m.csv", write_cohort(tmp_path, 40))
    with small_disk(cluster.store) as mounted:
        if not mounted:
            pytest.skip("mounting a small disk needs root")
        cluster.ready(cluster.worker())
        hepaflow.set(store=cluster.store / "alone")
        hepaflow("run", manifest, models='""')
        ballast, run = fill(cluster.store), cluster.node("run", manifest)
        assert "The store's disk is full" in hepaflow("run", manifest, ok=False).stderr
        wait_until(lambda: "The store's disk is full" in run.log.read_text())
        assert {path.name for path in cluster.store.rglob("*") if path.is_file()} == {
            "installation",
            "ballast",
            "report.html",
        }
        ballast.unlink()
        assert run.wait(120) == 0
        hepaflow("run", manifest)
        assert results(cluster) == results(hepaflow)


def test_a_run_under_every_fault_ends_as_an_undisturbed_one(hepaflow, redis, tmp_path):
    (params := tmp_path / "params.yaml").write_text(
        "imageType: {Original: {}, Wavelet: {}}\nsetting: {resampledPixelSpacing: [0.15, 0.15, 0.15]}"
    )
    arguments = write_table(tmp_path / "m.csv", write_cohort(tmp_path, 200)), "--params", params
    hepaflow("run", *arguments)
    with (
        small_disk(tmp_path / "store") as mounted,
        PostgreSQL() as postgresql,
        Cluster(tmp_path, postgresql, redis) as cluster,
    ):
        chaos = Chaos(cluster, arguments, seed=1, outages=[3], small_store=mounted)
        chaos.play(extractions=200, rounds=1)
        print(chaos.applied)
        assert chaos.applied.total() >= 8
        assert results(cluster) == results(hepaflow)
        assert cluster.jobs() == hepaflow.jobs() + Counter({("odd", "quarantined"): len(chaos.bad_jobs)})
