"""The studies that the detector sees: each one's venous stack or its pictures, with its marks, label and split."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, select

from hepaflow.db.rows import digest, number_of
from hepaflow.db.tables import markings, patients, splits, stacks, studies
from hepaflow.orchestrator.datasets.cohort import Sample
from hepaflow.workers.imaging.phases import Phase

if TYPE_CHECKING:  # It would bring SciPy into every export.
    from hepaflow.workers.imaging.boxes import Marks


@dataclass(slots=True, kw_only=True)
class Scan(Sample):
    clinical: dict[str, float]
    stack_id: int | None
    pictures: list[Any]
    marks: "Marks"
    has_ducts: bool

    @property
    def complete(self) -> bool:
        """Whether a slice without a box is known to be empty."""
        return self.marks["complete"] or (self.label is False and not self.has_ducts)


def load_scans(connection: Connection, said: Mapping[int, bool | None], study_id: int | None = None) -> list[Scan]:
    """Of all studies, or of one. `said` has their labels."""
    live = select(*stacks.c["id", "study_id", "content", "phase", "key", "slices"]).where(~stacks.c.missing)
    live = live.where(stacks.c.study_id == study_id) if study_id else live
    by_id, venous = {}, {}
    for each in connection.execute(live.order_by(stacks.c.pass_number.desc(), stacks.c.id.desc())):
        by_id[each.id] = each
        if each.phase == Phase.VENOUS:
            venous[each.study_id] = each.id
    query = (
        select(*studies.c["id", "patient_id", "clinical"], splits.c.split, patients.c.key)
        .add_columns(*markings.c["stack_id", "pictures", "marks", "has_ducts"])
        .join_from(studies, patients)
        .outerjoin(splits, splits.c.patient_id == studies.c.patient_id)
        .outerjoin(markings, (markings.c.study_id == studies.c.id) & ~markings.c.missing)
    )
    query, scans = query.where(studies.c.id == study_id) if study_id else query, list[Scan]()
    for row in connection.execute(query.order_by(patients.c.key, studies.c.key)):
        stack_id = None if row.pictures else row.stack_id or venous.get(row.id)
        if row.pictures or stack_id in by_id:
            marks: Any = row.marks or {"slices": {}, "regions": [], "complete": False}
            stack = by_id.get(stack_id)
            scan = Scan(
                row.id,
                None,
                row.patient_id,
                row.split,
                number_of(row.key),
                len(scans),
                said.get(row.id),
                clinical=row.clinical or {},
                stack_id=stack_id,
                pictures=row.pictures or [],
                marks=marks,
                has_ducts=bool(row.has_ducts),
            )
            scan.inputs[Phase.VENOUS] = digest(stack.content if stack else row.pictures)
            scan.contents[Phase.VENOUS] = digest(digest(marks), (stack.key, stack.slices) if stack else row.pictures)
            scans.append(scan)
    return scans
