"""A study's results, and how the DICOM objects that carry them are named."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from pydicom import Dataset
from pydicom.uid import UID, generate_uid

from hepaflow.workers.imaging.headers import OWN_MODEL, OWN_SERIES
from hepaflow.workers.imaging.masks import Mask


@dataclass(frozen=True)
class Score:
    """`notes` are the model's phases, whether it is unvalidated, and the prediction's flags."""

    task: str
    model: str
    version: int
    value: float
    call: bool | None
    notes: list[str]


@dataclass(frozen=True)
class Images:
    """A stack: each slice's header, and its frame within that."""

    headers: list[Dataset]
    frames: list[int]

    @property
    def is_multiframe(self) -> bool:
        return "PerFrameFunctionalGroupsSequence" in self.headers[0]


@dataclass(frozen=True)
class ScoredLesion:
    """`key` is the same whenever it is the same lesion."""

    key: str
    name: str
    automatic: bool
    images: Images
    mask: Mask
    scores: list[Score]


@dataclass(frozen=True)
class Search:
    """The detector's. Each duct is (slice, confidence, x0, y0, x1, y1)."""

    images: Images
    score: Score
    ducts: list[Sequence[float]]


def uid_of(*parts: object) -> UID:
    return generate_uid(entropy_srcs=[f"{part}/" for part in parts])


def identity(key: str, what: str, series_number: int) -> dict[str, Any]:
    return {
        "series_instance_uid": uid_of(key, what, "series"),
        "sop_instance_uid": uid_of(key, what),
        "series_number": series_number,
        "instance_number": 1,
        "series_description": f"{OWN_SERIES} {what}, not for diagnosis",
        "manufacturer": "hepaflow",
        "manufacturer_model_name": OWN_MODEL,
        "software_versions": version("hepaflow"),
        "device_serial_number": "0",
    }


def short(name: str) -> str:
    """As a DICOM long string: no backslash, no control character, and 64 bytes at most."""
    printable = "".join(each if each.isprintable() and each != "\\" else " " for each in name)
    return printable.encode()[:64].decode(errors="ignore")
