"""Keeping a worker's freed memory for its next job."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # As in glibc's malloc.h.


def keep_freed_memory() -> None:
    """Otherwise each extraction faults its arrays' pages in afresh, which takes a fifth of its time or more."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_TRIM_THRESHOLD, 256 << 20)
    mallopt(_MMAP_THRESHOLD, 32 << 20)  # The most that glibc allows.
