"""Writing many rows by their natural keys, on either database."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Insert, Table, bindparam, select
from sqlalchemy.dialects import sqlite

from hepaflow.db import tables

Item = TypeVar("Item")
Values = Mapping[str, Any]

_canonical = json.JSONEncoder(sort_keys=True).encode


def digest(*parts: Any) -> str:
    """A key for plain data."""
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()[:32]


def number_of(text: str) -> int:
    """A digest that JSON and NumPy both hold exactly."""
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest())


def batches(items: Iterable[Item], size: int = 1000) -> Iterator[list[Item]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def _insert(connection: Connection, table: Table) -> Any:
    if connection.dialect.name == "sqlite":
        return sqlite.insert(table)
    from sqlalchemy.dialects import postgresql

    return postgresql.insert(table)


def insert_new(connection: Connection, table: Table, rows: Sequence[Values]) -> None:
    """Insert the rows whose keys are not there yet."""
    if rows:
        connection.execute(_insert(connection, table).on_conflict_do_nothing(), rows)


def upsert(connection: Connection, table: Table, key: Sequence[str], rows: Sequence[Values]) -> None:
    if rows:
        insert = _insert(connection, table)
        changes = {name: insert.excluded[name] for name in rows[0] if name not in key}
        statement: Insert = insert.on_conflict_do_update(index_elements=key, set_=changes)
        connection.execute(statement, rows)


def update_by_id(connection: Connection, table: Table, changes: Mapping[int, Values]) -> None:
    if changes:
        statement = table.update().where(table.c.id == bindparam("row_id"))
        connection.execute(statement, [{"row_id": row_id, **values} for row_id, values in changes.items()])


def sync(connection: Connection, table: Table, key: Sequence[str], rows: Sequence[Values]) -> list[int]:
    """Make the table hold these rows, writing only those that are new or differ. Returns their ids in order."""
    wanted = {tuple(row[name] for name in key): row for row in rows}
    ids: dict[tuple[Any, ...], int] = {}
    for batch in batches(wanted):
        names = list(wanted[batch[0]])
        query = select(table.c.id, *table.c[*names]).where(table.c[key[0]].in_({each[0] for each in batch}))
        changes = {}
        for stored in connection.execute(query).mappings():
            if (row := wanted.get(found := tuple(stored[name] for name in key))) is not None:
                ids[found] = stored["id"]
                if any(stored[name] != row[name] for name in names):
                    changes[stored["id"]] = row
        update_by_id(connection, table, changes)
        if new := [wanted[each] for each in batch if each not in ids]:
            insert_new(connection, table, new)
            for row_id, *values in connection.execute(query.with_only_columns(table.c.id, *table.c[*key])):
                ids.setdefault(tuple(values), row_id)
    return [ids[tuple(row[name] for name in key)] for row in rows]


def mark_missing(connection: Connection, table: Table, among: ColumnElement[bool], present: Iterable[int]) -> None:
    """Mark the rows `among` those of a source whose ids are not `present`."""
    gone = set(connection.scalars(select(table.c.id).where(among, ~table.c.missing))) - set(present)
    update_by_id(connection, table, {row_id: {"missing": True} for row_id in gone})


def setting(connection: Connection, name: str) -> Any:
    return connection.scalar(select(tables.settings.c.value).where(tables.settings.c.name == name))


def set_setting(connection: Connection, name: str, value: Any) -> None:
    upsert(connection, tables.settings, ["name"], [{"name": name, "value": value}])
