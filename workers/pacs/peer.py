"""What hepaflow asks of a PACS, by either protocol."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar
from urllib.parse import urlsplit

from hepaflow.workers.errors import InputError, TransientError

if TYPE_CHECKING:
    from pydicom import Dataset

Result = TypeVar("Result")
Keep = Callable[[str, bytes], None]
"""Takes an instance's UID and its file."""

STUDY_KEYS = (
    "StudyInstanceUID",
    "AccessionNumber",
    "StudyDate",
    "StudyTime",
    "StudyDescription",
    "NumberOfStudyRelatedInstances",
)
SERIES_KEYS = "SeriesInstanceUID", "Modality", "SeriesDescription", "NumberOfSeriesRelatedInstances"
PAGE = 100
TIMEOUT = 60


class Unreachable(TransientError):
    """The PACS is away, or broke off. It may be back soon."""


class CutShort(TransientError):
    """The PACS has more matches than it will list."""

    def __str__(self) -> str:
        return "The PACS cuts a list short. Have its limit raised, or use --since or --accessions."


class Refused(TransientError):
    """The PACS does not let this node in."""


@dataclass(frozen=True)
class Access:
    """A node's own settings for one PACS. With a `move_port`, images come by C-MOVE rather than C-GET."""

    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    ca_file: str | None = None
    own_title: str = "HEPAFLOW"
    move_port: int | None = None
    connections: int = 2
    patience: float = 120

    @property
    def at_once(self) -> int:
        return 1 if self.move_port else self.connections


class Peer(Protocol):
    def studies(self, filters: Mapping[str, str]) -> Iterator["Dataset"]:
        """With STUDY_KEYS. The PACS may cut the list short without a word."""

    def series(self, study: str) -> list["Dataset"]: ...
    def instances(self, study: str, series: str) -> set[str]: ...
    def fetch(self, study: str, series: str, only: Collection[str] | None, keep: Keep) -> None:
        """Those instances, or with None the whole series. Each is kept as the PACS sends it."""

    def send(self, datasets: Sequence["Dataset"]) -> None: ...


def is_address(text: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+]+://", text, re.IGNORECASE))


def checked(url: str) -> str:
    """Without a final slash."""
    try:
        parts = urlsplit(url.rstrip("/"))
        if parts.scheme in ("http", "https") and "@" in parts.netloc:
            reason = "The PACS's address holds a login, which would be stored in the database."
            raise InputError("pacs-address", reason, "Give user and password under [pacs] in hepaflow.toml.")
        titled = parts.scheme == "dicom" and parts.port and 0 < len(parts.username or "") <= 16 and not parts.password
        if parts.hostname and parts.port != 0 and (titled or parts.scheme in ("http", "https")) and not parts.query:
            return parts.geturl()
    except InputError:
        raise
    except ValueError:
        pass
    remedy = "Write it as https://host/dicom-web, or as dicom://TITLE@host:port."
    raise InputError("pacs-address", "The PACS's address is malformed.", remedy)


def access_to(url: str, known: Mapping[str, Mapping[str, Any]]) -> Access:
    """A login goes only to the address that it is written under."""
    return Access(**next((own for address, own in known.items() if address.rstrip("/") == url), {}))


def with_backoff(action: Callable[[], Result], seconds: float) -> Result:
    """Try again, ever less often, for as long as a restart of the PACS may take."""
    deadline, pause = time.monotonic() + seconds, 0.5
    while True:
        try:
            return action()
        except Unreachable:
            if time.monotonic() + pause > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 10)
