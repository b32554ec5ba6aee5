"""What we write reads back as it was."""

import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from hepaflow.orchestrator.export.writers import Export, write_csv

TEXT = st.text(',"\r\n=a é', max_size=5)
NUMBER = st.none() | st.floats(allow_nan=False)


@given(st.lists(st.tuples(TEXT, NUMBER, TEXT, NUMBER, NUMBER), max_size=4))
def test_csv_keeps_every_digit_and_no_text_starts_a_formula_or_a_row(rows):
    columns = {"id": str, "share": float, "note": str, "x": float, "y": float}
    write_csv(Export(columns, rows), file := io.StringIO(newline=""))
    header, *lines = csv.reader(io.StringIO(file.getvalue(), newline=""))
    assert header == list(columns)
    assert not any(cell.startswith(("=", "\r")) for line in lines for cell in line)

    def read(kind, cell):
        return cell.removeprefix("'") if kind is str else float(cell) if cell else None

    assert [tuple(map(read, columns.values(), line)) for line in lines] == rows
