"""The clinical variables of a label sheet, for the baseline that stands beside the detector."""

import re

from sqlalchemy import Connection

from hepaflow.db.rows import update_by_id
from hepaflow.db.tables import studies
from hepaflow.orchestrator.intake.labels.labelling import Statement
from hepaflow.orchestrator.intake.tables.cells import plain
from hepaflow.orchestrator.intake.tables.sheets import Row

_IDENTIFYING = re.compile(
    r"name|date|birth|phone|address|zip|post ?code|number|accession|\b(u?id|mrn|dob|ssn|nhs|no|nr|num|row|case|index)\b"
)
_NUMBER = re.compile(r"-?\d{1,6}([.,]\d+)?")
_WORDS = dict.fromkeys(("yes", "y", "true", "positive", "m", "male"), 1.0) | dict.fromkeys(
    ("no", "n", "false", "negative", "f", "female"), 0.0
)
_NOT_KNOWN = "", "na", "n/a", "nan", "?", "-", "unknown"


def without_identities(row: Row) -> dict[str, str]:
    """Of its other cells, no more than `store_clinical` needs to come to the same result."""
    texts = {name: plain(text) for name, text in row.others.items() if row["bdtt"] and _may_be_clinical(name)}
    return {name: text if text in _NOT_KNOWN or _is_value(text) else "text" for name, text in texts.items()}


def _may_be_clinical(name: str) -> bool:
    return not _IDENTIFYING.search(plain(name))


def _is_value(text: str) -> bool:
    return text in _WORDS or bool(_NUMBER.fullmatch(text))


def store_clinical(connection: Connection, statements: list[Statement]) -> None:
    """A column counts if it holds only numbers, or yes and no, or sexes, and its name does not speak of an identity."""
    rows = {each.study_id: each.row.others for each in statements if each.row["bdtt"]}
    names = filter(_may_be_clinical, {name for others in rows.values() for name in others})
    usable = {}
    for name in sorted(names):
        texts = {key: text for key, others in rows.items() if (text := plain(others.get(name, ""))) not in _NOT_KNOWN}
        if all(map(_is_value, texts.values())):
            usable[name] = {key: _WORDS[t] if t in _WORDS else float(t.replace(",", ".")) for key, t in texts.items()}
    found = {key: {"clinical": {name: own[key] for name, own in usable.items() if key in own}} for key in rows}
    update_by_id(connection, studies, found)
