"""What a mask file holds, in any format: its segments, and what it says of the images that it was drawn on."""

import io
import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Protocol, TypeVar

import numpy as np

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.contours import Contours
from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.masks import Mask, Outline
from hepaflow.workers.imaging.roles import Role

Region = Outline | Contours


@dataclass(frozen=True)
class Segment:
    """`region` is made on demand, since most segments are organs. It gives None if nothing is drawn."""

    number: int
    name: str
    role: Role
    region: Callable[[], Region | None]
    layer: int | None = None


@dataclass(frozen=True)
class References:
    series_uids: list[str] = field(default_factory=list)
    sop_uids: list[str] = field(default_factory=list)
    frame_of_reference: str = ""
    study_uid: str = ""
    patient_id: str = ""


@dataclass(frozen=True)
class Drawing:
    """Contours have no `grid`. A file that hepaflow has exported has the `fingerprint` that its segments had then."""

    segments: list[Segment]
    grid: Grid | None
    references: References = field(default_factory=References)
    fingerprint: str = ""


class Named(Protocol):
    @property
    def number(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def role(self) -> Role: ...


Choice = TypeVar("Choice", bound=Named)


def is_called(segment: Named, wanted: int | str) -> bool:
    key = str(wanted).strip().casefold()
    return int(key) == segment.number if key.isdecimal() else key == segment.name.casefold()


def named(segments: Sequence[Choice], wanted: int | str) -> Choice:
    """The one segment with that number or name."""
    found = [each for each in segments if is_called(each, wanted)]
    if len(found) != 1:
        reason = f'{len(found)} of the mask\'s segments are "{wanted}". It holds {listed(segments)}.'
        raise InputError("segment-unclear" if found else "segment-missing", reason, "Give one of these as `segment`.")
    return found[0]


def lesions_among(segments: Sequence[Choice]) -> list[Choice]:
    """Those that are called lesions. A segment with no telling name is one only if it is alone."""
    if len(segments) == 1 and segments[0].role is Role.UNNAMED:
        return list(segments)
    return [each for each in segments if each.role is Role.LESION]


def unclear(segments: Sequence[Named]) -> InputError:
    reason = f"It is not clear which segment is the lesion: the mask holds {listed(segments)}."
    return InputError("segment-unclear", reason, "Name the lesion as `segment`.")


def empty() -> InputError:
    return InputError("mask-empty", "The mask has no foreground.", "Outline the lesion, or remove it from the list.")


def listed(segments: Sequence[Named]) -> str:
    return ", ".join(f'{each.number} "{each.name}"' if each.name else str(each.number) for each in segments[:30])


def packed(region: Region) -> bytes:
    """The stored form: a line of JSON, then the voxels' bits or the contours' points, all deflated."""
    if isinstance(region, Outline):
        mask = region.mask
        head = {"grid": asdict(region.grid), "corner": mask.corner, "shape": mask.inside.shape}
        body = np.packbits(mask.inside).tobytes()
    else:
        head = {"lengths": [len(polygon) for polygon in region.polygons]}
        body = np.concatenate(region.polygons).astype("<f8").tobytes()
    return zlib.compress(json.dumps(head).encode() + b"\n" + body, 1)


def unpacked(data: bytes) -> Region:
    file = io.BytesIO(zlib.decompress(data))
    head = json.loads(file.readline())
    if "lengths" in head:
        return Contours(np.split(np.frombuffer(file.read(), "<f8").reshape(-1, 3), np.cumsum(head["lengths"])[:-1]))
    inside = np.unpackbits(np.frombuffer(file.read(), np.uint8), count=int(np.prod(head["shape"])))
    return Outline(Grid.from_json(head["grid"]), Mask(tuple(head["corner"]), inside.reshape(head["shape"]).view(bool)))
