"""The workspace: its database and its store."""

import os
from pathlib import Path

from db import schema
from db.errors import SetupError
from db.site import Site
from orchestrator.settings import Settings

_DATABASE = "hepaflow.sqlite"


def exists(settings: Settings) -> bool:
    return bool(settings.database_url) or (settings.workspace / _DATABASE).exists()


def open_site(settings: Settings, create: bool = False) -> Site:
    """Without `create`, an empty workspace is taken for a mistake."""
    file = settings.workspace / _DATABASE
    if create:
        _make_private(settings.workspace)
    if not exists(settings):
        if not create:
            raise SetupError(
                f"{settings.workspace} holds no workspace. Start with `hepaflow run`, or give --workspace."
            )
        file.touch(mode=0o600)
    store = (settings.store or settings.workspace / "store").absolute()
    site = Site(
        settings.database_url or f"sqlite:///{str(file).replace('%', '%25').replace('?', '%3F')}",
        str(store),
        settings.roots,
        settings.segmenter,
        settings.segmenter_seconds,
    )
    schema.upgrade(site.engine)
    return site


def _make_private(folder: Path) -> None:
    """A folder that holds other things keeps its mode. The database and the store in it are private anyway."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_uid == os.getuid() and {entry.name for entry in folder.iterdir()} <= {"hepaflow.toml"}:
        folder.chmod(0o700)
