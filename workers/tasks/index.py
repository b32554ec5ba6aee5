"""Reading the headers of a batch of files."""

from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db import tables
from hepaflow.db.enums import PACKED, USED, FileKind
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.paths import disk_name, joined
from hepaflow.db.rows import digest, insert_new, upsert
from hepaflow.workers.errors import InputError
from hepaflow.workers.fingerprints import present_stamp
from hepaflow.workers.imaging import SUFFIXES
from hepaflow.workers.imaging.headers import OWN_MODEL, CutOffFileError, Header, read_header
from hepaflow.workers.tasks import Index

_CT_CLASSES = "1.2.840.10008.5.1.4.1.1.2", "1.2.840.10008.5.1.4.1.1.2.1", "1.2.840.10008.5.1.4.1.1.2.2"


def run(site: Installation, job: Job[Index]) -> ResultWriter[None]:
    source_id, root = job.payload["source"], site.root(job.payload["source"])
    rows: list[dict[str, Any]] = []
    by_header: dict[tuple[Header, str], list[dict[str, Any]]] = {}
    for folder_id, folder, entries in job.payload["folders"]:
        for name, stamp in entries:
            path = f"{root}/{disk_name(joined(folder, name))}"
            # One that has changed since the scan may get its old stamp back, so what is read now must not have it.
            row = {
                "folder_id": folder_id,
                "name": name,
                "stamp": stamp if present_stamp(path) == stamp else "",
                "header_id": None,
                "missing": False,
            }
            header, found = _read(path, job.payload["masks"])
            rows.append(row := row | {"kind": None, "record": None} | found)
            if header:
                # Without a study's UID, only files that lie together are taken for one study.
                by_header.setdefault((header, header.study_uid or f"{source_id}/{folder}"), []).append(row)
    if not all(row["stamp"] for row in rows):
        site.check_source(source_id)
    header_ids = _header_ids(site, source_id, list(by_header))
    for header_id, members in zip(header_ids, by_header.values(), strict=True):
        for row in members:
            row["header_id"] = header_id

    def store(connection: Connection) -> None:
        upsert(connection, tables.files, ["folder_id", "name"], rows)
        changed = tables.headers.update().values(changes=tables.headers.c.changes + 1)
        for header_id in sorted(header_ids):  # In one order on every node, so that no two jobs deadlock.
            connection.execute(changed.where(tables.headers.c.id == header_id))
        connection.execute(tables.jobs.update().where(tables.jobs.c.id == job.id).values(payload={"source": source_id}))

    return store


def _read(path: str, among_masks: bool) -> tuple[Header | None, dict[str, Any]]:
    """The header if the file is part of a CT series, and what is to be stored about the file."""
    try:
        found = read_header(path)
    except InputError as error:
        header = error.header if isinstance(error, CutOffFileError) and not among_masks else None
        return header if header and header.series_uid and _is_ct(header) else None, _fault(error)
    except OSError as error:
        # With no stamp it is opened again by every run.
        remedy = "Check its permissions." if isinstance(error, PermissionError) else "Mend it, or remove it."
        fault = InputError("file-inaccessible", f"A file cannot be opened: {error.strerror}.", remedy)
        return None, _fault(fault) | {"stamp": ""}
    if found is None and path.lower().endswith(PACKED):
        return None, {"outcome": "zipped"}
    if found is None:
        return None, {"outcome": "not-dicom", "kind": FileKind.LABEL_MAP if path.lower().endswith(SUFFIXES) else None}
    header, frames = found
    if header.scanner.endswith(OWN_MODEL):  # Or a segmenter's mask would come back as one that a person drew.
        return None, {"outcome": "own-result"}
    if header.modality in ("SEG", "RTSTRUCT"):
        return None, {"outcome": "mask-unread", "kind": FileKind.DICOM_MASK}
    if not frames:
        return None, {"outcome": "not-a-slice"}
    if among_masks:
        return None, {"outcome": "mask-unread", "kind": FileKind.MASK_SLICE}
    return (header, {"outcome": USED, "record": frames}) if _is_ct(header) else (None, {"outcome": "not-ct"})


def _is_ct(header: Header) -> bool:
    return header.modality == "CT" or header.sop_class in _CT_CLASSES


def _fault(error: InputError) -> dict[str, Any]:
    return {"outcome": error.code, "kind": FileKind.FAULT, "record": [error.reason, error.remedy]}


def _header_ids(site: Installation, source_id: int, found: list[tuple[Header, str]]) -> list[int]:
    rows: list[dict[str, Any]] = []
    for header, study in found:
        study_key = digest(header.patient_id, study, *([] if header.study_uid else [header.frame_of_reference]))
        fields = asdict(header)
        rows.append({"key": digest(source_id, study_key, fields), "study_key": study_key, "fields": fields})
    keys = [row["key"] for row in rows]
    with site.engine.begin() as connection:
        new = [row | {"source_id": source_id} for row in sorted(rows, key=lambda row: row["key"])]
        insert_new(connection, tables.headers, new)
        ids: dict[str, int] = dict(
            connection.execute(select(*tables.headers.c["key", "id"]).where(tables.headers.c.key.in_(keys))).all()
        )
    return [ids[key] for key in keys]
