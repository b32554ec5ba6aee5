"""A PACS as a source: which of its studies are wanted, and the jobs that copy them."""

from dataclasses import asdict, dataclass
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from hepaflow.db import jobs, tables
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation, mirror_of
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.db.rows import digest, set_setting, setting
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.intake.tables.sheets import Columns, read_sheet
from hepaflow.orchestrator.progress import counted, say
from hepaflow.workers.errors import InputError, TransientError
from hepaflow.workers.pacs.connection import open_peer
from hepaflow.workers.pacs.listing import every_study
from hepaflow.workers.pacs.peer import Peer, access_to, checked, is_address, with_backoff
from hepaflow.workers.tasks import FETCH, Fetch

_COLUMNS = Columns({"accession": ("accession_number", "accession_no")}, needed=(("accession",),))
_QUERY_PATIENCE = 10


@dataclass(frozen=True)
class Query:
    """Dates are YYYYMMDD. `accessions` is a file, which each night reads again."""

    url: str
    since: str = ""
    until: str = ""
    description: str = ""
    accessions: str = ""

    def admits(self, study: Any) -> bool:
        """Checked here too, since a PACS may ignore a key that it does not know."""
        day = str(study.get("StudyDate") or "")
        in_range = not (self.since or self.until) or (day and self.since <= day <= (self.until or "9"))
        return bool(in_range) and self.description.casefold() in str(study.get("StudyDescription") or "").casefold()


def source_of(
    text: str, since: datetime | None, until: datetime | None, description: str | None, accessions: Path | None
) -> Path | Query:
    if not is_address(text):
        if since or until or description or accessions:
            raise SetupError("--since, --until, --description and --accessions go with a PACS.")
        return Path(text)
    if since and until and since > until:
        raise SetupError("--since is later than --until.")
    first, last = (f"{day:%Y%m%d}" if day else "" for day in (since, until))
    return Query(checked(text), first, last, description or "", str(accessions.absolute()) if accessions else "")


def remembered_queries(connection: Connection) -> list[Query]:
    return [Query(**each) for each in setting(connection, "pacs") or []]


def remember_query(connection: Connection, query: Query) -> None:
    """The nights repeat the latest query of each PACS. What an earlier one has fetched stays."""
    others = [each for each in remembered_queries(connection) if each.url != query.url]
    set_setting(connection, "pacs", [asdict(each) for each in (*others, query)])


def find_studies(site: Installation, query: Query) -> tuple[dict[str, Any], list[Problem]]:
    """Each study's count of instances, by its UID."""
    access, accessions = access_to(query.url, site.pacs), _accessions(site, query)
    peer = open_peer(query.url, access)
    filters = {"ModalitiesInStudy": "CT"} | (
        {"StudyDate": f"{query.since}-{query.until}"} if query.since or query.until else {}
    )
    found, problems, patience = dict[str, Any](), [], min(access.patience, _QUERY_PATIENCE)
    try:
        for accession, place in accessions.items() if query.accessions else [("", "")]:
            own = with_backoff(partial(_matches, peer, query, filters, accession), patience)
            if accession and not own:
                reason = "The PACS has no CT study with that accession number, within the other filters."
                problems.append(Problem(place, "accession-unmatched", reason, "Check it, and its leading zeros."))
            found |= own
    except TransientError as error:
        raise SetupError(f"{query.url}: {error}") from None
    return found, problems


def _matches(peer: Peer, query: Query, filters: dict[str, str], accession: str) -> dict[str, Any]:
    studies = every_study(peer, filters | ({"AccessionNumber": accession} if accession else {}))
    wanted = (each for each in studies if query.admits(each) and accession in ("", each.get("AccessionNumber")))
    return {str(each.StudyInstanceUID): str(each.get("NumberOfStudyRelatedInstances")) for each in wanted}


def _accessions(site: Installation, query: Query) -> dict[str, str]:
    """With the place of each."""
    rows = read_sheet(site.local(Path(query.accessions)), _COLUMNS) if query.accessions else []
    for row in rows:
        if set(row["accession"]) & set("*?\\,") or not row["accession"].isprintable():
            reason = f"{row.place}: a PACS would take that accession number for a pattern or a list."
            raise InputError("value-unknown", reason, "Write each number out, in a row of its own.")
    return {row["accession"]: row.place for row in rows}


def fetch(site: Installation, dispatcher: Dispatcher, query: Query) -> None:
    """A study is fetched again only if its count of instances has changed, and then only what is new."""
    studies, problems = find_studies(site, query)
    say(f"The PACS has {counted(len(studies), 'study', 'studies')} that match.")
    site.store.check()
    site.local(mirror_of(query.url)).mkdir(mode=0o700, parents=True, exist_ok=True)
    with site.engine.begin() as connection:
        remember_query(connection, query)
        replace_problems(connection, f"pacs {digest(query.url)}", problems)
    plans = [
        jobs.Plan(digest("fetch", query.url, *each), Fetch(pacs=query.url, study=each[0])) for each in studies.items()
    ]
    same_pacs = tables.jobs.c.payload["pacs"].as_string() == query.url
    dispatcher.rationed(FETCH, plans, same_pacs, access_to(query.url, site.pacs).at_once)
