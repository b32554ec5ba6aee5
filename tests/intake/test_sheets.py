import gzip

import pytest
import xlsxwriter

from hepaflow.orchestrator.intake.manifest import COLUMNS
from hepaflow.orchestrator.intake.tables.cells import whole_number
from hepaflow.orchestrator.intake.tables.sheets import Row, read_sheet, sheet_rows
from hepaflow.workers.errors import InputError

CLEAN = "patient_id,image,mask\n007,é.nii,a b.nii\nP10,c.nii,d.nii\n"
EXPECTED = [
    {"patient_id": "007", "image": "é.nii", "mask": "a b.nii"},
    {"patient_id": "P10", "image": "c.nii", "mask": "d.nii"},
]


def read(path):
    return [row.cells for row in read_sheet(path, COLUMNS)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("patient_id,image", "Patient ID,IMAGE"),
        "Liver cohort, March\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text, encoding):
    (tmp_path / "m.csv").write_bytes(text.encode(encoding))
    assert read(tmp_path / "m.csv") == EXPECTED


@pytest.mark.parametrize("text", ["2", "2.0", "2,00", "2E+00", "2.00E+00"])
def test_a_whole_number_as_a_spreadsheet_shows_it(text):
    assert whole_number(Row("", {"pass": text}), "pass") == 2


def test_excel(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "m.xlsx") as book:
        book.add_worksheet().write("XFD1048576", "A stray note")
        sheet = book.add_worksheet()
        for number, line in enumerate(["A title", *CLEAN.splitlines()]):
            sheet.write_row(2 * number, 1, line.split(","))
    assert read(tmp_path / "m.xlsx") == EXPECTED


def test_a_merged_cell_fills_its_rows(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "m.xlsx") as book:
        sheet = book.add_worksheet()
        for number, line in enumerate(CLEAN.splitlines()):
            sheet.write_row(number + 2, 1, line.split(","))
        sheet.merge_range("B4:B5", "P1")
        sheet.write_row("C6", ["e.nii", "f.nii"])
    found = [(row.place[-1], row["patient_id"]) for row in read_sheet(tmp_path / "m.xlsx", COLUMNS)]
    assert found == [("4", "P1"), ("5", "P1"), ("6", "")]


def test_a_table_past_a_limit_is_refused_before_it_is_read(tmp_path):
    (tmp_path / "long.csv").write_bytes(b"image,mask\n" + b"a,b\n" * 5_000_001)
    (tmp_path / "packed.csv.gz").write_bytes(gzip.compress(bytes(1 << 20)) * 1025)
    with xlsxwriter.Workbook(tmp_path / "stray.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["image", "mask"])
        sheet.write("XFD1048576", "x")
    for name, cause in ("long.csv", "5,000,000 rows"), ("packed.csv.gz", "unpacks to"), ("stray.xlsx", "stray cell"):
        with pytest.raises(InputError, match=cause):
            next(sheet_rows(tmp_path / name, COLUMNS))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.csv", "", "no header row"),
        ("m.csv", "image,mask,Mask\na,b,c\n", "2 columns for mask"),
        ("m.csv", "image,mask\na,b,c\n", "row 2 has more cells"),
        ("m.csv", 'image,mask\n"a,b\nc,d\n', "quotation mark"),
        ("m.xlsx", CLEAN, "not a readable spreadsheet"),
    ],
)
def test_an_unclear_file_is_refused_with_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / name)
