"""What one `run` was given, checked before anything is stored, and the folders that it has to scan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from sqlalchemy import Connection, select

from hepaflow.db.enums import PACKED, SourceKind
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation, mirror_of
from hepaflow.db.paths import disk_name
from hepaflow.db.tables import headers, stacks, studies
from hepaflow.orchestrator.intake.archive import phase_rules
from hepaflow.orchestrator.intake.archive.pacs import Query
from hepaflow.orchestrator.intake.archive.scan import FolderScan, compare
from hepaflow.orchestrator.intake.copies import COPIED, copy_of, keep_copy
from hepaflow.orchestrator.intake.labels.sheets import read_labels
from hepaflow.orchestrator.intake.masks import files as mask_files
from hepaflow.orchestrator.intake.masks.box_files import holds_boxes, read_boxes
from hepaflow.orchestrator.intake.moves import recognise
from hepaflow.orchestrator.intake.sources import (
    Source,
    absolute,
    forget,
    probably_unmounted,
    remember_source,
    remembered,
)
from hepaflow.orchestrator.intake.tables.sheets import Row, read_sheet
from hepaflow.orchestrator.progress import say
from hepaflow.orchestrator.targets import Target, stored_targets
from hepaflow.workers.imaging import SUFFIXES

_NO_TABLES = ".dcm", "dicomdir", *SUFFIXES, *PACKED

SHEETS = SourceKind.LABELS, SourceKind.PHASES, SourceKind.MASK_TABLE, SourceKind.BOXES


def _read(kind: SourceKind, path: Path, targets: list[Target], copy: Sequence[Row] = ()) -> list[Row]:
    """A label sheet needs a target's column, unless its `copy` shows that it is for a target which has been removed."""
    if kind is SourceKind.LABELS:
        return read_labels(path, targets, not copy or any(each.topic in copy[0].cells for each in targets))
    if kind is SourceKind.BOXES:
        return read_boxes(path)
    return read_sheet(path, phase_rules.COLUMNS if kind is SourceKind.PHASES else mask_files.COLUMNS)


@dataclass(frozen=True)
class Request:
    """`sheets` has the rows of those of the `given` sources that are sheets. `given_at` is None for now.

    Each of the `queries` first fills the archive that mirrors its PACS.
    """

    given: list[Source]
    sheets: dict[Source, list[Row]]
    allow_missing: bool
    given_at: float | None = None
    queries: Sequence[Query] = ()

    @classmethod
    def of(
        cls,
        source: Path | Query,
        targets: list[Target],
        labels: Path | None = None,
        masks: Path | None = None,
        phases: Path | None = None,
        boxes: Path | None = None,
        allow_missing: bool = False,
    ) -> "Request":
        queries = [source] if isinstance(source, Query) else []
        source = mirror_of(source.url) if isinstance(source, Query) else source
        if not source.is_dir() and (masks or phases) and source.exists():
            raise SetupError("--masks and --phases go with an archive. A manifest has columns for them.")
        if source.is_file() and source.name.lower().endswith(_NO_TABLES):
            raise SetupError(
                f"{source.name} is no source. Give a folder of unpacked DICOM files, or a manifest that lists images "
                "and masks. `hepaflow extract` measures one image."
            )
        table = SourceKind.BOXES if holds_boxes(source) else SourceKind.MANIFEST
        paths = [
            (SourceKind.ARCHIVE if queries or source.is_dir() else table, source),
            (SourceKind.MASKS if masks and masks.is_dir() else SourceKind.MASK_TABLE, masks),
            (SourceKind.PHASES, phases),
            (SourceKind.LABELS, labels),
            (SourceKind.BOXES, boxes),
        ]
        given = [Source(0, kind, absolute(path)) for kind, path in paths if path]
        for each in given[len(queries) :]:
            if not each.path.exists():
                raise SetupError(f"{each.path} does not exist. If it is on a share, check that the share is mounted.")
        sheets = {each: _read(each.kind, each.path, targets) for each in given if each.kind in SHEETS}
        return cls(given, sheets, allow_missing, None, queries)

    def following_moves(self, connection: Connection, site: Installation) -> "Request":
        """With each folder under the name that the workspace knows it by. One that has moved takes its new name."""
        return replace(self, given=[recognise(connection, site, each) for each in self.given])

    @property
    def source(self) -> Source:
        return self.given[0]

    def of_kind(self, kind: SourceKind) -> list[Source]:
        return [each for each in self.given if each.kind is kind]

    def manifests(self, site: Installation) -> list[Source]:
        """A run that is carried on reads those given since after its own, so that they still have the last word."""
        if not (own := self.of_kind(SourceKind.MANIFEST)) or self.given_at is None:
            return own
        with site.engine.connect() as connection:
            since = remembered(connection, SourceKind.MANIFEST, after=self.given_at)
        paths = {each.path for each in since}
        return [each for each in own if each.path not in paths] + [x for x in since if site.local(x.path).exists()]

    def covers(self, path: PurePath) -> bool:
        return any(path.is_relative_to(each.path) for each in self.given)

    def studies(self, connection: Connection) -> set[int]:
        """Those that were given, among all that the workspace holds."""
        found: set[int] = set()
        for source in remembered(connection, SourceKind.ARCHIVE, SourceKind.MANIFEST):
            query = select(stacks.c.study_id).where(stacks.c.source_id == source.id, ~stacks.c.missing)
            if any(each.kind is source.kind and each.holds(source) for each in self.given):
                copies = select(studies.c.id).join(headers, headers.c.study_key == studies.c.key)
                found.update(connection.scalars(query.union(copies.where(headers.c.source_id == source.id))))
            elif any(source.holds(each) for each in self.of_kind(SourceKind.ARCHIVE)):
                rows = connection.execute(query.add_columns(stacks.c.facts["folder"].as_string()))
                found.update(study for study, folder in rows if self.covers(source.path / disk_name(folder)))
        return found

    def scans(self, connection: Connection, site: Installation, workspace: Path) -> Iterator[FolderScan]:
        """Of the archives and of every masks folder. Where sources lie within each other, a file belongs to one."""
        if not (given := self.of_kind(SourceKind.ARCHIVE)):
            return
        stored = remembered(connection, SourceKind.ARCHIVE, SourceKind.MASKS)
        known = {(each.kind, each.path): each for each in (*self.given, *stored)}.values()
        archives = [each for each in known if each.kind is SourceKind.ARCHIVE]
        masks = [each for each in known if each.kind is SourceKind.MASKS]
        outermost = {min((a for a in archives if a.holds(each)), key=lambda a: len(a.path.parts)) for each in given}
        for source in [each for each in archives if any(outer.holds(each) for outer in outermost)] + masks:
            others = masks if source.kind is SourceKind.ARCHIVE else archives + masks
            inner = [site.local(each.path) for each in others if source.holds(each) and each.path != source.path]
            if source.kind is SourceKind.ARCHIVE:
                if (absorbed := source not in outermost) and not source.id:
                    continue
            else:
                absorbed = any(each.path == source.path for each in archives)
            root = None if absorbed else site.local(source.path)
            if root and not source.id and not root.is_dir():
                raise probably_unmounted(source, "cannot be seen from this node")
            own = [path for path in (workspace, Path(site.store_root)) if root and not root.is_relative_to(path)]
            scan = compare(connection, source, root, inner + own)
            if scan.lacks_too_many and not self.allow_missing:
                raise probably_unmounted(source, f"lacks {scan.stored - scan.found:,} of its {scan.stored:,} files")
            yield scan

    def remember(self, connection: Connection, site: Installation, scans: list[FolderScan]) -> dict[Source, list[Row]]:
        """Store the sources, and return the rows of every remembered sheet, the one that was given last last."""
        folders = {(scan.source.kind, scan.source.path): scan for scan in scans}
        for each in self.given:
            if scan := folders.get((each.kind, each.path)):
                scan.source = remember_source(connection, site, each, self.given_at)
            elif each.kind in SHEETS:
                remember_source(connection, site, each, self.given_at)
        read, targets = {}, stored_targets(connection)
        needed = [SourceKind.BOXES, *([SourceKind.MASK_TABLE] if self.of_kind(SourceKind.ARCHIVE) else [])]
        for each in remembered(connection, *SHEETS):
            if (path := site.local(each.path)).exists():
                given = self.sheets.get(replace(each, id=0))
                read[each] = given or _read(each.kind, path, targets, copy_of(connection, each))
                if each.kind in COPIED:
                    keep_copy(connection, each, read[each], targets)
            elif self.allow_missing:
                forget(connection, each)
                if each.kind not in COPIED:
                    read[each] = []
            elif each.kind in needed:
                raise probably_unmounted(each, "is gone")
            elif each.kind in COPIED:
                say(f"{each.path} is gone. What it said is kept. --allow-missing stops looking for it.")
        return {
            each: read[each] if each in read else copy_of(connection, each)
            for each in remembered(connection, *SHEETS, forgotten=True)
            if each in read or each.kind in COPIED
        }
