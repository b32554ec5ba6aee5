"""The files in `deploy/`: their tools accept them, and their very commands work. No container is started."""

import os
import re
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

from tests.public import ROOT
from tests.servers import free_port, program
from tests.users import COMMAND, wait_until, write_cohort, write_table

DEPLOY = ROOT / "deploy"


def compose(**variables):
    command = program("docker-compose"), "--file", DEPLOY / "compose.yaml", "--profile", "gpu", "config"
    return subprocess.run(command, env={"PATH": os.environ["PATH"], **variables}, capture_output=True, text=True)


def test_compose_has_no_default_password():
    assert "REDIS_PASSWORD" in compose(POSTGRES_PASSWORD="a", ARCHIVE="/a").stderr
    assert "POSTGRES_PASSWORD" in compose(REDIS_PASSWORD="a", ARCHIVE="/a").stderr


def test_the_compose_services_become_healthy_and_work(hepaflow, postgresql, tmp_path):
    text = compose(POSTGRES_PASSWORD=postgresql.password, REDIS_PASSWORD="s3cret", ARCHIVE=str(tmp_path)).stdout
    for service in YAML(typ="safe").load(text)["services"].values():
        assert all("127.0.0.1" in str(port) for port in service.get("ports", ()))
        if "build" in service:
            (archive,) = (each for each in service["volumes"] if "/archive" in str(each))
            assert archive["read_only"]
            stage = (DEPLOY / "Dockerfile").read_text().partition(f" AS {service['build']['target']}\n")[2]
            assert re.findall(r"^USER (\d+)", stage.partition("FROM")[0], re.MULTILINE) == ["10001"]

    # Here all share one host, so names become loopback, and ports become free ones.
    here = {
        "postgres:5432/hepaflow": postgresql.new_database().partition("@")[2],
        "5432": postgresql.port,
        "@redis": "@127.0.0.1",
        "port 6379": "bind 127.0.0.1\\nport 6379",
        "0.0.0.0": "127.0.0.1",
        "$$": "$",
    } | {port: free_port() for port in ("6379", "5555", "8000")}
    services = YAML(typ="safe").load(text)["services"]
    hepaflow.env["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

    def local(parts):
        pattern = "|".join(rf"\b{each}\b" if each.isdecimal() else re.escape(each) for each in here)
        once = [re.sub(pattern, lambda found: str(here[found[0]]), str(part)) for part in parts]
        return [re.sub(r"\b6379\b", str(here["6379"]), part.replace("\\n", "\n")) for part in once]

    def healthy(service):
        kind, *check = local(service["healthcheck"]["test"])
        command = ["sh", "-c", *check] if kind == "CMD-SHELL" else check
        return not subprocess.run(command, env=hepaflow.env, capture_output=True).returncode

    for name in sorted(services, key=lambda name: "build" in services[name]):
        service = services[name]
        hepaflow.env |= dict(zip(service["environment"], local(service["environment"].values()), strict=True))
        if "command" in service:
            entry = (COMMAND,) if "build" in service else ()
            started = hepaflow.start(*local(service["command"]), command=entry)
        wait_until(lambda service=service: healthy(service))
        assert "command" not in service or started.poll() is None
    hepaflow("run", write_table(tmp_path / "m.csv", write_cohort(tmp_path, 2)), "--models", "lsr")
    assert len(hepaflow.export("features")) == 2
    assert len(wait_until(lambda: len(found := hepaflow.status()["workers"]) == 2 and found)) == 2


def test_the_units_are_valid_and_their_commands_work(cluster, tmp_path):
    cluster.set(flower_port=free_port(), web_port=free_port())
    cluster.ready(cluster.node("scheduler"))[0].terminate()
    started = []
    for template, instances in ("hepaflow", ["scheduler", "flower", "web"]), ("hepaflow-worker", ["cpu", "gpu"]):
        unit = (DEPLOY / f"systemd/{template}@.service").read_text().replace("/opt/hepaflow/bin/hepaflow", COMMAND)
        for instance in instances:
            (file := tmp_path / f"{template}@{instance}.service").write_text(unit)
            verdict = subprocess.run([program("systemd-analyze"), "verify", file], capture_output=True, text=True)
            assert (verdict.returncode, verdict.stderr) == (0, "")
            line = re.search("^ExecStart=(.*)", unit, re.MULTILINE)[1].replace("%i", instance)
            started.append(cluster.start(*line.split(), command=(), log=tmp_path / f"{instance}.log"))
    wait_until(lambda: cluster.logs().count("ready") == 4 and cluster.logs().count("http://") == 2)
    for process in started:
        process.terminate()
    assert [process.wait(60) for process in started] == [0] * 5
