"""When nights start."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import select

from hepaflow.db.enums import SourceKind
from hepaflow.db.tables import runs
from hepaflow.orchestrator.intake.sources import Source, remember_source
from hepaflow.orchestrator.runs.nights import start_if_due

AT = time(2, 30)


@pytest.fixture
def tick(site):
    with site.engine.begin() as connection:
        remember_source(connection, site, Source(0, SourceKind.ARCHIVE, Path("/archive")), None)

    def tick(now, finish=True):
        with ThreadPoolExecutor(2) as schedulers:
            started = [each for each in schedulers.map(lambda _: start_if_due(site.engine, now, AT), range(2)) if each]
        with site.engine.begin() as connection:
            connection.execute(runs.update().where(runs.c.id.in_(started * finish)).values(state="done"))
            return list(connection.scalars(select(runs.c.night).where(runs.c.id.in_(started))))

    return tick


@pytest.mark.parametrize(("first", "starts"), [("2027-03-26", "03:00"), ("2027-10-29", "02:30")])
def test_two_schedulers_start_each_night_once_across_a_clock_change(tick, first, starts):
    """In Berlin, 02:30 does not come on 28 March, and comes twice on 31 October."""
    noon = datetime.fromisoformat(f"{first}T12:00").replace(tzinfo=UTC)
    clock = [(noon + timedelta(minutes=30 * n)).astimezone(ZoneInfo("Europe/Berlin")) for n in range(3 * 48)]
    started = [(night, f"{now:%H:%M}") for now in clock for night in tick(now)]
    assert started == [(str(noon.date() + timedelta(n)), at) for n, at in enumerate(["02:30", starts, "02:30"], 1)]


def test_missed_nights_are_caught_up_once_and_do_not_pile_up(tick):
    assert tick(datetime(2027, 1, 1, 12)) == []
    assert [tick(datetime(2027, 1, 9, hour)) for hour in (11, 12)] == [["2027-01-09"], []]
    assert tick(datetime(2027, 1, 5, 12)) == []  # A clock that was set back.
    assert [len(tick(datetime(2027, 1, day, 3), finish=False)) for day in (10, 11, 12)] == [1, 1, 0]
