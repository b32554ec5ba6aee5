"""A quick walk over a DICOM file's top-level elements.

pydicom builds an object for every element, and for every item of every sequence, which is most of the cost of
indexing an archive. This only finds the bytes of the few that are wanted, and leaves their meaning to pydicom.
"""

import io
import os
import zlib
from collections.abc import Container
from pathlib import Path
from struct import Struct

from hepaflow.workers.errors import InputError
from hepaflow.workers.limits import MAX_DEFLATED_BYTES

PIXEL_DATA = 0x7FE00010
PLACE = Struct("<QQ")
"""Where in the file the pixels start, and their length, which is 0 if they are compressed."""

_TRANSFER_SYNTAX = 0x00020010
_IMPLICIT = b"1.2.840.10008.1.2"
_DEFLATED = b"1.2.840.10008.1.2.1.99"
_NOT_WALKED = (_DEFLATED, b"1.2.840.10008.1.2.2", b"")  # The others are big endian and unstated.
_LONG = frozenset((b"OB", b"OD", b"OF", b"OL", b"OV", b"OW", b"SQ", b"SV", b"UC", b"UN", b"UR", b"UT", b"UV"))
_UNDEFINED = 0xFFFFFFFF
_WINDOW = 8192
_LONGEST_VALUE = 1024
_explicit, _length = Struct("<HH2sH").unpack_from, Struct("<L").unpack_from


class CutOffError(Exception):
    """The file ends inside an element. The argument is what was found before."""


class BoundedFile(io.BufferedReader):
    """For pydicom, which otherwise takes as much memory as a corrupt length asks for."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(str(path)))
        self._size = os.fstat(self.fileno()).st_size

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self._size))


def walk(descriptor: int, size: int, wanted: Container[int]) -> dict[int, bytes] | None:
    """The values of the `wanted` tags, and the pixels' PLACE. None if the file needs pydicom's parser."""
    data, base = os.pread(descriptor, _WINDOW, 0), 0
    if data[128:132] != b"DICM":
        return None
    found: dict[int, bytes] = {}
    at, depth, implicit, in_meta, refill = 132, 0, False, True, _WINDOW - _LONGEST_VALUE - 12
    while base + at + 8 <= size:
        if at > refill:
            base, at = base + at, 0
            data = os.pread(descriptor, _WINDOW, base)
        group, element, vr, length = _explicit(data, at)
        if in_meta and group != 2:
            syntax = found.pop(_TRANSFER_SYNTAX, b"").rstrip(b"\0 ")
            if syntax == _DEFLATED:
                _check_inflated(descriptor, base + at)
            if syntax in _NOT_WALKED or (implicit := syntax == _IMPLICIT) == (vr.isalpha() and vr.isupper()):
                return None
            in_meta = False
        if implicit or group == 0xFFFE:
            (length,) = _length(data, at + 4)
        elif vr in _LONG:
            if base + at + 12 > size:
                raise CutOffError(found)
            (length,) = _length(data, at + 8)
            at += 4
        at += 8
        tag = group << 16 | element
        if tag == PIXEL_DATA and not depth:
            found[tag] = PLACE.pack(base + at, 0 if length == _UNDEFINED else length)
        if length == _UNDEFINED:
            if vr == b"UN":
                return None
            depth += group != 0xFFFE
            continue
        if tag == 0xFFFEE0DD:
            depth -= 1
        elif not depth and (tag in wanted or tag == _TRANSFER_SYNTAX):
            found[tag] = data[at : at + (length if length < _LONGEST_VALUE else _LONGEST_VALUE)]
        at += length
        if not depth and PIXEL_DATA in found:
            break
    if depth or base + at > size:
        raise CutOffError(found)
    return found


def _check_inflated(descriptor: int, at: int) -> None:
    """pydicom inflates the whole file to read its header."""
    stream, total = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not stream.eof and (block := os.pread(descriptor, _WINDOW, at)):
        at, total = at + len(block), total + len(stream.decompress(block))
        if total > MAX_DEFLATED_BYTES:
            reason = f"A deflated DICOM file unpacks to over {MAX_DEFLATED_BYTES:,} bytes."
            raise InputError("too-large", reason, "Export it again, uncompressed.")
