"""Walking a folder tree without opening a file, and without holding its files' names."""

import os
from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from hepaflow.db.paths import disk_name, joined, stored_name
from hepaflow.workers.fingerprints import stamp_of
from hepaflow.workers.limits import MAX_PATH_BYTES


class Folder(NamedTuple):
    """`signature` changes with any file's name, size or time. A folder that cannot be listed has a `fault`."""

    path: str
    files: int
    signature: str
    fault: str | None = None


def walk(root: Path, without: Collection[Path]) -> Iterator[Folder]:
    """Each folder once, however many links lead to it. Links wait, so that a folder keeps its true path."""
    seen = {_identity(path) for path in without if path.is_dir()}
    waiting = deque([""])
    while waiting:
        path, inner = waiting.popleft(), list[tuple[str, bool]]()
        if len(path.encode()) > MAX_PATH_BYTES:
            yield Folder(f"{path[:200]}…{crc32(path.encode()):x}", 0, "", f"Its path has over {MAX_PATH_BYTES:,} bytes")
            continue
        try:
            if (identity := _identity(full := root / disk_name(path))) in seen:
                continue
            seen.add(identity)
            count = total = 0
            for name, stamp in entries(full, inner):
                count += 1
                total += crc32(f"{stamp}/{name}".encode()) ** 2  # A plain sum would miss two files that swap stamps.
        except OSError as error:
            yield Folder(path, 0, "", error.strerror)
            continue
        yield Folder(path, count, f"{count}:{total:x}")
        waiting.extendleft(joined(path, name) for name, link in sorted(inner, reverse=True) if not link)
        waiting.extend(joined(path, name) for name, link in sorted(inner) if link)


def entries(folder: Path, inner: list[tuple[str, bool]]) -> Iterator[tuple[str, str]]:
    """Each file's name and stamp. Folders are added to `inner`, with whether they are links."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # Through a descriptor, each file's status is found without resolving its whole path again.
        with os.scandir(descriptor) as listing:
            for entry in listing:
                try:
                    if entry.is_dir():
                        inner.append((stored_name(entry.name), entry.is_symlink()))
                        continue
                    stamp = stamp_of(entry.stat())
                except OSError:
                    stamp = "none"  # Such as a broken link. Indexing gives the reason.
                yield stored_name(entry.name), stamp
    finally:
        os.close(descriptor)


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
