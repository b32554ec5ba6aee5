"""All the studies that match, from a PACS that may cut any list short without a word."""

import re
from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from itertools import islice
from typing import TYPE_CHECKING

from hepaflow.workers.pacs.peer import PAGE, CutShort, Peer

if TYPE_CHECKING:
    from pydicom import Dataset


def every_study(peer: Peer, filters: Mapping[str, str]) -> Iterator["Dataset"]:
    """C-FIND has no pages, and a PACS may cap even a paged list at any length. Some studies come twice.

    Only a list that is shorter than another is sure to be whole. Any other is asked for again in three parts, around
    the day of its middle study, or within one day around the minute. A part that shows a study which the list lacked
    proves a cap, and then a list of that length which cannot be divided is an error.
    """
    waiting, longest, caps, undivided = [(dict(filters), set[str]())], 0, set[int](), set[int]()
    while waiting:
        asked, seemingly_all = waiting.pop()
        page, goes_on = _first_page(peer, asked)
        yield from page
        uids = {each.StudyInstanceUID for each in page}
        if seemingly_all and uids - seemingly_all:
            caps.add(len(seemingly_all))
        if len(page) < max(longest, 2) and not goes_on:
            continue
        longest = max(longest, len(page))
        key, parts = "StudyDate", _around_a_day(asked.get("StudyDate", "-"), page)
        if not parts:
            key, parts = "StudyTime", _around_a_minute(asked.get("StudyTime", "0000-2359"), page)
        waiting += ((asked | {key: part}, set() if goes_on else uids) for part in parts)
        if not parts or not (key in asked or all(each.get(key) for each in page)):  # Some study may be in no part.
            if goes_on:
                yield from peer.studies(asked)
            else:
                undivided.add(len(page))
    if caps & undivided:
        raise CutShort()


def _first_page(peer: Peer, filters: Mapping[str, str]) -> tuple[list["Dataset"], bool]:
    """And whether more are known or likely to follow."""
    page: list[Dataset] = []
    try:
        page.extend(islice(peer.studies(filters), PAGE))
    except CutShort:
        return page, True
    return page, len(page) == PAGE


def _around_a_day(span: str, page: list["Dataset"]) -> list[str]:
    first, _, last = span.partition("-")
    dates = sorted(day for day in map(_day_of, page) if day and first <= f"{day:%Y%m%d}" <= (last or "9"))
    if not dates or (first and first == last):
        return []
    before, day, after = (f"{dates[len(dates) // 2] + timedelta(n):%Y%m%d}" for n in (-1, 0, 1))
    return [f"{low}-{high}" for low, high in ((first, before), (day, day), (after, last)) if low <= (high or "9")]


def _day_of(study: "Dataset") -> date | None:
    """None also for an anonymiser's stand-in, such as the year 1."""
    try:
        day = date.fromisoformat(str(study.get("StudyDate") or ""))
    except ValueError:
        return None
    return day if 1900 <= day.year < 9999 else None


def _around_a_minute(span: str, page: list["Dataset"]) -> list[str]:
    """A range includes its end, which is therefore a minute's last microsecond."""
    first, last = (_minute_of(end) or 0 for end in span.split("-"))
    own = (_minute_of(str(each.get("StudyTime"))) for each in page)
    minutes = sorted(minute for minute in own if minute is not None and first <= minute <= last)
    if not minutes or first == last:
        return []
    minute = minutes[len(minutes) // 2]
    parts = (first, minute - 1), (minute, minute), (minute + 1, last)
    return [f"{a // 60:02}{a % 60:02}-{b // 60:02}{b % 60:02}59.999999" for a, b in parts if a <= b]


def _minute_of(time: str) -> int | None:
    found = re.match(r"(\d\d):?(\d\d)?", time)
    return int(found[1]) * 60 + int(found[2] or 0) if found else None
