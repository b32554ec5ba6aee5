"""Passwords that are made on first need, and kept where only the workspace's owner can read them."""

import secrets
from pathlib import Path

from filelock import FileLock

from hepaflow.db.errors import SetupError
from hepaflow.db.store import write_atomically
from hepaflow.orchestrator.workspace import make_private


def file_of(workspace: Path, service: str) -> Path:
    return workspace / "passwords" / service


def password(workspace: Path, service: str) -> str:
    make_private(workspace)
    (path := file_of(workspace, service)).parent.mkdir(mode=0o700, exist_ok=True)
    with FileLock(path.with_name(".lock")):
        if not path.exists():
            write_atomically(path, f"{secrets.token_hex(16)}\n".encode())
    if not (found := path.read_text().strip()):
        raise SetupError(f"{path} is empty. Remove it, and a new password is made.")
    return found
