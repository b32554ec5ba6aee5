"""Writing a table as CSV, Excel or Parquet, row by row. Text stays text."""

import csv
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

from pydantic_core import to_json

from hepaflow.db.rows import batches
from hepaflow.workers.errors import InputError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_EXCEL_ROWS, _EXCEL_COLUMNS = 1_048_576, 16_384


@dataclass(frozen=True)
class Export:
    columns: dict[str, type]
    rows: Iterable[Sequence[Any]]


def write_csv(export: Export, file: TextIO) -> None:
    """Yes and no are 1 and 0. Text that a spreadsheet would run gets a leading apostrophe, which our reader removes."""
    # The module quotes only those line breaks that its own ending has, so it gets both, and the ending is cut off.
    joined = csv.writer(SimpleNamespace(write=lambda line: line[:-2]), lineterminator="\r\n").writerow
    kinds = list(export.columns.values())
    special = [index for index, kind in enumerate(kinds) if kind in (str, bool)]
    numbers_from = max(special, default=0) + 1
    print(joined(export.columns), file=file)
    for row in export.rows:
        cells = list(row[:numbers_from])
        for index in special:
            if isinstance(cell := cells[index], bool):
                cells[index] = int(cell)
            elif cell and cell.startswith(_FORMULA_STARTS):
                cells[index] = f"'{cell}"
        # The shortest digits that read back exactly, as from repr, which would take most of a feature table's time.
        numbers = to_json(row[numbers_from:]).decode()[1:-1].replace("null", "")
        file.write(f"{joined(cells)},{numbers}\n" if numbers_from < len(kinds) else f"{joined(cells)}\n")


def write_file(export: Export, path: Path) -> None:
    """An earlier file stays until the new one is whole."""
    write = FORMATS[path.suffix.lower()]
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        write(export, Path(folder, path.name))
        Path(folder, path.name).replace(path)


def _csv(export: Export, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_csv(export, file)


def _excel(export: Export, path: Path) -> None:
    import xlsxwriter

    options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False, "tmpdir": path.parent}
    with xlsxwriter.Workbook(path, options | {"use_zip64": True}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell) if cell[2] else 0)
        sheet.add_write_handler(bool, lambda sheet, row, column, value, *_: sheet.write_number(row, column, int(value)))
        sheet.write_row(0, 0, export.columns)
        sheet.freeze_panes(1, 0)
        for number, row in enumerate(export.rows, 1):
            if number >= _EXCEL_ROWS or len(row) > _EXCEL_COLUMNS:
                raise InputError("too-large", "The table is too large for Excel.", "Export it as .csv or .parquet.")
            sheet.write_row(number, 0, row)


def _parquet(export: Export, path: Path) -> None:
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter

    types = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    schema = pa.schema([(name, types[kind]) for name, kind in export.columns.items()])
    with ParquetWriter(path, schema, use_dictionary=False) as writer:
        for batch in batches(export.rows, max(500_000 // len(export.columns), 1)):
            writer.write_batch(pa.record_batch(list(zip(*batch, strict=True)), schema))


FORMATS = {".csv": _csv, ".xlsx": _excel, ".parquet": _parquet}
