"""Contrast phases, and the evidence that names one."""

import re
import unicodedata
from enum import StrEnum
from functools import lru_cache


class Phase(StrEnum):
    UNENHANCED = "unenhanced"
    ARTERIAL = "arterial"
    VENOUS = "venous"
    DELAYED = "delayed"
    SINGLE = "single"
    UNKNOWN = "unknown"
    IGNORED = "ignored"


MODELLED = (Phase.UNENHANCED, Phase.ARTERIAL, Phase.VENOUS, Phase.DELAYED, Phase.SINGLE)
"""The phases that models are trained on, in the order of their features."""

CLEAREST_FIRST = (Phase.VENOUS, Phase.ARTERIAL, Phase.DELAYED, Phase.UNENHANCED, Phase.UNKNOWN, Phase.IGNORED)
"""By how well the liver and its vessels show."""

# Seconds after the injection began. The gaps between the windows name nothing.
_WINDOWS = {
    Phase.UNENHANCED: (-1800, 0),
    Phase.ARTERIAL: (15, 45),
    Phase.VENOUS: (55, 95),
    Phase.DELAYED: (150, 1200),
}


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{words})(?![a-z])")


_WORDS = {
    Phase.UNENHANCED: _any_of(
        r"unenhanced|non\W*(?:con|contrast|enhanced)|no contrast|pre\W*contrast|nativ[eo]?|plain|dry|nc|nect|"
        r"pre(?!\W*(?:op|tace|rfa|abl|emb|surg|treat|tx|monitor|scan))|przed kontrastem|"
        r"(?:w/o|wo|without)(?!\W*(?:oral|po|rectal))|(?<!\S)[ci] ?-(?!\S)"
    ),
    Phase.ARTERIAL: _any_of(r"art|arteri[ae]l(?:l?e|l)?|arteriosa|tetnicza"),
    Phase.VENOUS: _any_of(r"venous|ven|veno[se]+|portal(?:e|veno[se]+)?|porto\W*venous|pvp?|p/v|zylna"),
    Phase.DELAYED: _any_of(r"delay(?:ed|s)?|equilibri(?:um|o)|tardi(?:f|ve|va)|opoznion[ae]|pozna"),
}
# Several phases at once, one that is not ours, or a computed picture.
_UNCLEAR = _any_of(
    r"(?:[2-4]|bi|tri|dual|triple|multi)\W*phas\w*|w\W*wo|w\W+w/o|with\W+without|(?:and|\w*[&+/])\W*delay\w*|"
    r"neph\w*|cortic\w*|par[ae]nchym\w*|virtual|vnc|vue|subtract\w*"
)
_ENHANCED = _any_of(r"post|with|w(?!/o)|ce|(?<!non.)enhanced|\+ ?c|[ci] ?\+")
_TIME = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)\W?(s|secs?|seconds?|mins?|minutes?)(?![a-z])")


def seconds_between(earlier: float, later: float) -> float:
    """Between two times of day, also across midnight."""
    return (later - earlier + 43200) % 86400 - 43200


def phase_at(delay: float) -> Phase | None:
    return next((phase for phase, (first, last) in _WINDOWS.items() if first <= delay <= last), None)


@lru_cache(maxsize=4096)
def phases_in(description: str) -> frozenset[Phase]:
    """Every phase that the text speaks of. It names one only if it speaks of one, and `unknown` marks doubt."""
    text = _plain(description)
    found = {phase for phase, words in _WORDS.items() if words.search(text)}
    for number, unit in _TIME.findall(text):
        seconds = float(number) * (60 if unit.startswith("m") else 1)
        # A short time may count from the bolus trigger, so it names nothing, though it rules out a late phase.
        if (timed := phase_at(seconds)) in (Phase.VENOUS, Phase.DELAYED):
            found.add(timed)
        elif Phase.DELAYED in found and seconds < _WINDOWS[Phase.DELAYED][0]:
            found.add(Phase.UNKNOWN)
    if _UNCLEAR.search(text) or (Phase.UNENHANCED in found and _ENHANCED.search(text)):
        found.add(Phase.UNKNOWN)
    return frozenset(found)


def phase_in(description: str) -> Phase | None:
    found = phases_in(description)
    return next(iter(found)) if len(found) == 1 and Phase.UNKNOWN not in found else None


def hints_at_contrast(description: str) -> bool:
    return bool(phases_in(description) - {Phase.UNENHANCED} or _ENHANCED.search(_plain(description)))


def _plain(description: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=Phase)|_", " ", description)
    return unicodedata.normalize("NFKD", spaced).encode("ascii", "ignore").decode().lower()
