"""A manifest: one row for each lesion in each phase, with its image and its mask."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from sqlalchemy import Connection, select, tuple_

from hepaflow.db import tables
from hepaflow.db.connection import exclusive
from hepaflow.db.installation import Installation
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.db.rows import batches, digest, mark_missing, sync, update_by_id
from hepaflow.orchestrator.intake.contents import contents
from hepaflow.orchestrator.intake.labels.labelling import Labelling, Statement, store_statements
from hepaflow.orchestrator.intake.sources import Source, remember_source
from hepaflow.orchestrator.intake.tables import cells
from hepaflow.orchestrator.intake.tables.sheets import Columns, Row, read_sheet
from hepaflow.orchestrator.targets import Target
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import Phase

COLUMNS = Columns(
    {
        "image": ("image_path", "image_file"),
        "mask": ("mask_path", "mask_file"),
        "patient_id": ("patient", "id"),
        "study_id": ("study",),
        "lesion_id": ("lesion",),
        "phase": (),
        "segment": ("label",),
        "label_channel": (),
        "split": (),
    },
    needed=(("image",), ("mask",)),
)


@dataclass(frozen=True, slots=True)
class Entry:
    row: Row
    image: str
    mask: str
    segment: int | str | None
    channel: int | None
    phase: Phase
    patient_key: str
    study: str
    lesion: str

    @property
    def study_key(self) -> str:
        return digest(self.patient_key, self.study)


def read_manifest(site: Installation, path: Path, targets: list[Target]) -> tuple[list[Entry], list[Problem]]:
    rows = read_sheet(site.local(path), replace(COLUMNS, headers={each.topic: each.column for each in targets}))
    if not rows:
        raise InputError("table-unreadable", f"{path.name} has no rows below its header.", "Add one for each lesion.")
    phased, by_patient = any(row["phase"] for row in rows), any(row["patient_id"] for row in rows)
    if len({row["phase"] for row in rows}) > 1 and not by_patient and not any(row["study_id"] for row in rows):
        raise InputError(
            "table-unreadable", f"{path.name} has phases, but nothing says which belong together.", "Add patient_id."
        )
    entries, problems = [], []
    for row in rows:
        try:
            entries.append(_entry(row, path.parent, phased, by_patient))
        except InputError as error:
            problems.append(Problem.of(row.place, error))
    return list(_with_lesion_codes(entries, phased, problems)), problems


def _entry(row: Row, root: Path, phased: bool, by_patient: bool) -> Entry:
    for column in "image", "mask", *(["patient_id"] if by_patient else []):
        if not row[column]:
            raise InputError("value-missing", f"The {column} cell is empty.", "Fill it in, or remove the row.")
    image, mask = cells.relative_path(row["image"]), cells.relative_path(row["mask"])
    phase = (cells.phase(row) or Phase.UNKNOWN) if phased else Phase.SINGLE
    # Without an id, rows are known to be one patient's only by their study or their image.
    stand_in = ("study", row["study_id"]) if row["study_id"] else ("image", str(root / image))
    patient_key = digest("id", row["patient_id"]) if by_patient else digest(*stand_in)
    study = row["study_id"] or ("1" if phased or row["lesion_id"] else image)
    segment, channel = cells.segment(row), cells.whole_number(row, "label_channel")
    return Entry(row, image, mask, segment, channel, phase, patient_key, study, row["lesion_id"])


def _with_lesion_codes(entries: list[Entry], phased: bool, problems: list[Problem]) -> Iterator[Entry]:
    """Name the lesions that have no `lesion_id`, and drop the rows that claim the same lesion and phase."""
    per_phase = Counter((entry.study_key, entry.phase) for entry in entries)
    crowded = {study for (study, _), count in per_phase.items() if count > 1}
    claims = defaultdict(list)
    for entry in entries:
        by_mask = "#".join(str(part) for part in (entry.mask, entry.channel, entry.segment) if part is not None)
        lesion = entry.lesion or ("1" if phased and entry.study_key not in crowded else by_mask)
        claims[
            entry.study_key, lesion, entry.image if entry.phase in (Phase.UNKNOWN, Phase.IGNORED) else entry.phase
        ].append(replace(entry, lesion=lesion))
    for same in claims.values():
        if len({(entry.image, entry.mask, entry.segment, entry.channel) for entry in same}) == 1:
            yield from same
        else:
            reason = f"{len(same)} rows give different files for the same patient, study, lesion and phase."
            remedy = "Tell them apart by study_id, lesion_id or phase."
            problems += (Problem(entry.row.place, "rows-disagree", reason, remedy) for entry in same)


def take_manifest(site: Installation, source: Source, given_at: float | None, targets: list[Target]) -> Labelling:
    """Bring the database in line with the manifest."""
    entries, problems = read_manifest(site, source.path, targets)
    with exclusive(site.engine) as connection:
        source_id = remember_source(connection, site, source, given_at).id
    content = contents(site, source_id, {file for entry in entries for file in (entry.image, entry.mask)})

    statements, named, stack_ids, outline_ids = [], set[int](), list[int](), list[int]()
    with exclusive(site.engine) as connection:
        for batch in batches(entries):
            usable = []
            for entry, patient_id, study_id, lesion_id in _with_ids(connection, batch):
                statements.append(Statement(entry.row, patient_id, study_id, entry.lesion, f"{source_id}"))
                named.add(lesion_id)
                found = {what: content[file] for what, file in (("image", entry.image), ("mask", entry.mask))}
                for what, fault in found.items():
                    if isinstance(fault, InputError):
                        links = {"study_id": study_id, "lesion_id": lesion_id, "file": getattr(entry, what)}
                        code, reason = f"{what}-{fault.code}", f"The {what} {fault.reason}"
                        problems.append(Problem(entry.row.place, code, reason, fault.remedy, **links))
                        break
                else:
                    if entry.phase is not Phase.IGNORED:
                        usable.append((entry, study_id, lesion_id, str(found["image"]), str(found["mask"])))
            stacks, outlines = _store_outlines(connection, source_id, usable)
            stack_ids += stacks
            outline_ids += outlines
        mark_missing(connection, tables.stacks, tables.stacks.c.source_id == source_id, stack_ids)
        mark_missing(connection, tables.outlines, tables.outlines.c.source_id == source_id, outline_ids)
        _yield_to(connection, source_id, named)
        _withdraw_emptied(connection, source_id, statements, targets)
        labelling = store_statements(connection, statements, targets)
        replace_problems(connection, f"source {source_id}", problems + labelling.problems)
    return labelling


def _with_ids(connection: Connection, entries: list[Entry]) -> Iterator[tuple[Entry, int, int, int]]:
    """Each with its patient, its study and its lesion."""
    rows: list[dict[str, object]] = [{"key": e.patient_key, "code": e.row["patient_id"]} for e in entries]
    patient_ids = sync(connection, tables.patients, ["key"], rows)
    rows = [{"key": e.study_key, "patient_id": p, "code": e.study} for e, p in zip(entries, patient_ids, strict=True)]
    study_ids = sync(connection, tables.studies, ["key"], rows)
    rows = [{"study_id": s, "code": e.lesion} for e, s in zip(entries, study_ids, strict=True)]
    return zip(
        entries, patient_ids, study_ids, sync(connection, tables.lesions, ["study_id", "code"], rows), strict=True
    )


def _store_outlines(
    connection: Connection, source_id: int, usable: list[tuple[Entry, int, int, str, str]]
) -> tuple[list[int], list[int]]:
    """Returns the ids of the stacks and of the outlines."""
    common = {"source_id": source_id, "missing": False}
    rows = [
        common
        | {"study_id": study_id, "key": digest(e.image, e.phase), "location": {"path": e.image}, "content": image}
        | {"phase": e.phase, "evidence": "manifest"}
        for e, study_id, _, image, _ in usable
    ]
    stack_ids = sync(connection, tables.stacks, ["study_id", "key"], rows)
    rows = [
        common
        | {"lesion_id": lesion_id, "stack_id": stack_id, "content": mask}
        | {"location": {"path": e.mask, "segment": e.segment, "channel": e.channel}}
        for (e, _, lesion_id, _, mask), stack_id in zip(usable, stack_ids, strict=True)
    ]
    return stack_ids, sync(connection, tables.outlines, ["lesion_id", "stack_id"], rows)


def _withdraw_emptied(connection: Connection, source_id: int, said: list[Statement], targets: list[Target]) -> None:
    """Remove this manifest's labels where a cell is empty. Another row of the same lesion stores its own again."""
    labels = tables.labels
    for target in targets:
        own = labels.delete().filter_by(origin=str(source_id), task=target.name)
        for batch in batches({each.subject(target) for each in said if each.row.cells.get(target.topic) == ""}):
            connection.execute(own.where(tuple_(labels.c.study_id, labels.c.lesion_code).in_(batch)))


def _yield_to(connection: Connection, source_id: int, lesion_ids: set[int]) -> None:
    """A lesion belongs to the manifest that named it last, so that a moved or copied manifest doubles nothing."""
    outlines = tables.outlines
    query = select(*outlines.c["id", "lesion_id"]).where(outlines.c.source_id != source_id, ~outlines.c.missing)
    others = connection.execute(query.execution_options(yield_per=5000))
    update_by_id(connection, outlines, {row.id: {"missing": True} for row in others if row.lesion_id in lesion_ids})
