"""One study from a PACS into the store, where it is an archive like any other.

Its files wait in a folder of their own until all are there, so a retry goes on where the last attempt stopped, and no
run ever sees half a study.
"""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from db.errors import NodeError
from db.jobs import Job, Store
from db.rows import digest
from db.site import Site, mirror_of
from workers import slots
from workers.errors import PassingError
from workers.imaging.headers import OWN_SERIES
from workers.pacs.peer import Peer, Refused, Unreachable, access_to, insistently, open_peer

Result = TypeVar("Result")

_WANTED = "CT", "SEG", "RTSTRUCT"


def run(site: Site, job: Job) -> Store:
    url, study = job.payload["pacs"], job.payload["study"]
    folder = site.local(mirror_of(url)) / digest(study)[:2] / digest(study)
    incoming = site.store.root / "incoming" / digest(url, study)
    count = with_pacs(site, url, partial(_complete, site, study, folder, incoming))
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for file in incoming.glob("*.dcm"):
        file.replace(folder / file.name)
    shutil.rmtree(incoming, ignore_errors=True)
    return lambda _: count


def with_pacs(site: Site, url: str, action: Callable[[Peer], Result]) -> Result:
    """A PACS that stays away, or refuses this node, is not the job's fault."""
    access = access_to(url, site.pacs)
    try:
        return insistently(partial(action, open_peer(url, access)), access.patience)
    except (Unreachable, Refused) as error:
        raise NodeError(str(error)) from None


def _complete(site: Site, study: str, folder: Path, incoming: Path, peer: Peer) -> int:
    def lacking(uids: set[str]) -> set[str]:
        return {uid for uid in uids if not any((place / f"{digest(uid)}.dcm").exists() for place in (folder, incoming))}

    def keep(uid: str, data: bytes) -> None:
        site.store.write(incoming / f"{digest(uid)}.dcm", data)
        slots.progressed()

    every = peer.series(study)
    if not every:
        raise PassingError("The PACS lists no series of the study.")
    total = 0
    for series in filter(_is_wanted, every):
        uids = peer.instances(study, series.SeriesInstanceUID)
        if len(uids) < int(series.get("NumberOfSeriesRelatedInstances") or 1):
            raise PassingError(f"The PACS lists only {len(uids):,} of a series' instances.")
        if missing := lacking(uids):
            whole = len(missing) > min(len(uids) / 2, 100)
            peer.fetch(study, series.SeriesInstanceUID, missing, whole, keep)
        if missing := lacking(uids):
            raise PassingError(f"The PACS sent {len(uids) - len(missing):,} of a series' {len(uids):,} instances.")
        total += len(uids)
    return total


def _is_wanted(series: Any) -> bool:
    ours = str(series.get("SeriesDescription")).startswith(OWN_SERIES)
    return series.get("Modality") in (*_WANTED, "", None) and not ours
