"""The workspace: its database and store, and the sources that it remembers."""

import os
from pathlib import Path

from sqlalchemy import Connection

from db import schema, tables
from db.connection import Now
from db.errors import SetupError
from db.rows import sync
from db.site import Site
from db.words import SourceKind
from orchestrator.settings import Settings


def open_site(settings: Settings, create: bool = False) -> Site:
    """Without `create`, an empty workspace is taken for a mistake."""
    file = settings.workspace / "hepaflow.sqlite"
    if create:
        settings.workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not settings.database_url and not file.exists():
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
    )
    schema.upgrade(site.engine)
    return site


def remember_source(connection: Connection, kind: SourceKind, path: Path) -> int:
    path = Path(os.path.abspath(path))  # noqa: PTH100 (links stay as given, since the files are relative to them)
    root = path if path.is_dir() else path.parent
    row = {"kind": kind, "path": str(path), "root": str(root), "given_at": connection.scalar(Now().select())}
    return sync(connection, tables.sources, ["path", "kind"], [row])[0]
