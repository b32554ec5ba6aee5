"""The artifact store: files named by the hash of their content."""

import contextlib
import errno
import hashlib
import os
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from hepaflow.db.errors import NodeError, SetupError

_PARTIAL = ".partial-"
_WRITES_AT_ONCE = 6


@dataclass(frozen=True)
class ArtifactStore:
    root: Path

    @property
    def marker(self) -> Path:
        """Holds the installation's id."""
        return self.root / "installation"

    @property
    def report(self) -> Path:
        """A copy of the latest, for the web pages."""
        return self.root / "report.html"

    def check(self) -> None:
        if not os.path.exists(self.marker):  # noqa: PTH110 (a stale mount raises)
            raise NodeError("This node cannot see the store. Mount it.")

    def put(self, data: bytes, suffix: str) -> str:
        name = hashlib.sha256(data).hexdigest() + suffix
        self.write(self.path(name), data)
        return name

    def write(self, path: Path, data: bytes) -> None:
        self.check()  # Under a mount point, the file would go to a disk that no other node sees.
        try:
            write_atomically(path, data)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise NodeError("The store's disk is full. Make room on it.") from None
            raise NodeError(f"This node cannot write to the store: {error.strerror}.") from None

    @contextlib.contextmanager
    def writer(self) -> Iterator[Callable[[Path, bytes], None]]:
        """As `write`, for many files, whose waits for the disk overlap. All are stored when the block ends."""
        pending = deque[Future[None]]()

        def write(path: Path, data: bytes) -> None:
            pending.append(pool.submit(self.write, path, data))
            if len(pending) > _WRITES_AT_ONCE:
                pending.popleft().result()

        with ThreadPoolExecutor(_WRITES_AT_ONCE) as pool:
            yield write
        for each in pending:
            each.result()

    def get(self, name: str) -> bytes:
        try:
            data = self.path(name).read_bytes()
        except FileNotFoundError:
            raise SetupError(f"The store lacks the artifact {name}. Restore it from a backup.") from None
        if not name.startswith(hashlib.sha256(data).hexdigest()):
            raise SetupError(f"The artifact {name} is damaged. Restore it from a backup.")
        return data

    def remove_abandoned(self) -> None:
        """The partial files of writers that were killed. No write takes a day."""
        for path in self.root.glob(f"*/{_PARTIAL}*"):
            with contextlib.suppress(FileNotFoundError):
                if path.is_file() and path.stat().st_mtime < time.time() - 86400:
                    path.unlink()

    def checkpoint(self, job_id: int) -> Path:
        """It changes, and lasts until its training ends."""
        return self.root / "checkpoints" / f"{job_id}.safetensors"

    def path(self, name: str) -> Path:
        return self.root / name[:2] / name


def write_atomically(path: Path, data: bytes) -> None:
    """A reader sees the whole file or none, even after a crash."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(dir=path.parent, prefix=_PARTIAL)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)
