import os

import pytest
from hypothesis import HealthCheck, settings

from hepaflow.db import schema
from hepaflow.db.installation import Installation
from hepaflow.workers import versions
from hepaflow.workers.threads import ONE_THREAD
from tests.clusters import Cluster
from tests.public import DATA
from tests.servers import PostgreSQL, Redis, program
from tests.users import Hepaflow

# Tests run side by side, and threads that spin for a busy core would slow them all.
os.environ.update(ONE_THREAD)
# They start about a thousand commands, each of which would compile hepaflow anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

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


@pytest.fixture(params=["sqlite", "postgresql"])
def either(request, hepaflow):
    """The command, on each database."""
    if request.param == "postgresql":
        hepaflow.set(database_url=request.getfixturevalue("postgresql").new_database())
    return hepaflow


@pytest.fixture
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture
def cluster(tmp_path, postgresql, redis):
    with Cluster(tmp_path, postgresql, redis) as started:
        yield started


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        yield playwright.chromium.launch(executable_path=program("chromium"), args=quiet)


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request, tmp_path):
    shared = request.param == "postgresql"
    url = request.getfixturevalue("postgresql").new_database() if shared else f"sqlite:///{tmp_path}/db"
    site = Installation(url, str(tmp_path / "store"))
    schema.upgrade(site.engine, versions.METHODS)
    site.join()
    yield site
    site.engine.dispose()
