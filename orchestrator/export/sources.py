"""What the workspace remembers and reads again every night."""

import os

from sqlalchemy import func, select

from hepaflow.db.enums import SourceKind
from hepaflow.db.installation import Installation, mirror_of
from hepaflow.db.paths import stored_name
from hepaflow.db.tables import folders
from hepaflow.orchestrator.export.writers import Export
from hepaflow.orchestrator.intake.archive.pacs import remembered_queries
from hepaflow.orchestrator.intake.sources import remembered


def list_sources(site: Installation) -> Export:
    with site.engine.connect() as connection:
        urls = {mirror_of(query.url): query.url for query in remembered_queries(connection)}
        totals = select(folders.c.source_id, func.sum(folders.c.files)).group_by(folders.c.source_id)
        counts = {source_id: int(count) for source_id, count in connection.execute(totals) if count}
        rows = [
            (
                source.id,
                "pacs" if source.path in urls else source.kind,
                urls.get(source.path) or stored_name(str(source.path)),
                counts.get(source.id),
                os.access(site.local(source.path), os.R_OK),
            )
            for source in remembered(connection, *SourceKind)
        ]
    return Export({"source_id": int, "kind": str, "path": str, "files": int, "present": bool}, rows)
