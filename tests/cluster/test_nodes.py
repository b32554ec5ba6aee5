"""What nodes share, and what they refuse."""

import base64
import json
import shutil
import signal
import subprocess

import psycopg
import pytest

from tests import odd_jobs
from tests.archives import write_mask, write_study
from tests.clusters import Cluster
from tests.servers import Redis, free_port, program
from tests.users import COMMAND, Hepaflow, wait_until, write_cohort, write_table


def test_messages_hold_only_ids_and_a_lost_queue_is_restored(cluster, redis, tmp_path):
    run = cluster.node("run", write_table(tmp_path / "m.csv", write_cohort(tmp_path, 40)))
    messages = wait_until(lambda: len(found := redis.messages()) == 40 and found)
    redis.client.flushall()
    bodies = [json.loads(base64.b64decode(json.loads(message)["body"])) for message in messages]
    assert sorted(body[:2] for body in bodies) == [[[number], {}] for number in range(1, 41)]
    assert "The cpu queue has 40 jobs and no worker" in cluster("status").stdout

    cluster.worker()
    assert run.wait(120) == 0
    assert (len(cluster.export("predictions")), cluster.status()["warnings"]) == (40, [])
    for secret in "SECRET", redis.password, cluster.postgresql.password:
        assert secret not in cluster.logs() + str(messages)


def test_a_blind_node_blames_no_study_and_one_with_another_path_does_the_work(cluster, tmp_path):
    given, real, empty = tmp_path / "given", tmp_path / "real", tmp_path / "empty"
    write_mask(real / "masks/P1-venous.nii.gz", write_study(real / "archive/P1", "P1")[1][1])
    for name in "archive", "masks":
        (empty / name).mkdir(parents=True)
    given.symlink_to(real)
    blind, seeing = (json.dumps({str(given): str(folder)}) for folder in (empty, real))
    cluster.worker(roots=blind)
    run = cluster.node("run", given / "archive", "--masks", given / "masks")
    wait_until(lambda: "cannot see source" in run.log.read_text())
    assert "cannot see source" in cluster.status()["warnings"][0]
    assert f"{empty}/archive cannot be seen" in cluster("doctor", "sources", ok=False, roots=blind).stdout

    # The scheduler too has only the other path.
    cluster.kill(run)
    given.unlink()
    cluster.node("scheduler", roots=seeing)
    cluster.worker(roots=seeing)
    wait_until(lambda: cluster.count("runs WHERE state = 'done'"))
    assert (len(cluster.export("features")), cluster.problems()) == (3, {"too-few-patients": 1})
    assert cluster.ask("SELECT max(faults + crashes) FROM jobs") == 0
    assert "FAIL" not in cluster("doctor", "database", "broker", "store", "sources", roots=seeing).stdout


def test_doctor_names_each_fault(cluster, tmp_path):
    assert "has schema none" in cluster("doctor", "database", ok=False).stdout
    cluster.ready(scheduler := cluster.node("scheduler"))
    scheduler.terminate()
    assert scheduler.wait() == 0
    wrong = {"broker_url": cluster.redis.url.replace(":", ":x", 2).replace("redis:x", "redis:"), "store": tmp_path}
    lines = cluster("doctor", ok=False, weights=tmp_path, **wrong).stdout.splitlines()
    assert [line.split()[1] for line in lines if line.startswith("FAIL")] == ["broker:", "store:", "weights:"]
    assert "No worker or scheduler" in cluster("doctor", "alive", ok=False).stdout


@pytest.mark.parametrize(("service", "greeting"), [("scheduler", "is ready"), ("flower", "http"), ("web", "http")])
def test_a_service_that_is_stopped_as_it_greets_ends_well(cluster, service, greeting):
    cluster.set(flower_port=free_port(), web_port=free_port())
    if service == "web":
        cluster.ready(cluster.node("scheduler"))
    with subprocess.Popen([COMMAND, service], env=cluster.env, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.terminate()
        assert (greeting in line, process.wait(60), "Traceback" in process.stderr.read()) == (True, 0, False)


def test_a_broker_serves_one_installation(redis, tmp_path):
    redis.client.set("hepaflow:installation", "another")
    stranger = Hepaflow(tmp_path / "stranger", broker_url=redis.url)
    assert "another installation" in stranger("worker", "cpu", ok=False).stderr


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("UPDATE settings SET value = '999' WHERE name = 'methods'", "method version 999"),
        ("UPDATE alembic_version SET version_num = '9999'", "schema 9999"),
    ],
)
def test_a_worker_of_another_version_refuses_and_says_why(cluster, change, why):
    (worker,) = cluster.ready(cluster.worker())
    cluster.ask(change)
    assert worker.wait(60) == 1
    assert why in worker.log.read_text()
    assert why in cluster("worker", "cpu", ok=False).stderr


def test_a_newer_worker_does_not_upgrade_the_database_under_the_others(cluster):
    cluster.ready(cluster.node("scheduler"))[0].kill()
    cluster.ask("UPDATE settings SET value = '1' WHERE name = 'methods'")
    for command in ("worker", "cpu"), ("status",):
        assert "Start the scheduler or a run first" in cluster(*command, ok=False).stderr


def test_sigterm_lets_the_running_job_end_and_takes_no_other(cluster):
    worker, _ = cluster.ready(cluster.worker(), cluster.node("scheduler"))
    first, second = odd_jobs.plan(cluster.engine, 4, 4)
    cluster.wait_for(first, "running")
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(60) == 0
    assert [cluster.of_job(job, "state || attempts") for job in (first, second)] == ["done1", "queued0"]
    assert cluster.status()["workers"] == {}


def test_both_servers_are_reached_over_tls_and_their_certificates_are_checked(postgresql, tmp_path):
    with Redis(tls=True) as redis, Cluster(tmp_path, postgresql, redis) as cluster:
        url = cluster.database_url.replace("disable", f"verify-full&sslrootcert={postgresql.certificate}")
        cluster.set(database_url=url)
        cluster.worker()
        cluster("run", write_table(tmp_path / "m.csv", write_cohort(tmp_path, 2)))
        assert cluster.count("features") == 2
        assert cluster.count("pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE ssl AND datname = current_database()")
        assert "certificate" in cluster("scheduler", ok=False, broker_url=redis.url.partition("?")[0]).stderr
        foreign = url.replace(str(postgresql.certificate), redis.url.partition("=")[2])
        assert "certificate" in cluster("status", ok=False, database_url=foreign).stderr


def test_a_backup_restores_everything(cluster, postgresql, tmp_path):
    rows = write_cohort(tmp_path, 41)
    cluster.worker()
    cluster("run", write_table(tmp_path / "m.csv", rows[:40]))
    before = [cluster.export(name) for name in ("features", "predictions", "models")]
    subprocess.run([program("pg_dump"), "-Fc", "-f", tmp_path / "dump", cluster.database_url], check=True)
    shutil.copytree(cluster.store, tmp_path / "new/store")
    shutil.rmtree(cluster.store)
    with psycopg.connect(cluster.database_url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE")

    with Redis() as redis, Cluster(tmp_path / "new", postgresql, redis) as restored:
        subprocess.run(
            [program("pg_restore"), "--no-owner", "-d", restored.database_url, tmp_path / "dump"], check=True
        )
        assert [restored.export(name) for name in ("features", "predictions", "models")] == before
        model = next(restored.store.glob("*/*.json"))
        model.rename(aside := tmp_path / "aside")
        assert "lacks 1 of" in restored("doctor", "store", ok=False).stdout
        aside.rename(model)
        restored.worker()
        assert (
            "41 with a prediction. This run measured 1 outline."
            in restored("run", write_table(tmp_path / "m.csv", rows)).stderr
        )
