"""The studies that the detector sees: each one's venous stack or its pictures, with its marks, label and split."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, select

from hepaflow.db import reviews
from hepaflow.db.enums import Task, Topic
from hepaflow.db.rows import digest, number_of
from hepaflow.db.tables import labels, markings, patients, splits, stacks, studies
from hepaflow.workers.imaging.phases import Phase

if TYPE_CHECKING:  # It would bring SciPy into every export.
    from hepaflow.workers.imaging.boxes import Marks


@dataclass(frozen=True)
class Scan:
    """`id` is the study's. `inputs` changes whenever its images may have. `group` is as a lesion's."""

    id: int
    patient_id: int
    group: int
    split: str | None
    label: bool | None
    clinical: dict[str, float]
    inputs: str
    stack_id: int | None
    pictures: list[Any]
    marks: "Marks"
    has_ducts: bool

    @property
    def complete(self) -> bool:
        """Whether a slice without a box is known to be empty."""
        return self.marks["complete"] or (self.label is False and not self.has_ducts)

    @property
    def lesson(self) -> list[Any]:
        """What a detector learns from it, in short."""
        return [self.id, digest(self.marks), self.label]

    def inputs_for(self, phases: str) -> str:
        return self.inputs


def load_scans(connection: Connection, study_id: int | None = None) -> list[Scan]:
    """Of all studies, or of one."""
    corrected = reviews.answers(connection, Topic.BDTT)
    live = select(*stacks.c["id", "study_id", "content", "phase"]).where(~stacks.c.missing)
    live = live.where(stacks.c.study_id == study_id) if study_id else live
    contents, venous = {}, {}
    for stack in connection.execute(live.order_by(stacks.c.pass_number.desc(), stacks.c.id.desc())):
        contents[stack.id] = stack.content
        if stack.phase == Phase.VENOUS:
            venous[stack.study_id] = stack.id
    query = (
        select(*studies.c["id", "patient_id", "clinical"], splits.c.split, labels.c.value, patients.c.key)
        .add_columns(*markings.c["stack_id", "pictures", "marks", "has_ducts"])
        .join_from(studies, patients)
        .outerjoin(splits, splits.c.patient_id == studies.c.patient_id)
        .outerjoin(labels, (labels.c.study_id == studies.c.id) & (labels.c.task == Task.BDTT))
        .outerjoin(markings, (markings.c.study_id == studies.c.id) & ~markings.c.missing)
    )
    query, scans = query.where(studies.c.id == study_id) if study_id else query, []
    for row in connection.execute(query.order_by(patients.c.key, studies.c.key)):
        stack_id = None if row.pictures else row.stack_id or venous.get(row.id)
        if row.pictures or stack_id in contents:
            inputs = digest(row.pictures or contents[stack_id])
            known = row.id, row.patient_id, number_of(row.key), row.split, corrected.get(row.id, row.value)
            marks: Any = row.marks or {"slices": {}, "regions": [], "complete": False}
            scans.append(
                Scan(*known, row.clinical or {}, inputs, stack_id, row.pictures or [], marks, bool(row.has_ducts))
            )
    return scans
