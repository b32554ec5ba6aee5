"""`run --dry-run`: what was found and what would be done. It stores nothing, and opens no image."""

from collections.abc import Iterator

from sqlalchemy import select

from hepaflow.db import schema
from hepaflow.db.enums import SourceKind
from hepaflow.db.paths import disk_name
from hepaflow.db.tables import folders
from hepaflow.orchestrator.export.status import stage_counts
from hepaflow.orchestrator.intake.archive.pacs import find_studies
from hepaflow.orchestrator.intake.archive.scan import unread
from hepaflow.orchestrator.intake.manifest import read_manifest
from hepaflow.orchestrator.intake.request import Request
from hepaflow.orchestrator.progress import counted
from hepaflow.orchestrator.settings import Settings
from hepaflow.orchestrator.workspace import exists, open_site, site_of
from hepaflow.workers import versions


def preview(settings: Settings, request: Request) -> Iterator[str]:
    site = (
        open_site(settings) if exists(settings) else site_of(settings.model_copy(update={"database_url": "sqlite://"}))
    )
    schema.upgrade(site.engine, versions.METHODS)
    with site.engine.connect() as connection:
        request = request.following_moves(connection, site)  # It is never committed.
        if request.source.kind is SourceKind.MANIFEST:
            entries, problems = read_manifest(site, request.source.path, settings.all_targets)
            lesions = counted(len({(entry.study_key, entry.lesion) for entry in entries}), "lesion")
            yield f"The manifest lists {lesions}. {counted(len(problems), 'row')} would be left out."
        for query in request.queries:
            studies, problems = find_studies(site, query)
            yield f"The PACS has {counted(len(studies), 'study', 'studies')} that match, to copy into the store."
            yield from (f"{each.subject}: {each.reason}" for each in problems[:10])
        for scan in () if request.queries else request.scans(connection, site, settings.workspace):
            new = 0
            for folder in (folder for folder in scan.changed if not folder.fault):
                folder_id = connection.scalar(
                    select(folders.c.id).filter_by(source_id=scan.source.id, path=folder.path)
                )
                path = site.local(scan.source.path) / disk_name(folder.path)
                new += sum(differs for _, _, differs in unread(connection, folder_id or 0, path))
            yield (
                f"{scan.source.path}: {counted(scan.found, 'file')}. {new:,} new or changed would be read, and "
                f"{max(scan.stored - scan.found + new, 0):,} earlier ones marked as changed or gone."
            )
        for source, rows in request.sheets.items():
            yield f"{source.path}: {counted(len(rows), 'row')} would be applied."
        yield f"Stored so far: {', '.join(f'{count:,} {name}' for name, count in stage_counts(connection).items())}."
    yield "A run would then extract what is new, train what has no champion, and predict. Nothing was changed."
