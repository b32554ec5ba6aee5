"""What the words in a table's cells mean. A word that is not listed here is never guessed at."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from hepaflow.db.enums import Split
from hepaflow.orchestrator.intake.tables.sheets import Row
from hepaflow.orchestrator.targets import HCC, NO, YES, Target
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import Phase

Meaning = TypeVar("Meaning")


def _words(meaning: Meaning, words: str) -> dict[str, Meaning]:
    return dict.fromkeys(words.split(", "), meaning)


_YES_OR_NO = dict.fromkeys(YES, True) | dict.fromkeys(NO, False)
_SPLITS = (
    _words(Split.TRAIN, "train, training")
    | _words(Split.VALIDATION, "validation, val, valid")
    | _words(Split.TEST, "test, testing")
)
_PHASES = (
    _words(Phase.UNENHANCED, "unenhanced, non contrast, noncontrast, pre contrast, precontrast, pre, native, plain")
    | _words(Phase.ARTERIAL, "arterial, art, late arterial")
    | _words(Phase.VENOUS, "venous, portal, portal venous, portovenous, pv, pvp")
    | _words(Phase.DELAYED, "delayed, delay, equilibrium")
    | _words(Phase.IGNORED, "ignored, ignore")
    | _words(Phase.UNKNOWN, "unknown")
    | _words(Phase.SINGLE, "single")
)

MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def plain(text: str) -> str:
    """Lower case, with single spaces for hyphens and underscores between words, no full stop, and `1.0` as `1`."""
    text = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
    return re.sub(r"^(\d+)([.,]0+)?(e\+0+)?$", r"\1", re.sub(r"\s+|(?<=\w)[-_](?=\w)", " ", text).strip())


def digits(text: str) -> str:
    """A number without spaces, and with plain digits and a plain minus sign."""
    return "".join(unicodedata.normalize("NFKC", text).replace("−", "-").split())


def answers_of(target: Target) -> Callable[[Row], bool | None]:
    """A reader of its column, which gives None for an empty cell, for "unknown" and for an excluded word."""
    meanings = dict.fromkeys(target.positive, True) | dict.fromkeys(target.negative, False) | target.words
    words: dict[str, bool | None] = {"unknown": None} | {plain(word): value for word, value in meanings.items()}
    words |= dict.fromkeys(map(plain, target.exclude))
    table = "labels" if target.name == HCC.name else f"targets.{target.name}"
    return partial(
        _meaning, column=target.topic, words=words, remedy=f"Correct it, or map it under [{table}] in hepaflow.toml."
    )


def yes_or_no(row: Row, column: str) -> bool | None:
    return _meaning(row, column, _YES_OR_NO, "Write yes or no.")


def split(row: Row) -> Split | None:
    return _meaning(row, "split", _SPLITS, "Write train, validation or test.")


def phase(row: Row) -> Phase | None:
    return _meaning(row, "phase", _PHASES, "Write unenhanced, arterial, venous, delayed or ignored.")


def whole_number(row: Row, column: str) -> int | None:
    if row[column] and not plain(row[column]).isdecimal():
        raise InputError("value-unknown", f'{column} "{row[column]}" is not a whole number.', "Correct it.")
    return int(plain(row[column])) if row[column] else None


def segment(row: Row) -> int | str | None:
    return whole_number(row, "segment") if plain(row["segment"]).isdecimal() else row["segment"] or None


def relative_path(text: str) -> str:
    return text.strip('"').replace("\\", "/").removeprefix("./")


def _meaning(row: Row, column: str, words: Mapping[str, Meaning], remedy: str) -> Meaning | None:
    if not row[column]:
        return None
    word = plain(row[column]).removesuffix(" phase")
    if word not in words:
        raise InputError("value-unknown", f'{column} "{row[column]}" is not a known value.', remedy)
    return words[word]
