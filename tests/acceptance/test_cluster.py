"""PostgreSQL, Redis and separate workers."""

import base64
import json

import redis

from tests.users import Hepaflow, wait_until, write_cohort, write_table


def test_messages_hold_only_ids_and_a_lost_queue_is_restored(cluster, broker_url, tmp_path):
    manifest = write_table(tmp_path / "m.csv", write_cohort(tmp_path, 40))
    run = cluster.start("run", manifest, log=tmp_path / "run.log")
    with redis.Redis.from_url(broker_url) as client:
        wait_until(lambda: client.llen("cpu") == 40)
        messages = [json.loads(message) for message in client.lrange("cpu", 0, -1)]
        client.flushall()
    bodies = [json.loads(base64.b64decode(message["body"])) for message in messages]
    assert sorted(body[:2] for body in bodies) == [[[number], {}] for number in range(1, 41)]
    assert cluster.status()["queues"] == {"cpu": 40}

    cluster.start("worker", "cpu", "--slots", 1, log=tmp_path / "worker.log")
    assert run.wait(120) == 0
    assert len(cluster.export("predictions")) == 40
    logs = (tmp_path / "run.log").read_text() + (tmp_path / "worker.log").read_text()
    assert "hepaflow.extract" in logs
    for secret in "SECRET", broker_url.split(":")[2].split("@")[0]:
        assert secret not in logs + str(messages)


def test_a_worker_finds_the_source_at_another_path(cluster, tmp_path):
    (tmp_path / "here").mkdir()
    manifest = write_table(tmp_path / "here/m.csv", write_cohort(tmp_path / "here", 3))
    run = cluster.start("run", manifest)
    wait_until(lambda: cluster.status()["queues"], ignoring=AssertionError)
    (tmp_path / "here").rename(tmp_path / "there")
    cluster.set(workspace=tmp_path / "node", roots=json.dumps({str(tmp_path / "here"): str(tmp_path / "there")}))
    cluster.start("worker", "cpu", "--slots", 1)
    assert run.wait(120) == 0
    assert len(cluster.export("features")) == 3


def test_a_broker_serves_one_installation(broker_url, tmp_path):
    with redis.Redis.from_url(broker_url) as client:
        client.set("hepaflow:installation", "another")
    stranger = Hepaflow(tmp_path / "stranger", broker_url=broker_url)
    assert "another installation" in stranger("worker", "cpu", ok=False).stderr
