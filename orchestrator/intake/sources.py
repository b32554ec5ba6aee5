"""The archives, folders and sheets that the workspace remembers."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection, func, select

from hepaflow.db.connection import Now
from hepaflow.db.enums import SourceKind
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.db.paths import disk_name, stored_name
from hepaflow.db.rows import sync
from hepaflow.db.tables import sources


@dataclass(frozen=True)
class Source:
    """`path` is as it was given. A source that is not stored yet has the id 0."""

    id: int
    kind: SourceKind
    path: Path

    def holds(self, other: "Source") -> bool:
        return other.path.is_relative_to(self.path)


def absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links stay as given, since files are stored relative to them)


def remember_source(connection: Connection, site: Installation, source: Source, given_at: float | None) -> Source:
    """A run that is carried on says when it was given the source, so that this does not pass one given since."""
    key = {"kind": source.kind, "path": stored_name(str(source.path))}
    if given_at is None:
        now, latest = connection.execute(select(Now(), func.coalesce(func.max(sources.c.given_at), 0))).one()
        given_at = max(now, latest + 1e-3)
    given_at = max(given_at, connection.scalar(select(sources.c.given_at).filter_by(**key)) or 0)
    is_folder = source.kind in (SourceKind.ARCHIVE, SourceKind.MASKS) or site.local(source.path).is_dir()
    root = stored_name(str(source.path if is_folder else source.path.parent))
    row = key | {"root": root, "missing": False, "given_at": given_at}
    return replace(source, id=sync(connection, sources, ["path", "kind"], [row])[0])


def remembered(connection: Connection, *kinds: SourceKind, after: float = -1, forgotten: bool = False) -> list[Source]:
    """The one that was given last comes last. With `forgotten`, those that were given up are among them."""
    query = sources.select().where(sources.c.kind.in_(kinds), sources.c.given_at > after)
    query = query.where(~sources.c.missing | forgotten).order_by(sources.c.given_at, sources.c.id)
    return [Source(row.id, SourceKind(row.kind), Path(disk_name(row.path))) for row in connection.execute(query)]


def forget(connection: Connection, source: Source) -> None:
    connection.execute(sources.update().where(sources.c.id == source.id).values(missing=True))


def probably_unmounted(source: Source, fault: str) -> SetupError:
    return SetupError(
        f"{source.path} {fault}, so it is probably not mounted. Nothing was changed. "
        "If that is meant, give --allow-missing."
    )
