"""The one reader of users' tables: CSV in any common dialect, a spreadsheet, or Parquet."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import partial
from itertools import islice
from pathlib import Path

from workers.errors import InputError
from workers.limits import MAX_TABLE_BYTES, MAX_TABLE_ROWS, check_bytes

_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
_HEADER_WITHIN = 50
_GUARDED = re.compile(r"^'(?=[=+\-@])")

Lines = Iterator[list[str]]


@dataclass(frozen=True)
class Columns:
    """A kind of table: each column with its other spellings, best first, and groups that it needs one column of."""

    spellings: Mapping[str, tuple[str, ...]]
    needed: tuple[tuple[str, ...], ...]
    keeps_others: bool = False

    def find(self, cells: list[str]) -> dict[str, list[int]]:
        plain = [bare(cell) for cell in cells]
        found = {}
        for name, others in self.spellings.items():
            for spelling in map(bare, (name, *others)):
                if spelling in plain:
                    found[name] = [index for index, cell in enumerate(plain) if cell == spelling]
                    break
        return found

    def fit(self, cells: list[str]) -> bool:
        found = self.find(cells)
        return all(found.keys() & group for group in self.needed)


@dataclass(frozen=True, slots=True)
class Row:
    """`place` is where the user finds it. A column that the table lacks reads as empty."""

    place: str
    cells: dict[str, str]
    others: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")


def bare(text: str) -> str:
    """Without case, spaces or punctuation: `Patient ID` and `patient_id` are the same."""
    return re.sub(r"[\W_]", "", text.casefold())


def read_sheet(path: Path, columns: Columns) -> list[Row]:
    return list(sheet_rows(path, columns))


def sheet_rows(path: Path, columns: Columns) -> Iterator[Row]:
    """The rows below the header, without the empty ones."""
    if not path.is_file():
        raise _unreadable(path, "does not exist", "Check its path.")
    check_bytes(path, "table", MAX_TABLE_BYTES)
    spreadsheet = path.suffix.lower() in _SPREADSHEETS
    found = ((header, lines) for lines in _readings(path) if (header := _header(lines, columns)))
    tables = list(found if spreadsheet else islice(found, 1))
    if not tables:
        needed = " and ".join(" or ".join(group) for group in columns.needed)
        raise _unreadable(path, f"has no header row with the columns {needed}", "Add or rename them.")
    if spreadsheet and len(tables) > 1:
        raise _unreadable(path, f"has {len(tables)} worksheets with these columns", "Keep the one that is meant.")
    (number, cells), lines = tables[0]
    try:
        yield from _rows(path, lines, number, cells, columns, spreadsheet)
    except csv.Error as error:
        raise _unreadable(
            path, f"is not valid CSV ({error})", "Look for a quotation mark that is not closed."
        ) from None


def has_columns(path: Path, columns: Columns) -> bool:
    check_bytes(path, "table", MAX_TABLE_BYTES)
    return any(_header(lines, columns) for lines in _readings(path))


def _readings(path: Path) -> Iterable[Lines]:
    if path.suffix.lower() == ".parquet":
        return [_parquet(path)]
    return _worksheets(path) if path.suffix.lower() in _SPREADSHEETS else _dialects(path)


def _parquet(path: Path) -> Lines:
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        yield (file := ParquetFile(path)).schema_arrow.names
        for batch in file.iter_batches(256):
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            yield from (["" if cell is None else _text(cell) for cell in row] for row in rows)
    except ArrowException as error:
        raise _unreadable(path, f"is not readable Parquet ({error})", "Save it again.") from None


def _header(lines: Lines, columns: Columns) -> tuple[int, list[str]] | None:
    try:
        return next((pair for pair in enumerate(islice(lines, _HEADER_WITHIN), 1) if columns.fit(pair[1])), None)
    except csv.Error:
        return None


def _rows(path: Path, lines: Lines, start: int, header: list[str], columns: Columns, ragged: bool) -> Iterator[Row]:
    found = columns.find(header)
    for name, indices in found.items():
        if len(indices) > 1:
            raise _unreadable(path, f"has {len(indices)} columns for {name}", "Keep one.")
    rest = [i for i, name in enumerate(header) if columns.keeps_others and name.strip() and [i] not in found.values()]
    names: dict[str, int] = {}
    for i in rest:
        names[name if (name := header[i].strip()) not in names else f"{name} (column {i + 1})"] = i
    for number, cells in enumerate(lines, start + 1):
        if number > MAX_TABLE_ROWS:
            raise InputError("too-large", f"{path.name} has over {MAX_TABLE_ROWS:,} rows.", "Split it.")
        if not ragged and any(cell.strip() for cell in cells[len(header) :]):
            raise _unreadable(
                path, f"row {number} has more cells than the header", "Quote cells that hold a separator."
            )
        values = {name: _GUARDED.sub("", cells[i].strip()) if i < len(cells) else "" for name, (i,) in found.items()}
        if any(values.values()) and cells != header:
            yield Row(
                f"{path.name} row {number}",
                values,
                {name: cells[i].strip() if i < len(cells) else "" for name, i in names.items()},
            )


def _dialects(path: Path) -> Iterable[Lines]:
    from charset_normalizer import from_bytes

    fits = from_bytes(
        _content(path), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1, preemptive_behaviour=False
    )
    # Valid UTF-8 is UTF-8, even where the same bytes would look tidier in Windows-1252.
    text = min(fits, key=lambda fit: fit.encoding != "utf_8", default=None)
    if text is None:
        raise _unreadable(path, "is not text", "Save it as CSV in UTF-8, or as .xlsx.")
    for separator in ",;\t|":
        yield csv.reader(io.StringIO(str(text), newline=None), delimiter=separator, skipinitialspace=True, strict=True)


def _content(path: Path) -> bytes:
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            content = b"".join(islice(iter(partial(file.read, 1 << 20), b""), (MAX_TABLE_BYTES >> 20) + 1))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise _unreadable(path, "is not a whole gzip file", "Copy it again, or unpack it.") from None
    if len(content) > MAX_TABLE_BYTES:
        raise InputError("too-large", f"{path.name} unpacks to over {MAX_TABLE_BYTES:,} bytes.", "Split it.")
    return content


def _worksheets(path: Path) -> Iterable[Lines]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book, merged = CalamineWorkbook.from_path(path), path.suffix.lower() != ".ods"
        sheets = []
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=merged)
            sheets.append(rows := sheet.to_python(skip_empty_area=False))
            # A cell that is merged downwards speaks for each of its rows.
            for (top, column), (bottom, _) in sheet.merged_cell_ranges if merged else ():
                for row in rows[top + 1 : bottom + 1]:
                    row[column : column + 1] = rows[top][column : column + 1]
    except CalamineError as error:
        raise _unreadable(path, f"is not a readable spreadsheet ({error})", "Save it again as .xlsx.") from None
    return [([_text(cell) for cell in cells] for cells in sheet) for sheet in sheets]


def _text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime):
        cell = cell.date()
    return cell.isoformat() if isinstance(cell, date) else str(cell)


def _unreadable(path: Path, fault: str, remedy: str) -> InputError:
    return InputError("table-unreadable", f"{path.name} {fault}.", remedy)
