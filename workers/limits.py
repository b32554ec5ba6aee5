"""Limits on input, set above anything real and checked before memory is taken."""

import math
from collections.abc import Sequence
from pathlib import Path

from hepaflow.workers.errors import InputError

MAX_FILE_BYTES = 8 << 30
MAX_DEFLATED_BYTES = 1 << 30
MAX_PATH_BYTES = 2000
"""Within a source. PostgreSQL indexes no text of over 2,700 bytes."""
MAX_PARAMS_BYTES = 1 << 20
MAX_VOXELS = 1 << 31
MAX_TABLE_BYTES = 1 << 30
MAX_TABLE_ROWS = 5_000_000


def check_voxels(shape: Sequence[int], what: str) -> None:
    if math.prod(shape) > MAX_VOXELS:
        size = " × ".join(map(str, shape[::-1]))
        raise InputError(
            "too-large", f"The {what} has {size} voxels; the limit is {MAX_VOXELS:,}.", "Check its size and spacing."
        )


def check_bytes(path: Path, what: str, limit: int = MAX_FILE_BYTES) -> None:
    if (size := path.stat().st_size) > limit:
        raise InputError(
            "too-large", f"The {what} has {size:,} bytes; the limit is {limit:,}.", "Check that it is the right file."
        )
