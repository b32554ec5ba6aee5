"""The life cycle of a job, on both databases."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select, text

from hepaflow.db import jobs, schema, tables
from hepaflow.db.connection import Now, connect
from hepaflow.db.rows import set_setting, setting
from hepaflow.workers import versions
from hepaflow.workers.errors import GivingWay, InputError
from hepaflow.workers.tasks.long_jobs import trained
from tests import odd_jobs
from tests.servers import PostgreSQL


def plan(site, *keys):
    with site.engine.begin() as connection:
        return jobs.plan(connection, "extract", "cpu", [jobs.Plan(key, {}) for key in keys], since=1e12)


def claim(site, job_id, worker):
    return jobs.claim(site.engine, job_id, worker, versions.METHODS)


def column(site, name):
    with site.engine.connect() as connection:
        return list(connection.scalars(select(name).order_by(name.table.c.id)))


def change(site, **values):
    with site.engine.begin() as connection:
        connection.execute(tables.jobs.update().values(values))


def stored(site):
    with site.engine.connect() as connection:
        return setting(connection, "result")


def storing(value):
    return lambda connection: set_setting(connection, "result", value)


def test_a_key_makes_one_job(site):
    first = plan(site, "a", "b", "a")
    assert first[0] == first[2] != first[1]
    assert plan(site, "b", "c")[0] == first[1]
    assert column(site, tables.jobs.c.state) == ["queued"] * 3


def test_one_of_many_claims_wins(site):
    (job_id,) = plan(site, "a")
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(lambda number: claim(site, job_id, f"worker {number}"), range(8)))
    assert [job.attempt for job in claims if job] == [1]


def test_a_late_result_is_refused(site):
    (job_id,) = plan(site, "a")
    frozen = claim(site, job_id, "frozen")
    change(site, lease_until=Now() - 1)
    jobs.expire(site.engine, 0)
    second = claim(site, job_id, "healthy")
    assert not jobs.finish(site.engine, frozen, storing("late"))
    assert stored(site) is None
    assert jobs.finish(site.engine, second, storing("on time"))
    assert stored(site) == "on time"


def test_a_renewed_lease_is_not_taken_back(site):
    job = claim(site, *plan(site, "a"), "worker")
    change(site, lease_until=Now() - 1)
    with site.engine.begin() as connection:
        assert jobs.renew(connection, "worker", [job.id]) == {(job.id, 1)}
    jobs.expire(site.engine, 0)
    assert column(site, tables.jobs.c.state) == ["running"]


def test_a_result_that_cannot_be_stored_ends_nothing(site):
    def half(connection):
        set_setting(connection, "result", "half")
        raise OSError

    job = claim(site, *plan(site, "a"), "worker")
    with pytest.raises(OSError):
        jobs.finish(site.engine, job, half)
    assert (stored(site), column(site, tables.jobs.c.state)) == (None, ["running"])


def test_a_fault_is_retried_later_and_then_reported(site):
    (job_id,) = plan(site, "a")
    for _ in range(3):
        jobs.fail(site.engine, claim(site, job_id, "worker"), "The disk is away.")
        assert claim(site, job_id, "worker") is None
        change(site, not_before=0)
    assert column(site, tables.problems.c.reason) == ["It failed 3 times: The disk is away."]
    plan(site, "a")
    assert (column(site, tables.jobs.c.state), column(site, tables.problems.c.code)) == (["queued"], [])


def test_bad_input_is_not_tried_again_unasked(site):
    jobs.reject(site.engine, claim(site, *plan(site, "a"), "worker"), InputError("mask-empty", "", ""))
    plan(site, "a")
    assert (column(site, tables.jobs.c.state), column(site, tables.problems.c.code)) == (["rejected"], ["mask-empty"])
    with site.engine.begin() as connection:
        assert jobs.retry(connection) == 1


@pytest.mark.parametrize(("watched", "state"), [(60, "quarantined"), (5, "queued")])
def test_three_crashes_quarantine_a_job_but_outages_do_not(site, watched, state):
    (job_id,) = plan(site, "a")
    for _ in range(3):
        assert claim(site, job_id, "worker")
        change(site, lease_until=Now() - 1)
        jobs.expire(site.engine, watched)
    assert column(site, tables.jobs.c.state) == [state]


def test_lost_messages_are_announced_again(site):
    ids = plan(site, "a", "b", "c")

    def take(lost_after):
        with site.engine.begin() as connection:
            return [job_id for job_id, _ in jobs.take_for_publishing(connection, "cpu", jobs.LAST, 2, lost_after)]

    assert [take(None), take(None), take(None), take(60)] == [ids[:2], ids[2:], [], []]
    change(site, published_at=Now() - 61)
    assert take(60) == ids[:2]


def test_a_training_gives_way_to_inference_and_goes_on_after_it(site):
    class Counting:
        done, epochs_left = 0, 3

        def epochs(self):
            while self.done < 3:
                time.sleep(2.1 if self.done == 0 else 0)
                self.done += 1
                yield {"epoch": self.done}

        def checkpoint(self):
            return bytes([self.done])

        def resume(self, data):
            (self.done,) = data

    with site.engine.begin() as connection:
        (job_id,) = jobs.plan(connection, "train_cnn", "gpu", [jobs.Plan("long", {})], 0)
        jobs.plan(connection, "detect", "gpu", [jobs.Plan("short", {})], 0)
        jobs.take_for_publishing(connection, "gpu", jobs.LAST, 2, None)
    with pytest.raises(GivingWay), trained(site, job := claim(site, job_id, "gpu"), Counting()):
        pass
    jobs.give_way(site.engine, job)
    assert (column(site, tables.jobs.c.result)[0]["epoch"], column(site, tables.jobs.c.faults)[0]) == (1, 0)
    with trained(site, claim(site, job_id, "gpu"), second := Counting()):
        assert second.done == 3
    assert not site.store.checkpoint(job_id).exists()


def test_a_run_gives_a_failed_job_one_more_chance_only(site):
    (job_id,) = plan(site, "a")
    change(site, state="failed", finished_at=100)
    for since, state in (50, "failed"), (150, "queued"):
        with site.engine.begin() as connection:
            assert jobs.plan(connection, "extract", "cpu", [jobs.Plan("a", {})], since) == [job_id]
        assert column(site, tables.jobs.c.state) == [state]


def test_fewer_jobs_earn_an_earlier_place(site):
    ids = plan(site, *map(str, range(5000)))
    with site.engine.begin() as connection:
        earned = [jobs.hurry(connection, "extract", own) for own in (None, ids[:300], ids[:17], ids[:16], [])]
        assert earned == [9, 6, 3, 0, None]
        assert [jobs.count_open(connection, ["extract"], step) for step in jobs.PRIORITIES] == [16, 17, 300, 5000]


def test_a_cancelled_job_stores_nothing_until_it_is_retried(site):
    job = claim(site, *plan(site, "a"), "worker")
    with site.engine.begin() as connection:
        assert (jobs.cancel(connection), jobs.renew(connection, "worker", [job.id])) == (1, set())
    assert not jobs.finish(site.engine, job, storing("late"))
    plan(site, "a")
    assert column(site, tables.problems.c.code) == ["job-cancelled"]
    with site.engine.begin() as connection:
        jobs.retry(connection)
    assert (claim(site, job.id, "worker").attempt, column(site, tables.problems.c.code)) == (2, [])


def test_a_worker_of_another_version_claims_nothing(site):
    (job_id,) = plan(site, "a")
    assert jobs.claim(site.engine, job_id, "older", versions.METHODS - 1) is None
    with site.engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    assert claim(site, job_id, "older") is None


def test_a_claim_outlasts_a_crash_of_postgresql(tmp_path):
    """Were it undone, its attempt's number would be given out twice, and no longer tell two attempts apart."""
    with PostgreSQL() as postgresql:
        engine = connect(postgresql.new_database())
        schema.upgrade(engine, versions.METHODS)
        (job_id,) = odd_jobs.plan(engine, 0)
        job = jobs.claim(engine, job_id, "worker", versions.METHODS)
        postgresql.stop()
        postgresql.start()
        assert jobs.finish(engine, job, lambda _: None)
        engine.dispose()
