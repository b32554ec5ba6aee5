"""Runs beside each other."""

import json

from hepaflow.db import jobs
from tests import odd_jobs
from tests.archives import write_mask, write_study
from tests.users import wait_until, write_cohort, write_table


def test_a_small_run_overtakes_a_backlog_of_20000_studies(cluster, redis, tmp_path):
    rows = write_cohort(tmp_path, 43)
    cluster.worker()
    cluster("run", write_table(tmp_path / "first.csv", rows[:40]))
    # Each study of the backlog asks for another segment, which makes it a job of its own.
    backlog = [rows[0] | {"patient_id": f"B{n}", "segment": n + 2, "diagnosis": ""} for n in range(20_000)]
    large = cluster.node("run", write_table(tmp_path / "backlog.csv", backlog))
    wait_until(lambda: "Extracting" in large.log.read_text())
    assert len(redis.messages()) <= 256

    summary = cluster("run", write_table(tmp_path / "urgent.csv", rows[40:])).stderr
    assert "training is left to it" in summary
    assert cluster.count("predictions WHERE current") == 43
    assert cluster.count("jobs WHERE state = 'queued'") > 10_000

    cluster("jobs", "cancel", "--all")
    assert large.wait(60) == 1
    assert "The run was cancelled" in large.log.read_text()


def test_a_run_that_waited_long_does_not_undo_one_that_passed_it(cluster, tmp_path):
    write_study(tmp_path / "slow/P1", "P1")
    write_mask(tmp_path / "masks/P2-venous.nii.gz", write_study(tmp_path / "quick/P2", "P2", seed=1)[1][1])
    gate = tmp_path / "gate"
    waiting = f"while [ ! -e {gate} ]; do sleep 0.1; done; cp {tmp_path}/masks/P2-venous.nii.gz $1"
    cluster.set(segmenter=json.dumps(["sh", "-c", waiting, "{image}", "{mask}"]))
    cluster.worker(2)
    slow = cluster.node("run", tmp_path / "slow")
    wait_until(lambda: "Segmenting" in slow.log.read_text())
    cluster("run", tmp_path / "quick", "--masks", tmp_path / "masks")
    assert (slow.poll(), {row["patient_id"] for row in cluster.export("features")}) == (None, {"P2"})
    gate.touch()
    assert slow.wait(120) == 0
    assert [row["patient_id"] for row in cluster.export("features")] == ["P1"] * 3 + ["P2"] * 3


def test_a_long_job_on_the_gpu_queue_does_not_stop_cpu_work(cluster, tmp_path):
    cluster.ready(cluster.worker(), cluster.worker(queue="gpu"), cluster.node("scheduler"))
    long, *_ = odd_jobs.plan(cluster.engine, *[1000] * 300, queue="gpu")
    cluster.wait_for(long, "running")
    cluster("run", write_table(tmp_path / "m.csv", write_cohort(tmp_path, 40)), "--models", "lsr")
    assert (cluster.count("predictions"), cluster.of_job(long, "priority")) == (40, jobs.LAST)
