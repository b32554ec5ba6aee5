"""One installation, as this node sees it: its database, its store, and where its sources are mounted."""

import uuid
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from sqlalchemy import Engine, select

from db import schema, tables
from db.connection import connect, exclusive
from db.errors import SetupError
from db.paths import disk_name
from db.rows import set_setting, setting
from db.store import ArtifactStore, write_atomically


@dataclass
class Site:
    """`roots` maps a source's folder, as it was given, to where this node has it."""

    database_url: str = field(repr=False)
    store_root: str
    roots: dict[str, str] = field(default_factory=dict)
    segmenter: list[str] = field(default_factory=list)
    segmenter_seconds: float = 3600

    def __post_init__(self) -> None:
        self._source_roots: dict[int, Path] = {}

    @cached_property
    def engine(self) -> Engine:
        return connect(self.database_url)

    @property
    def store(self) -> ArtifactStore:
        return ArtifactStore(Path(self.store_root))

    def join(self) -> str:
        """Migrate the database, check that the store is its own, and return the installation's id."""
        schema.upgrade(self.engine)
        marker = Path(self.store_root, "installation")
        with exclusive(self.engine) as connection:
            installation = setting(connection, "installation")
            if installation is None and not marker.exists():
                installation = uuid.uuid4().hex
                set_setting(connection, "installation", installation)
                write_atomically(marker, installation.encode())
        if not marker.exists() or marker.read_text() != installation:
            raise SetupError(
                f"The store {self.store_root} does not belong to this database. "
                "Set HEPAFLOW_STORE to the folder that the installation's nodes share."
            )
        return str(installation)

    def root(self, source_id: int) -> Path:
        if source_id not in self._source_roots:
            with self.engine.connect() as connection:
                query = select(tables.sources.c.root).where(tables.sources.c.id == source_id)
                self._source_roots[source_id] = self.local(Path(disk_name(connection.execute(query).scalar_one())))
        return self._source_roots[source_id]

    def local(self, path: Path) -> Path:
        for given in sorted(self.roots, key=len, reverse=True):
            if path.is_relative_to(given):
                return Path(self.roots[given], path.relative_to(given))
        return path
