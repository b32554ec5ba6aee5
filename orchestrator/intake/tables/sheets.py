"""The one reader of users' tables: it finds the header, and gives the rows below it by their columns' names."""

import csv
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from hepaflow.orchestrator.intake.tables.files import Lines, is_spreadsheet, readings, unreadable

_HEADER_WITHIN = 50
_GUARDED = re.compile(r"^'(?=[=+\-@])")


@dataclass(frozen=True)
class Columns:
    """A kind of table: each column with its other spellings, best first, and groups that it needs one column of.

    A column in `headers` is found by that header alone.
    """

    spellings: Mapping[str, tuple[str, ...]]
    needed: tuple[tuple[str, ...], ...]
    keeps_others: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)

    def find(self, cells: list[str]) -> dict[str, list[int]]:
        plain = [bare(cell) for cell in cells]
        found = {}
        for name in {**self.spellings, **self.headers}:
            for spelling in map(bare, [self.headers[name]] if name in self.headers else (name, *self.spellings[name])):
                if spelling in plain:
                    found[name] = [index for index, cell in enumerate(plain) if cell == spelling]
                    break
        return found

    def fit(self, cells: list[str]) -> bool:
        found = self.find(cells)
        return all(found.keys() & group for group in self.needed)


@dataclass(frozen=True, slots=True)
class Row:
    """`place` is where the user finds it. A column that the table lacks reads as empty.

    One that `is_copy` comes from a sheet that is gone, where nobody can correct it.
    """

    place: str
    cells: dict[str, str]
    others: dict[str, str] = field(default_factory=dict)
    is_copy: bool = False

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


def bare(text: str) -> str:
    """Without case, spaces or punctuation: `Patient ID` and `patient_id` are the same."""
    return re.sub(r"[\W_]", "", text.casefold())


def read_sheet(path: Path, columns: Columns) -> list[Row]:
    return list(sheet_rows(path, columns))


def sheet_rows(path: Path, columns: Columns) -> Iterator[Row]:
    """The rows below the header, without the empty ones."""
    spreadsheet = is_spreadsheet(path)
    found = ((header, lines) for lines in readings(path) if (header := _header(lines, columns)))
    tables = list(found if spreadsheet else islice(found, 1))
    if not tables:
        needed = "; ".join(" or ".join(columns.headers.get(name, name) for name in group) for group in columns.needed)
        remedy = "Add or rename them, or give the right table."
        raise unreadable(path, f"has no header row with these columns: {needed}", remedy)
    if spreadsheet and len(tables) > 1:
        raise unreadable(path, f"has {len(tables)} worksheets with these columns", "Keep the one that is meant.")
    (number, cells), lines = tables[0]
    try:
        yield from _rows(path, lines, number, cells, columns, spreadsheet)
    except csv.Error as error:
        raise unreadable(path, f"is not valid CSV ({error})", "Look for a quotation mark that is not closed.") from None


def has_columns(path: Path, columns: Columns) -> bool:
    return any(_header(lines, columns) for lines in readings(path))


def _header(lines: Lines, columns: Columns) -> tuple[int, list[str]] | None:
    try:
        return next((pair for pair in enumerate(islice(lines, _HEADER_WITHIN), 1) if columns.fit(pair[1])), None)
    except csv.Error:
        return None


def _rows(path: Path, lines: Lines, start: int, header: list[str], columns: Columns, ragged: bool) -> Iterator[Row]:
    found = columns.find(header)
    for name, indices in found.items():
        if len(indices) > 1:
            raise unreadable(path, f"has {len(indices)} columns for {name}", "Keep one.")
    rest = [i for i, name in enumerate(header) if columns.keeps_others and name.strip() and [i] not in found.values()]
    names: dict[str, int] = {}
    for i in rest:
        names[name if (name := header[i].strip()) not in names else f"{name} (column {i + 1})"] = i
    for number, cells in enumerate(lines, start + 1):
        if not cells:
            continue
        if not ragged and any(cell.strip() for cell in cells[len(header) :]):
            raise unreadable(path, f"row {number} has more cells than the header", "Quote cells that hold a separator.")
        values = {name: _GUARDED.sub("", cells[i].strip()) if i < len(cells) else "" for name, (i,) in found.items()}
        if any(values.values()) and cells != header:
            yield Row(
                f"{path.name} row {number}",
                values,
                {name: cells[i].strip() if i < len(cells) else "" for name, i in names.items()},
            )
