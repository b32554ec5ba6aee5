"""Knowing a study again after its patient id or its UID was corrected. It keeps its split, lesions and corrections."""

from collections import Counter, defaultdict
from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db.queries import HAS_FILES
from hepaflow.db.rows import update_by_id
from hepaflow.db.tables import files, headers, stacks, studies

STALE = headers.c.changes != headers.c.changes_sorted
"""The header's files have changed since its study was last sorted."""


def follow_corrected_ids(connection: Connection) -> None:
    """A new study takes the row of one that has no file left, if each holds an instance of the other and of no third.

    Some anonymisers give many patients the same UIDs, so the instance must also lie at the same place and have the same
    study date and scanner.
    """
    new = headers.select().where(STALE, headers.c.study_key.not_in(select(studies.c.key)))
    if not connection.execute(new.limit(1)).first():
        return
    vanished = select(stacks.c.id, stacks.c.study_id, stacks.c.series_uid, *studies.c["date", "scanner"])
    by_series: dict[tuple[str, str, str], list[Any]] = defaultdict(list)
    for stack in connection.execute(vanished.join_from(stacks, studies).where(stacks.c.facts.is_not(None), ~HAS_FILES)):
        by_series[stack.series_uid, _digits(stack.date or ""), stack.scanner].append(stack)
    pairs = {
        (stack.study_id, header.study_key)
        for header in (connection.execute(new).all() if by_series else ())
        for stack in by_series.get(_series(header.fields), ())
        if _share_an_instance(connection, stack.id, header.id)
    }
    partners = Counter(side for pair in pairs for side in pair)
    update_by_id(connection, studies, {old: {"key": key} for old, key in pairs if partners[old] == partners[key] == 1})


def _series(fields: dict[str, Any]) -> tuple[str, str, str]:
    return fields["series_uid"], _digits(fields["date"]), fields["scanner"]


def _digits(date: str) -> str:
    return "".join(filter(str.isdigit, date))


def _share_an_instance(connection: Connection, stack_id: int, header_id: int) -> bool:
    location = connection.execute(select(stacks.c.location).filter_by(id=stack_id)).scalar_one()
    first = location["sop_uids"][0], location["grid"]["origin"]
    readable = select(files.c.record).where(files.c.header_id == header_id, ~files.c.missing, files.c.kind.is_(None))
    records = connection.scalars(readable).all()
    return bool(first[0]) and any((frame[0], frame[2]) == first for record in records for frame in record)
