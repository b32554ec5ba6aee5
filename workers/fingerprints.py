"""Telling whether a file, or a folder that holds one series, has changed."""

import hashlib
import os
from pathlib import Path


def members(path: Path) -> list[Path]:
    return sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def present_stamp(file: str | Path) -> str | None:
    """None if the file cannot be reached."""
    try:
        return stamp_of(os.stat(file))  # noqa: PTH116 (a Path for each of a million files is slow)
    except OSError:
        return None


def stamp(path: Path) -> str:
    """Changes with the content, and needs no file to be opened."""
    stamps = "/".join(f"{file.name}:{stamp_of(file.stat())}" for file in members(path))
    return hashlib.sha256(os.fsencode(stamps)).hexdigest()[:32]


def content(path: Path) -> str:
    digests = []
    for member in members(path):
        with member.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:32]
