"""`hepaflow up`, and Flower in a browser."""

import base64
import json
import re
import signal
import stat
import sys
import urllib.error
import urllib.request

import psutil
import pytest
import redis
import requests

from tests.servers import free_port
from tests.users import wait_until, write_cohort, write_table


def start_up(hepaflow, log):
    hepaflow.set(flower_port=(port := free_port()), web_port=free_port())
    process = hepaflow.start("up", "--slots", 1, log=log)
    wait_until(lambda: log.read_text().count("ready") == 3 and "The web pages: http" in log.read_text())
    wait_until(lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/healthcheck").read(), OSError)
    return process, f"http://127.0.0.1:{port}"


def none_is_left(family):
    return not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in family)


def test_flower_shows_the_work_and_no_secret(hepaflow, browser, tmp_path):
    up, address = start_up(hepaflow, log := tmp_path / "log")
    rows = write_cohort(tmp_path, 40)
    (tmp_path / rows[0]["image"]).write_text("not an image")
    broker = redis.Redis.from_url((hepaflow.workspace / "passwords/broker-url").read_text())
    with broker, broker.pubsub() as listener:
        listener.psubscribe("*")
        hepaflow("run", write_table(tmp_path / "m.csv", rows))
        assert {row["worker"].partition("-")[0] for row in hepaflow.export("jobs")} == {"cpu"}
        assert {row["model"] for row in hepaflow.export("models")} == {"lsr"}

        assert browser.new_page().request.get(address).status == 401
        file = hepaflow.workspace / "passwords/flower"
        assert (stat.S_IMODE(file.stat().st_mode), str(file) in log.read_text()) == (0o600, True)
        page = browser.new_page(http_credentials={"username": "hepaflow", "password": file.read_text().strip()})
        seen = []
        page.on("request", lambda request: "/static/" in request.url or seen.append(request))

        def visit(path, *texts):
            page.goto(address + path)
            for text in texts:
                page.locator("tbody").get_by_text(text).first.wait_for()
            links = page.locator("tbody a").evaluate_all("links => links.map(link => link.pathname)")
            pages.extend([page.content(), *(page.request.fetch(request).text() for request in list(seen))])
            seen.clear()
            return links

        pages = []
        workers = [link for link in visit("/workers", "cpu-", "gpu-") if "/worker/" in link]
        done = [link for link in visit("/tasks?state=SUCCESS", "hepaflow.extract") if "/task/" in link]
        (failed,) = [link for link in visit("/tasks?state=FAILURE", "image-unreadable") if "/task/" in link]
        visit("/broker", "cpu", "gpu")
        for link in *workers, done[0], failed:
            visit(link)
        page.screenshot(path=tmp_path / "flower.png")
        metrics = page.request.get(f"{address}/metrics").text()
        login = "hepaflow", file.read_text().strip()
        pages += [requests.get(f"{address}/api/{what}", auth=login).text for what in ("tasks", "workers")]
        # A job may be announced twice, and its second task is then skipped.
        results = [task["result"] for task in json.loads(pages[-2]).values() if task["name"] == "hepaflow.extract"]
        assert results.count("'done'") == 39
        counter = re.search(r'flower_events_total{task="hepaflow.extract",type="task-succeeded".*} (\d+)', metrics)
        assert 39 <= int(counter[1]) <= 39 + results.count("'skipped'")
        shutdown = f"{address}/api{workers[0].replace('/worker/', '/worker/shutdown/')}"
        assert requests.post(shutdown, auth=login).status_code == 403

        heard = list(iter(lambda: listener.get_message(timeout=0.1), None))
        in_redis = str([decoded(each["data"]) for each in heard] + [broker.dump(key) for key in broker.scan_iter()])
    assert (len(workers), "task-failed" in in_redis) == (2, True)
    passwords = [(hepaflow.workspace / "passwords" / name).read_text().strip() for name in ("flower", "redis")]
    for secret in "SECRET", str(tmp_path), sys.prefix, ".nii", *passwords:
        assert secret not in " ".join([*pages, metrics, in_redis])
    assert not any(secret in log.read_text() for secret in ("SECRET", *passwords))

    family = psutil.Process(up.pid).children(recursive=True)
    listening = [each.laddr.ip for member in family for each in member.net_connections() if each.status == "LISTEN"]
    assert set(listening) == {"127.0.0.1"}
    up.send_signal(signal.SIGINT)
    assert up.wait(60) == 0
    wait_until(lambda: none_is_left(family), psutil.Error, seconds=10)
    assert "no job was needed" in hepaflow("run", tmp_path / "m.csv").stderr


def decoded(message):
    return message if isinstance(message, int) else base64.b64decode(json.loads(message)["body"])


def test_what_dies_starts_again_and_nothing_outlives_a_killed_up(hepaflow, tmp_path):
    up, address = start_up(hepaflow, log := tmp_path / "log")
    assert "already running" in hepaflow("up", ok=False).stderr
    for service in (services := psutil.Process(up.pid).children()):
        service.kill()
    wait_until(lambda: log.read_text().count("starts again") >= len(services))
    hepaflow.set(models="lsr")
    wait_until(lambda: hepaflow("doctor", "broker"), AssertionError)
    hepaflow("run", write_table(tmp_path / "m.csv", write_cohort(tmp_path, 2)))
    assert len(hepaflow.export("features")) == 2

    family = psutil.Process(up.pid).children(recursive=True)
    up.kill()
    wait_until(lambda: none_is_left(family), psutil.Error, seconds=30)
    with pytest.raises(urllib.error.URLError):
        urllib.request.urlopen(address)


def test_without_redis_it_says_how_to_get_it(hepaflow, tmp_path):
    hepaflow.env["PATH"] = str(tmp_path)
    assert "apt install redis-server" in hepaflow("up", ok=False).stderr
