"""Dates as people type them. Whether the day or the month comes first is settled by the whole column."""

import re
from collections.abc import Iterable
from datetime import date, datetime, timedelta

from dateutil import parser

from hepaflow.workers.errors import InputError

_SHORT = re.compile(r"(\d\d?)([-/. ])\s*(\d\d?)[-/. ]\s*(\d{4}|\d\d)\b")
_SERIAL = re.compile(r"[2-6]\d{4}([.,]\d+)?")
"""A spreadsheet's count of days, as a date cell shows when it has lost its format."""


def day_first(texts: Iterable[str]) -> bool | None:
    """None if no row settles it, or if rows disagree."""
    matches = [match for text in texts if (match := _SHORT.match(text))]
    orders = {int(match[1]) > 12 for match in matches if max(int(match[1]), int(match[3])) > 12}
    if not orders and all(match[2] == "." for match in matches):
        return True  # Where dates are written with dots, the day comes first.
    return orders.pop() if len(orders) == 1 else None


def read_date(text: str, day_comes_first: bool | None) -> date:
    if _SERIAL.fullmatch(text):
        return date(1899, 12, 30) + timedelta(int(text[:5]))
    short = _SHORT.match(text)
    either = short and int(short[1]) != int(short[3]) and max(int(short[1]), int(short[3])) <= 12
    if (either and day_comes_first is None) or re.fullmatch(r"\d{6}", text):
        raise InputError(
            "date-ambiguous",
            f'The date "{text}" is ambiguous, and the other rows do not settle it.',
            "Write dates as 2024-03-04: it is ambiguous whether the day or the month comes first.",
        )
    try:
        # Read against two defaults, a date that lacks a part gives two answers.
        (found,) = {
            parser.parse(
                text,
                default=datetime(2000 + n, 1 + 2 * n, 1 + n),
                dayfirst=bool(short and day_comes_first),
                ignoretz=True,
            ).date()
            for n in (0, 1)
        }
    except (ValueError, OverflowError):
        raise InputError("value-unknown", f'date "{text}" is not a whole date.', "Write it as 2024-03-04.") from None
    return found
