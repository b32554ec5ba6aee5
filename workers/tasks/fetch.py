"""One study from a PACS into the store, where it is an archive like any other.

Its files wait in a folder of their own until all are there, so a retry goes on where the last attempt stopped, and no
run ever sees half a study.
"""

import shutil
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from hepaflow.db.errors import NodeError
from hepaflow.db.installation import Installation, mirror_of
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.rows import digest
from hepaflow.workers.errors import TransientError
from hepaflow.workers.imaging.headers import OWN_SERIES
from hepaflow.workers.pacs.connection import open_peer
from hepaflow.workers.pacs.peer import Peer, Refused, Unreachable, access_to, with_backoff
from hepaflow.workers.runtime import slots
from hepaflow.workers.tasks import Fetch

Result = TypeVar("Result")

_WANTED = "CT", "SEG", "RTSTRUCT"


def run(site: Installation, job: Job[Fetch]) -> ResultWriter[int]:
    url, study = job.payload["pacs"], job.payload["study"]
    folder = site.local(mirror_of(url)) / digest(study)[:2] / digest(study)
    incoming = site.store.root / "incoming" / digest(url, study)

    def attempt(peer: Peer) -> int:
        held = {file.name for place in (folder, incoming) for file in place.glob("*.dcm")}
        with site.store.writer() as write:
            return _complete(peer, study, held, lambda name, data: write(incoming / name, data))

    count = with_pacs(site, url, attempt)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for file in incoming.glob("*.dcm"):
        file.replace(folder / file.name)
    shutil.rmtree(incoming, ignore_errors=True)
    return lambda _: count


def with_pacs(site: Installation, url: str, action: Callable[[Peer], Result]) -> Result:
    """A PACS that stays away, or refuses this node, is not the job's fault."""
    access = access_to(url, site.pacs)
    try:
        return with_backoff(partial(action, open_peer(url, access)), access.patience)
    except (Unreachable, Refused) as error:
        raise NodeError(str(error)) from None


def _name(uid: str) -> str:
    return f"{digest(uid)}.dcm"


def _complete(peer: Peer, study: str, held: set[str], write: Callable[[str, bytes], None]) -> int:
    """Write the study's files that are not `held`, and return how many it has."""

    def keep(have: set[str], uid: str, data: bytes) -> None:
        if _name(uid) not in held:
            write(_name(uid), data)
        have.add(uid)
        slots.progressed()

    every = peer.series(study)
    if not every:
        raise TransientError("The PACS lists no series of the study.")
    total = 0
    for series in filter(_is_wanted, every):
        stated = int(series.get("NumberOfSeriesRelatedInstances") or 0)
        # A list costs the PACS more than the images do, and only tells what an earlier attempt has left to fetch.
        listed = peer.instances(study, series.SeriesInstanceUID) if held or not stated else set()
        count, have = max(stated, len(listed), 1), {uid for uid in listed if _name(uid) in held}
        if (missing := count - len(have)) > 0:
            few = len(listed) == count and missing <= min(count / 2, 100)
            peer.fetch(study, series.SeriesInstanceUID, listed - have if few else None, partial(keep, have))
        if len(have) < (count := max(count, len(listed | have))):
            raise TransientError(f"The PACS sent {len(have):,} of a series' {count:,} instances.")
        total += count
    return total


def _is_wanted(series: Any) -> bool:
    ours = str(series.get("SeriesDescription")).startswith(OWN_SERIES)
    return series.get("Modality") in (*_WANTED, "", None) and not ours
