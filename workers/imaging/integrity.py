"""Damage that ITK reads without complaint: it fills a cut-off NIfTI with zeros, and ignores a MetaImage's checksum."""

import gzip
import math
import os
import zlib
from pathlib import Path

import SimpleITK as sitk

_BLOCK = 1 << 20
_BEST_RATIO = 1032
"""Deflate packs nothing tighter."""


def is_whole(path: Path, reader: sitk.ImageFileReader) -> bool:
    """`reader` has read the file's header."""
    name = path.name.lower()
    try:
        if name.endswith((".nii", ".nii.gz")) and reader.HasMetaDataKey("vox_offset"):
            start, bits = (int(float(reader.GetMetaData(key))) for key in ("vox_offset", "bitpix"))
            axes = range(1, int(reader.GetMetaData("dim[0]")) + 1)
            return _holds(path, start + math.prod(int(reader.GetMetaData(f"dim[{n}]")) for n in axes) * bits // 8)
        if name.endswith(".nrrd"):  # ITK notices a short one, but only after it has taken the memory.
            values: int = math.prod(reader.GetSize()) * reader.GetNumberOfComponents()
            return values <= _BEST_RATIO * path.stat().st_size
        return not name.endswith(".mha") or _inflates(path)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return False


def _holds(path: Path, size: int) -> bool:
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return path.stat().st_size >= size
        # A gzip file in one part ends with its length, which spares inflating it.
        file.seek(-4, os.SEEK_END)
        if int.from_bytes(file.read(), "little") == size % 2**32:
            return True
    with gzip.open(path) as inflated:
        return inflated.seek(size) == size


def _inflates(path: Path) -> bool:
    with path.open("rb") as file:
        compressed = False
        for line in file:
            compressed |= line.lower().split() == [b"compresseddata", b"=", b"true"]
            if line.startswith(b"ElementDataFile"):
                break
        stream = zlib.decompressobj(wbits=47)
        while compressed and not stream.eof and (block := stream.unconsumed_tail or file.read(_BLOCK)):
            stream.decompress(block, _BLOCK)
        stream.flush()
        return stream.eof or not compressed
