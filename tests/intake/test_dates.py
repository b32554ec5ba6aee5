from datetime import date

import pytest

from hepaflow.orchestrator.intake.tables.dates import day_first, read_date
from hepaflow.workers.errors import InputError


@pytest.mark.parametrize(
    "column",
    [
        ["2024-04-03"],
        ["20240403"],
        ["2024/4/3 14:30"],
        ["03.04.2024"],
        ["3 Apr 2024"],
        ["April 3, 2024"],
        ["03-Apr-24"],
        ["45385"],
        ["03/04/2024", "25/12/2023"],
        ["4/3/24", "12/25/23"],
    ],
)
def test_spellings_of_one_day(column):
    assert read_date(column[0], day_first(column)) == date(2024, 4, 3)


@pytest.mark.parametrize(
    "column", [["03/04/2024"], ["03/04/2024", "25/12/2023", "12/25/2023"], ["240403"], ["April 2024"], ["31/02/2024"]]
)
def test_what_is_not_one_day_is_refused(column):
    with pytest.raises(InputError):
        read_date(column[0], day_first(column))
