"""When a night is due, and what it takes in.

A night is a run under its local date, which the database lets exist once. That holds for any number of schedulers and
across a change of the clocks, and it is why no timer keeps a state of its own.
"""

import os
from collections.abc import Iterator
from datetime import datetime, time, timedelta

from sqlalchemy import Connection, Engine, func, select

from hepaflow.db import runs, tables
from hepaflow.db.connection import exclusive
from hepaflow.db.enums import Command, SourceKind, State
from hepaflow.db.errors import NodeError
from hepaflow.db.installation import Installation, mirror_of
from hepaflow.db.rows import set_setting, setting
from hepaflow.db.tables import jobs, outlines, problems
from hepaflow.orchestrator.intake.archive.pacs import remembered_queries
from hepaflow.orchestrator.intake.copies import COPIED
from hepaflow.orchestrator.intake.request import Request
from hepaflow.orchestrator.intake.sources import Source, forget, probably_unmounted, remembered
from hepaflow.orchestrator.progress import counted

_MOST_AT_ONCE = 2
"""One may still be at a long training. More would only pile up behind absent workers."""


def start_if_due(engine: Engine, now: datetime, at: time) -> int | None:
    """`now` is the local time. However many nights were missed, one is started. The first is the next to come."""
    night = str(now.date() - timedelta(now.time() < at))

    def is_due(connection: Connection) -> bool:
        under_way = select(func.count()).where(runs.OPEN, tables.runs.c.command == Command.NIGHTLY)
        return (
            night > (setting(connection, "night") or "") and connection.execute(under_way).scalar_one() < _MOST_AT_ONCE
        )

    with engine.connect() as connection:
        if not is_due(connection):
            return None
    with exclusive(engine) as connection:
        if not is_due(connection):
            return None
        was_scheduled = setting(connection, "night")
        set_setting(connection, "night", night)
        if was_scheduled and remembered(connection, *SourceKind):
            return runs.begin(connection, Command.NIGHTLY, {"allow_missing": False}, None, night)
    return None


def request_for(site: Installation, allow_missing: bool) -> tuple[Request, list[str]]:
    """Everything that the workspace remembers, and notes on what of it is gone."""
    given, notes = [], []
    with site.engine.begin() as connection:
        for source in remembered(connection, *SourceKind):
            is_manifest = source.kind is SourceKind.MANIFEST
            replaced = is_manifest and _is_replaced(connection, source)
            if replaced or (is_manifest and not _is_there(site, source)):
                if not (replaced or allow_missing):
                    raise probably_unmounted(source, "or its images cannot be seen")
                forget(connection, source)
                continue
            given.append(source)
            if source.kind in COPIED and not allow_missing and not site.local(source.path).exists():
                remedy = "`hepaflow doctor` names it, and `hepaflow nightly --allow-missing` stops looking for it."
                notes.append(f"A sheet of {source.kind} is gone, and what it said is kept. {remedy}")
        queries = [each for each in remembered_queries(connection) if mirror_of(each.url) in [s.path for s in given]]
    return Request(given, {}, allow_missing, 0, queries), notes


def _is_replaced(connection: Connection, manifest: Source) -> bool:
    """Later manifests have named all of its lesions."""
    own = select(outlines.c.id).where(outlines.c.source_id == manifest.id, ~outlines.c.missing)
    faults = select(problems.c.id).where(problems.c.scope == f"source {manifest.id}", problems.c.file.is_not(None))
    later = remembered(connection, SourceKind.MANIFEST)[-1] != manifest
    return later and not any(connection.scalar(query.limit(1)) for query in (own, faults))


def _is_there(site: Installation, manifest: Source) -> bool:
    try:
        site.check_source(manifest.id)
    except NodeError:
        return False
    return os.access(site.local(manifest.path), os.R_OK)


def failures(connection: Connection, since: float) -> Iterator[str]:
    ended = jobs.c.state.in_([State.FAILED, State.QUARANTINED]), jobs.c.finished_at >= since
    query = select(jobs.c.kind, func.count(), func.min(jobs.c.reason)).where(*ended).group_by(jobs.c.kind)
    for kind, count, reason in connection.execute(query.order_by(jobs.c.kind)):
        yield f"{counted(count, f'{kind} job')} failed: {reason}"
