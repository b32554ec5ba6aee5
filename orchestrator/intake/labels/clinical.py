"""The clinical variables of a label sheet, for the baseline that stands beside the detector."""

import re
from collections.abc import Collection

from sqlalchemy import Connection

from hepaflow.db.rows import update_by_id
from hepaflow.db.tables import studies
from hepaflow.orchestrator.intake.labels.labelling import Statement
from hepaflow.orchestrator.intake.tables.cells import plain
from hepaflow.orchestrator.intake.tables.sheets import Row

_IDENTIFYING = re.compile(
    r"name|date|datum|birth|geb(urt|oren)|naiss|nacim|nascit|fecha|phone|telef|address|zip|post ?code|n[uú]m[bm]?[eé]r"
    r"|accession|\b(u?id|mrn|dob|yob|ddn|geb|born|ssn|nhs|ipp|plz|no|nr|num|row|case|fall|index)\b"
    r"|\b(p|pat|pt|patient|patienten|case|fall|study|subject)(u?id|no|nr|num)\b|姓名|出生|生年月日|日期|号|號"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z][a-zA-Z])|_")
_SERIAL = re.compile(r"\d{4,}")
_NUMBER = re.compile(r"-?\d{1,6}([.,]\d+)?")
_WORDS = dict.fromkeys(("yes", "y", "true", "positive", "m", "male"), 1.0) | dict.fromkeys(
    ("no", "n", "false", "negative", "f", "female"), 0.0
)
_NOT_KNOWN = "", "na", "n/a", "nan", "?", "-", "unknown"


def without_identities(rows: list[Row]) -> list[dict[str, str]]:
    """Of each row's other cells, no more than `store_clinical` needs to come to the same result."""
    names = _clinical_names([row.others for row in rows if row["bdtt"]])
    texts = ({name: plain(text) for name, text in row.others.items() if row["bdtt"] and name in names} for row in rows)
    return [{name: x if x in _NOT_KNOWN or _is_value(x) else "text" for name, x in own.items()} for own in texts]


def _clinical_names(rows: Collection[dict[str, str]]) -> set[str]:
    """Whatever a column is called, long whole numbers in every row may be ids or dates."""
    names = {name for cells in rows for name in cells}
    return {
        name
        for name in names
        if not _speaks_of_identity(name)
        and not all(_SERIAL.fullmatch(x) or x in _NOT_KNOWN for x in (plain(cells.get(name, "")) for cells in rows))
    }


def _speaks_of_identity(name: str) -> bool:
    words = _WORD_BREAK.sub(" ", name).casefold()
    return any(_IDENTIFYING.search(spelling) for spelling in (words, words.replace(".", "")))


def _is_value(text: str) -> bool:
    return text in _WORDS or bool(_NUMBER.fullmatch(text))


def store_clinical(connection: Connection, statements: list[Statement]) -> None:
    """A column counts if it holds only numbers, or yes and no, or sexes, and its name does not speak of an identity."""
    rows = {each.study_id: each.row.others for each in statements if each.row["bdtt"]}
    usable = {}
    for name in sorted(_clinical_names(rows.values())):
        texts = {key: text for key, others in rows.items() if (text := plain(others.get(name, ""))) not in _NOT_KNOWN}
        if all(map(_is_value, texts.values())):
            usable[name] = {key: _WORDS[t] if t in _WORDS else float(t.replace(",", ".")) for key, t in texts.items()}
    found = {key: {"clinical": {name: own[key] for name, own in usable.items() if key in own}} for key in rows}
    update_by_id(connection, studies, found)
