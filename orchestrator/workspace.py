"""The workspace: its database and its store."""

import os
from pathlib import Path

from hepaflow.db import schema
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.orchestrator.settings import Settings
from hepaflow.workers import versions

DATABASE = "hepaflow.sqlite"


def exists(settings: Settings) -> bool:
    return bool(settings.database_url) or (settings.workspace / DATABASE).exists()


def site_of(settings: Settings) -> Installation:
    if not exists(settings):
        raise SetupError(f"{settings.workspace} holds no workspace. Start with `hepaflow run`, or give --workspace.")
    file = str(settings.workspace / DATABASE).replace("%", "%25").replace("?", "%3F")
    store = (settings.store or settings.workspace / "store").absolute()
    shared = settings.model_dump(
        include={"roots", "segmenter_seconds", "job_seconds", "job_gigabytes", "pacs"}, exclude_none=True
    )
    return Installation(
        settings.database_url or f"sqlite:///{file}", str(store), segmenter=settings.segmenter_command, **shared
    )


def open_site(settings: Settings, create: bool = False, migrate: bool = True) -> Installation:
    """Without `create`, an empty workspace is taken for a mistake.

    A migration stops the older workers, so only a command that may `create` a shared database also migrates one.
    """
    if create:
        make_private(settings.workspace)
        if not exists(settings):
            (settings.workspace / DATABASE).touch(mode=0o600)
    site = site_of(settings)
    with site.engine.connect() as connection:
        if not (migrate and (create or not settings.database_url)) and (not create or schema.revision(connection)):
            schema.check(connection, versions.METHODS)
            return site
    schema.upgrade(site.engine, versions.METHODS)
    return site


def make_private(folder: Path) -> None:
    """A folder that holds other things keeps its mode. The database and the store in it are private anyway."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_uid == os.getuid() and {entry.name for entry in folder.iterdir()} <= {"hepaflow.toml"}:
        folder.chmod(0o700)
