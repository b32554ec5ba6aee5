import os
import shutil
import socket
import subprocess
import tempfile
import uuid

import psycopg
import pytest
import redis
from hypothesis import HealthCheck, settings

from tests.public import DATA
from tests.users import Hepaflow, wait_until

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("public_data") and not DATA.is_dir():
            item.add_marker(pytest.mark.skip(reason="needs the public data in ../shared/data"))


@pytest.fixture
def hepaflow(tmp_path):
    with Hepaflow(tmp_path / "workspace") as command:
        yield command


def program(name):
    return shutil.which(name) or pytest.fail(f"{name} is not on the PATH. `make test` fetches it.")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def broker_url(tmp_path):
    port, password = free_port(), uuid.uuid4().hex
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", password]
    url = f"redis://:{password}@127.0.0.1:{port}/0"
    with subprocess.Popen([program("redis-server"), *options], cwd=tmp_path, stdout=subprocess.DEVNULL) as server:
        try:
            with redis.Redis.from_url(url) as client:
                wait_until(client.ping, ignoring=redis.ConnectionError)
            yield url
        finally:
            server.kill()


@pytest.fixture(scope="session")
def postgresql():
    folder, port, password = tempfile.mkdtemp(prefix="hepaflow-postgresql-"), free_port(), uuid.uuid4().hex
    owner = {"user": "nobody"} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root.
    if owner:
        shutil.chown(folder, "nobody")

    def run(name, *arguments, **options):
        command = [program(name), "-D", f"{folder}/data", *arguments]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, **owner, **options)

    subprocess.run(
        ["tee", "password"], cwd=folder, input=password.encode(), stdout=subprocess.DEVNULL, check=True, **owner
    )
    run("initdb", "-U", "hepaflow", "-E", "UTF8", "-A", "scram-sha-256", "--pwfile=password", "--no-sync")
    run("pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
    yield f"postgresql://hepaflow:{password}@127.0.0.1:{port}"
    run("pg_ctl", "stop", "-m", "immediate")
    shutil.rmtree(folder)


@pytest.fixture
def database_url(postgresql):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgresql}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{postgresql}/{name}"


@pytest.fixture
def cluster(tmp_path, database_url, broker_url):
    urls = {"database_url": database_url, "broker_url": broker_url}
    with Hepaflow(tmp_path / "orchestrator", store=tmp_path / "store", **urls) as command:
        yield command


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request, tmp_path):
    from db.site import Site

    url = request.getfixturevalue("database_url") if request.param == "postgresql" else f"sqlite:///{tmp_path}/db"
    site = Site(url, str(tmp_path / "store"))
    site.join()
    yield site
    site.engine.dispose()
