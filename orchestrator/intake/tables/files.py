"""The lines of a table's file, as text: CSV in any common dialect, a spreadsheet, or Parquet."""

import csv
import gzip
import io
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Any

from hepaflow.workers.errors import InputError
from hepaflow.workers.limits import MAX_TABLE_BYTES, MAX_TABLE_ROWS, check_bytes

Lines = Iterator[list[str]]

_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


def is_spreadsheet(path: Path) -> bool:
    return path.suffix.lower() in _SPREADSHEETS


def readings(path: Path) -> Iterable[Lines]:
    """One for each worksheet, or for each separator that the file might have."""
    if path.is_dir():
        raise unreadable(path, "is a folder", "Give a table: CSV or Excel.")
    if not path.is_file():
        raise unreadable(path, "does not exist", "Check its path.")
    check_bytes(path, "table", MAX_TABLE_BYTES)
    if path.suffix.lower() == ".parquet":
        return [_parquet(path)]
    return _worksheets(path) if is_spreadsheet(path) else _dialects(path)


def unreadable(path: Path, fault: str, remedy: str) -> InputError:
    return InputError("table-unreadable", f"{path.name} {fault}.", remedy)


def _check_size(path: Path, unpacked: int = 0, rows: int = 0) -> None:
    if unpacked > MAX_TABLE_BYTES:
        raise InputError("too-large", f"{path.name} unpacks to over {MAX_TABLE_BYTES:,} bytes.", "Split it.")
    if rows > MAX_TABLE_ROWS:
        raise InputError("too-large", f"{path.name} has over {MAX_TABLE_ROWS:,} rows.", "Split it.")


def _parquet(path: Path) -> Lines:
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    try:
        file, unpacked = ParquetFile(path), 0
        _check_size(path, rows=file.metadata.num_rows)
        yield file.schema_arrow.names
        for batch in file.iter_batches(128):
            unpacked += batch.nbytes
            _check_size(path, unpacked)
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            yield from (["" if cell is None else _text(cell) for cell in row] for row in rows)
    except ArrowException as error:
        raise unreadable(path, f"is not readable Parquet ({error})", "Save it again.") from None


def _dialects(path: Path) -> Iterable[Lines]:
    content = _in_utf8(path)
    for separator in ",;\t|":
        text = io.TextIOWrapper(io.BytesIO(content), "utf-8")
        yield csv.reader(text, delimiter=separator, skipinitialspace=True, strict=True)


def _in_utf8(path: Path) -> bytes:
    from charset_normalizer import from_bytes

    content = _gunzipped(path) if path.suffix.lower() == ".gz" else path.read_bytes()
    _check_size(path, rows=max(content.count(b"\n"), content.count(b"\r")) - 1)
    fits = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1, preemptive_behaviour=False)
    # Valid UTF-8 is UTF-8, even where the same bytes would look tidier in Windows-1252.
    text = min(fits, key=lambda fit: fit.encoding != "utf_8", default=None)
    if text is None:
        raise unreadable(path, "is not text", "Save it as CSV in UTF-8, or as .xlsx.")
    return str(text).replace("\0", "").encode()  # Database exports pad text with NUL, which PostgreSQL cannot store.


def _gunzipped(path: Path) -> bytes:
    try:
        with gzip.open(path) as file:
            _check_size(path, size := file.seek(MAX_TABLE_BYTES + 1))  # Seeking holds none of it.
            file.seek(0)
            return file.read(size)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise unreadable(path, "is not a whole gzip file", "Copy it again, or unpack it.") from None


def _worksheets(path: Path) -> Iterable[Lines]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as parts:
                _check_size(path, sum(part.file_size for part in parts.infolist()))
        book, merges = CalamineWorkbook.from_path(path), path.suffix.lower() != ".ods"
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
            if sheet.start:
                yield _worksheet(sheet.iter_rows(), sheet.start[1], sheet.merged_cell_ranges if merges else ())
    except (CalamineError, zipfile.BadZipFile) as error:
        if "Cell limit" in str(error):
            remedy = "Press Ctrl+End there to find a stray cell, and delete its row and column."
            raise InputError("too-large", f"A worksheet of {path.name} spans over 100 million cells.", remedy) from None
        raise unreadable(path, f"is not a readable spreadsheet ({error})", "Save it again as .xlsx.") from None


def _worksheet(rows: Iterable[list[Any]], first_column: int, merged: Iterable[Any]) -> Lines:
    """A cell that is merged downwards speaks for each of its rows."""
    starting = defaultdict(list)
    for (top, column), (bottom, _) in merged:
        starting[top].append((column - first_column, bottom))
    reaching: list[tuple[int, int, Any]] = []
    for number, cells in enumerate(rows):
        reaching = [each for each in reaching if each[1] >= number]
        for column, _, value in reaching:
            cells[column] = value
        reaching += (
            (column, bottom, cells[column]) for column, bottom in starting.get(number, ()) if 0 <= column < len(cells)
        )
        yield [] if cells.count("") == len(cells) else [_text(cell) for cell in cells]


def _text(cell: object) -> str:
    if isinstance(cell, str):
        return cell.replace("\0", "")
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, datetime):
        cell = cell.date()
    return cell.isoformat() if isinstance(cell, date) else str(cell)
