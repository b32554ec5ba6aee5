"""A copy of each label and phase sheet, as it was last read.

Later sheets override earlier ones. Without its copy, one that is moved would let those before it speak again.
"""

from typing import Any

from sqlalchemy import Connection

from hepaflow.db.enums import SourceKind
from hepaflow.db.rows import set_setting, setting
from hepaflow.orchestrator.intake.labels.clinical import without_identities
from hepaflow.orchestrator.intake.labels.sheets import withdraw_emptied
from hepaflow.orchestrator.intake.sources import Source
from hepaflow.orchestrator.intake.tables.sheets import Row
from hepaflow.orchestrator.targets import Target

COPIED = SourceKind.LABELS, SourceKind.PHASES


def keep_copy(connection: Connection, source: Source, rows: list[Row], targets: list[Target]) -> None:
    new = [[row.place, row.cells, others] for row, others in zip(rows, without_identities(rows), strict=True)]
    if new != (old := setting(connection, _name(source))):
        if source.kind is SourceKind.LABELS:
            withdraw_emptied(connection, _rows(old), rows, targets)
        set_setting(connection, _name(source), new)


def copy_of(connection: Connection, source: Source) -> list[Row]:
    return _rows(setting(connection, _name(source)))


def _name(source: Source) -> str:
    return f"sheet {source.id}"


def _rows(stored: Any) -> list[Row]:
    return [Row(place, cells, others, is_copy=True) for place, cells, others in stored or ()]
