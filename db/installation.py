"""One installation, as this node sees it: its database, its store, and where its sources are mounted."""

import os
import uuid
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, select

from hepaflow.db.connection import connect, exclusive
from hepaflow.db.enums import SourceKind
from hepaflow.db.errors import NodeError, SetupError
from hepaflow.db.paths import disk_name
from hepaflow.db.rows import digest, set_setting, setting
from hepaflow.db.store import ArtifactStore, write_atomically
from hepaflow.db.tables import files, folders, sources

_LANDMARKS = 50
_STORE = "/<store>"
"""Stands for the store in a source's path, since each node may have it elsewhere."""


def mirror_of(pacs_url: str) -> Path:
    """The archive that holds what was fetched from that PACS."""
    return Path(_STORE, "pacs", digest(pacs_url))


@dataclass
class Installation:
    """`roots` maps a source's folder, as it was given, to where this node has it."""

    database_url: str = field(repr=False)
    store_root: str
    roots: dict[str, str] = field(default_factory=dict)
    segmenter: list[str] = field(default_factory=list)
    segmenter_seconds: float = 3600
    job_seconds: float = 7200
    job_gigabytes: float | None = None
    pacs: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    for_worker: bool = False

    def __post_init__(self) -> None:
        self.opened: set[int] = set()
        """The sources whose roots were asked for."""

    @cached_property
    def engine(self) -> Engine:
        return connect(self.database_url, self.for_worker)

    @property
    def store(self) -> ArtifactStore:
        return ArtifactStore(Path(self.store_root))

    def join(self) -> str:
        """Return the installation's id. The first node to come with an empty store founds it."""
        with self.engine.connect() as connection:
            founded = setting(connection, "installation")
        if not founded:
            with exclusive(self.engine) as connection:
                if setting(connection, "installation") is None and not self.store.marker.exists():
                    set_setting(connection, "installation", installation := uuid.uuid4().hex)
                    write_atomically(self.store.marker, installation.encode())
        return self.installation()

    def installation(self) -> str:
        """Raises unless the store is the database's own."""
        with self.engine.connect() as connection:
            installation = setting(connection, "installation")
        if not self.store.marker.exists() or self.store.marker.read_text() != installation:
            raise SetupError(
                f"The store {self.store_root} does not belong to this database. "
                "Set HEPAFLOW_STORE to the folder that the installation's nodes share."
            )
        return str(installation)

    def root(self, source_id: int) -> Path:
        self.opened.add(source_id)
        return self.local(Path(disk_name(self._source(source_id).root)))

    def local(self, path: Path) -> Path:
        roots = self.roots | {_STORE: self.store_root}
        for given in sorted(roots, key=len, reverse=True):
            if path.is_relative_to(given):
                return Path(roots[given], path.relative_to(given))
        return path

    def check_source(self, source_id: int) -> None:
        """Raise if this node sees none of what the orchestrator last found there, as under an empty mount point."""
        source = self._source(source_id)
        if source.kind == SourceKind.MANIFEST:
            query = select(files.c.name).join_from(files, folders).order_by(files.c.id.desc())
        else:
            query = select(folders.c.path).where(folders.c.files > 0).order_by(folders.c.id.desc())
        with self.engine.connect() as connection:
            names = connection.scalars(query.where(folders.c.source_id == source_id).limit(_LANDMARKS)).all()
        places = [Path(source.root, name) for name in names] or [Path(source.path)]
        if not any(_has_content(self.local(Path(disk_name(str(place))))) for place in places):
            raise NodeError(
                f"This node cannot see source {source_id}, which `hepaflow doctor` names. "
                "Mount it, or say under [roots] where it is."
            )

    def _source(self, source_id: int) -> Any:
        """Read anew each time, since a source may move while a worker runs."""
        with self.engine.connect() as connection:
            return connection.execute(sources.select().where(sources.c.id == source_id)).one()


def _has_content(path: Path) -> bool:
    try:
        if not path.is_dir():
            return os.access(path, os.R_OK)
        with os.scandir(path) as entries:
            return any(entries)
    except OSError:
        return False
