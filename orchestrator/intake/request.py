"""What one `run` was given, checked before anything is stored, and the folders that it has to scan."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from db.errors import SetupError
from db.site import Site
from db.words import SourceKind
from orchestrator.intake import label_sheets, mask_files, phase_rules
from orchestrator.intake.box_files import holds_boxes, read_boxes
from orchestrator.intake.scan import Scan, compare
from orchestrator.intake.sheets import Row, read_sheet
from orchestrator.intake.sources import Source, absolute, forget, probably_unmounted, remember_source, remembered
from orchestrator.progress import say

SHEETS: dict[SourceKind, Callable[[Path], list[Row]]] = {
    SourceKind.LABELS: partial(read_sheet, columns=label_sheets.COLUMNS),
    SourceKind.PHASES: partial(read_sheet, columns=phase_rules.COLUMNS),
    SourceKind.MASK_TABLE: partial(read_sheet, columns=mask_files.COLUMNS),
    SourceKind.BOXES: read_boxes,
}


@dataclass(frozen=True)
class Request:
    """`sheets` has the rows of those of the `given` sources that are sheets."""

    given: list[Source]
    sheets: dict[Source, list[Row]]
    allow_missing: bool

    @classmethod
    def of(
        cls,
        source: Path,
        labels: Path | None = None,
        masks: Path | None = None,
        phases: Path | None = None,
        boxes: Path | None = None,
        allow_missing: bool = False,
    ) -> "Request":
        if not source.is_dir() and (masks or phases) and source.exists():
            raise SetupError("--masks and --phases go with an archive. A manifest has columns for them.")
        table = SourceKind.BOXES if holds_boxes(source) else SourceKind.MANIFEST
        paths = [
            (SourceKind.ARCHIVE if source.is_dir() else table, source),
            (SourceKind.MASKS if masks and masks.is_dir() else SourceKind.MASK_TABLE, masks),
            (SourceKind.PHASES, phases),
            (SourceKind.LABELS, labels),
            (SourceKind.BOXES, boxes),
        ]
        given = [Source(0, kind, absolute(path)) for kind, path in paths if path]
        for each in given:
            if not each.path.exists():
                raise SetupError(f"{each.path} does not exist. If it is on a share, check that the share is mounted.")
        sheets = {each: SHEETS[each.kind](each.path) for each in given if each.kind in SHEETS}
        return cls(given, sheets, allow_missing)

    @property
    def source(self) -> Source:
        return self.given[0]

    def scans(self, connection: Connection, site: Site, workspace: Path) -> Iterator[Scan]:
        """Of the archive and of every masks folder. Where sources lie within each other, a file belongs to one."""
        stored = remembered(connection, SourceKind.ARCHIVE, SourceKind.MASKS)
        known = {(each.kind, each.path): each for each in (*self.given, *stored)}.values()
        archives, masks = (
            [each for each in known if each.kind is kind] for kind in (SourceKind.ARCHIVE, SourceKind.MASKS)
        )
        outermost = min((each for each in archives if each.holds(self.source)), key=lambda each: len(each.path.parts))
        for source in [each for each in archives if outermost.holds(each)] + masks:
            others = masks if source.kind is SourceKind.ARCHIVE else archives + masks
            inner = [site.local(each.path) for each in others if source.holds(each) and each.path != source.path]
            if source.kind is SourceKind.ARCHIVE:
                if (absorbed := source is not outermost) and not source.id:
                    continue
            else:
                absorbed = any(each.path == source.path for each in archives)
            root = None if absorbed else site.local(source.path)
            own = [path for path in (workspace, Path(site.store_root)) if root and not root.is_relative_to(path)]
            scan = compare(connection, source, root, inner + own)
            if scan.lacks_too_many and not self.allow_missing:
                raise probably_unmounted(source, f"lacks {scan.stored - scan.found:,} of its {scan.stored:,} files")
            yield scan

    def remember(self, connection: Connection, site: Site, scans: list[Scan]) -> dict[Source, list[Row]]:
        """Store the sources, and return the rows of every remembered sheet, the one that was given last last."""
        folders = {(scan.source.kind, scan.source.path): scan for scan in scans}
        for each in self.given:
            if scan := folders.get((each.kind, each.path)):
                scan.source = replace(each, id=remember_source(connection, each.kind, each.path))
            elif each.kind in SHEETS:
                remember_source(connection, each.kind, each.path)
        sheets = {}
        for each in remembered(connection, *SHEETS):
            if (path := site.local(each.path)).exists():
                sheets[each] = self.sheets.get(replace(each, id=0)) or SHEETS[each.kind](path)
            elif each.kind in (SourceKind.BOXES, SourceKind.MASK_TABLE if scans else None) and not self.allow_missing:
                raise probably_unmounted(each, "is gone")
            elif self.allow_missing:
                forget(connection, each)
                sheets[each] = []
            elif each.kind is not SourceKind.MASK_TABLE:
                say(f"{each.path} is gone. What it said is kept.")
        return sheets
