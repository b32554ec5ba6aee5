"""Listing the studies of a PACS, whatever its cap."""

from types import SimpleNamespace

from hypothesis import assume, given
from hypothesis import strategies as st
from pydicom import Dataset

from hepaflow.workers.pacs.listing import every_study
from hepaflow.workers.pacs.peer import CutShort

DAYS = st.sampled_from(["20231231", "20240101", "20240102", "20240301"])
TIMES = st.sampled_from(["0000", "000001", "095959.9", "1000", "100000", "100100", "1730", "235959.5"])


@given(st.lists(st.tuples(DAYS, TIMES), min_size=2, max_size=30), st.integers(2, 12), st.booleans())
def test_every_study_is_found_unless_one_minute_fills_a_list(moments, cap, ignores_times):
    minutes = [day + ("" if ignores_times else at[:4]) for day, at in moments]
    assume(len(set(minutes)) > 1)
    held = [Dataset() for _ in moments]
    for number, (study, moment) in enumerate(zip(held, moments, strict=True)):
        study.StudyInstanceUID, study.StudyDate, study.StudyTime = f"1.{number}", *moment

    def studies(filters):
        spans = {key: span.split("-") for key, span in filters.items() if key == "StudyDate" or not ignores_times}
        return [each for each in held if all(a <= each.get(key) <= (b or "9") for key, (a, b) in spans.items())][:cap]

    try:
        found = {each.StudyInstanceUID for each in every_study(SimpleNamespace(studies=studies), {})}
    except CutShort:
        assert max(map(minutes.count, minutes)) >= cap
    else:
        assert len(found) == len(held)
