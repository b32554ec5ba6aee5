"""The stored values of one frame of a DICOM file."""

import os
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pydicom
from pydicom.datadict import keyword_dict
from pydicom.pixels import pixel_array

from hepaflow.workers.imaging.elements import PIXEL_DATA, PLACE, walk
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.imaging.headers import parsing

_LAYOUT = [
    keyword_dict[keyword]
    for keyword in ("Rows", "Columns", "SamplesPerPixel", "BitsAllocated", "BitsStored", "PixelRepresentation")
]
_WANTED = frozenset(_LAYOUT)


def decode(path: Path, frame: int) -> Array:
    with parsing(), path.open("rb", buffering=0) as file:
        if (pixels := _plain(file, frame)) is not None:
            return pixels
        dataset = None
        start = file.read(132 + 512)  # The preamble, and enough of the file's meta group to hold its transfer syntax.
        if start[128:132] != b"DICM":
            dataset = pydicom.dcmread(path, force=True)
            dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
        elif pydicom.uid.DeflatedExplicitVRLittleEndian.encode() in start:
            dataset = pydicom.dcmread(path)  # Deflated as a whole, so its pixels cannot be sought.
        return np.asarray(pixel_array(dataset or path, index=frame))


def _plain(file: BinaryIO, frame: int) -> Array | None:
    """Uncompressed 16-bit pixels, as most CT has. Parsing their header with pydicom would take ten times as long."""
    found = walk(file.fileno(), os.fstat(file.fileno()).st_size, _WANTED) or {}
    rows, columns, samples, bits, used, signed = (int.from_bytes(found.get(tag, b""), "little") for tag in _LAYOUT)
    start, length = PLACE.unpack(found[PIXEL_DATA]) if PIXEL_DATA in found else (0, 0)
    size = 2 * rows * columns
    if (samples, bits) != (1, 16) or not 0 < used <= 16 or not 0 < (frame + 1) * size <= length:
        return None
    pixels = np.frombuffer(os.pread(file.fileno(), size, start + frame * size), "<i2" if signed else "<u2")
    # Bits above those that are used may hold anything.
    return (pixels if used == 16 else pixels << (16 - used) >> (16 - used)).reshape(rows, columns)
