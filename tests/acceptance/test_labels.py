"""Label sheets, joined to an archive."""

import shutil
from datetime import date

import pytest
import xlsxwriter

from tests.archives import write_mask, write_study
from tests.users import Hepaflow

STUDIES = [
    ("007", "20200110"),
    ("007", "20240301"),
    ("007", "20260110"),
    ("P1", "20240115"),
    ("P10", "20240115"),
    ("TWO", "20240115"),
]


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    for number, (patient, day) in enumerate(STUDIES):
        tags = {"StudyDate": day, "AccessionNumber": f"A{number}"}
        ((_, lesion),) = write_study(folder / "archive" / str(number), patient, number, ["venous"], **tags)
        write_mask(folder / f"masks/A{number}/first.nrrd", lesion)
    write_mask(folder / "masks/A5/second.nrrd", lesion[:, ::-1, ::-1])
    Hepaflow(folder / "workspace")("run", folder / "archive", "--masks", folder / "masks")
    return folder


@pytest.fixture
def give(hepaflow, indexed, tmp_path):
    """Gives a sheet, and returns each lesion's diagnosis in the order of STUDIES, with the problems of rows."""
    shutil.copytree(indexed / "workspace", hepaflow.workspace)

    def give(text, name="labels.csv", given=True):
        if text:
            (tmp_path / name).write_text(text)
        give.summary = hepaflow("run", indexed / "archive", *["--labels", tmp_path / name] * given).stderr
        order = {row["study_id"]: row["accession"] for row in hepaflow.export("stacks")}
        lesions = sorted(hepaflow.export("lesions"), key=lambda row: order[row["study_id"]])
        problems = {row["subject"]: row["code"] for row in hepaflow.export("problems") if " row " in row["subject"]}
        return "".join(row["diagnosis"] or "-" for row in lesions), problems

    return give


def test_ids_dates_and_words(give, hepaflow):
    sheet = "Patient ID;Diagnosis;Pathology date\n007;hcc ;03/04/2024\nP1;Haemangioma;25/01/2024\nTWO;yes;\nP2;no;\n"
    assert give(sheet) == ("-1-0---", {"labels.csv row 5": "label-unmatched"})
    assert '"haemangioma" as negative' in give.summary
    assert hepaflow.problems() == {"label-unmatched": 1, "no-label": 3, "label-needs-lesion": 1, "too-few-patients": 1}


def test_what_is_unclear_is_never_guessed(give):
    rows = "007,1,", "7,1,", "P1,HCC?,", "P10,1,", "P10,0,", "007,1,03/04/2024", "007,1,2022-01-01", "007,1,March 2024"
    codes = "label-ambiguous zeros-lost value-unknown rows-disagree rows-disagree date-ambiguous label-out-of-window"
    expected = {f"labels.csv row {n}": code for n, code in enumerate([*codes.split(), "value-unknown"], 2)}
    assert give("\n".join(["patient_id,diagnosis,date", *rows])) == ("-------", expected)
    assert "zeros" in give.summary


def test_corrections_replace_and_omissions_keep(give):
    assert give("patient_id,diagnosis,date\n007,1,2024-03-20\nP1,1,\nP10,HCC?,\n")[0] == "-1-1---"
    assert give("patient_id,diagnosis,date\n007,1,20 Jan 2026\nP10,HCC?,\n")[0] == "--11---"
    assert give("patient_id,diagnosis\nP1,0\nP10,ICC\n", "corrected.csv") == ("--100--", {})
    assert give("accession,lesion_id,diagnosis\nA5,second,1\nA5,first,0\nA3,,1\n", "more.csv") == ("--11001", {})


def test_a_label_whose_mistyped_id_was_corrected_is_pointed_out(give, hepaflow):
    give("patient_id,diagnosis\nP1,1\n")
    assert give("patient_id,diagnosis\nP10,1\n")[0] == "---11--"
    assert [row["patient_id"] for row in hepaflow.export("problems") if row["code"] == "label-row-gone"] == ["P1"]
    assert give("patient_id,diagnosis\nP10,1\nP1,unknown\n")[0] == "----1--"
    assert "label-row-gone" not in hepaflow.problems()


def test_a_correction_outlasts_its_sheet_and_an_emptied_cell_takes_a_label_back(give, hepaflow, tmp_path):
    give("patient_id,diagnosis\nP1,1\nP10,1\n")
    give("accession,diagnosis,bdtt,Name,notes\nA3,0,no,SECRET,SECRET\nA9,0,,,\n", "corrected.csv")
    (tmp_path / "corrected.csv").unlink()
    assert give("patient_id,diagnosis\nP1,1\nP10,\n", given=False) == ("---0---", {})
    hepaflow("nightly", "--allow-missing")
    assert give("patient_id,diagnosis\nP1,1\nP10,1\n", given=False) == ("---01--", {})
    assert "is gone" not in give.summary
    assert give("patient_id,diagnosis\nP10,unknown\nP1,\n", "last.csv") == ("---0---", {})
    assert hepaflow.ask("SELECT count(*) FROM settings WHERE value LIKE '%secret%'") == 0


def test_excel_with_typed_dates(give, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "labels.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["Cohort"], [], ["MRN", "diagnosis", "date"], ["007", 1, date(2024, 4, 3)]]):
            sheet.write_row(number, 0, row)
    assert give(None, "labels.xlsx") == ("-1-----", {})
