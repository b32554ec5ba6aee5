"""The archive's studies and stacks as the planners see them, without their lists of files."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, select

from hepaflow.db.tables import patients, sources, stacks, studies
from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.phases import Phase


@dataclass(eq=False, slots=True)
class Study:
    """It `is_whole` if none of its stacks had to be left out."""

    id: int
    uid: str
    patient: str
    accession: str
    date: str | None
    scanner: str
    protocol: str
    is_whole: bool
    stacks: list["Stack"] = field(default_factory=list)

    @property
    def passes(self) -> list["Stack"]:
        """The best reconstruction of each."""
        return list({stack.pass_number: stack for stack in reversed(self.stacks)}.values())[::-1]


@dataclass(eq=False, slots=True)
class Stack:
    """`phase` is its pass's, and `rank` its place among that pass's reconstructions.

    `by_headers` and `stored` are each a phase with its evidence: what the files say, and what the last run decided.
    `reading` is what its pixels add to that.
    """

    study: Study = field(repr=False)
    id: int
    content: str
    series_uid: str
    acquisition: int | None
    description: str
    pass_number: int
    rank: int
    time: float | None
    shares_series: bool
    frame_of_reference: str
    lattice: tuple[Any, ...]
    root: str
    inner_folder: str
    by_headers: tuple[Phase, str]
    stored: tuple[Phase, str | None]
    reading: dict[str, Any] | None
    phase: Phase = Phase.UNKNOWN
    evidence: str = ""

    @property
    def grid(self) -> Grid:
        """Made anew, since one that has been used holds arrays, and a run holds every stack."""
        return Grid(*self.lattice)

    @property
    def folder(self) -> PurePosixPath:
        return PurePosixPath(self.root, self.inner_folder)

    @property
    def is_early(self) -> bool:
        return bool(self.reading and self.reading.get("early"))

    def __str__(self) -> str:
        return f"stack {self.id} (study {self.study.id}, pass {self.pass_number}, {self.phase})"


def load_catalogue(connection: Connection, *among: ColumnElement[bool]) -> list[Study]:
    """Each study's stacks are in the order of their passes, and a pass's best reconstruction comes first."""
    query = (
        select(stacks.c.study_id, studies.c.code.label("uid"), patients.c.code.label("patient"), sources.c.root)
        .add_columns(*studies.c["accession", "date", "scanner", "protocol"])
        .add_columns(*stacks.c["id", "content", "series_uid", "acquisition", "description", "pass_number"])
        .add_columns(*stacks.c["facts", "phase", "evidence", "reading"])
        .select_from(stacks.join(studies).join(patients).join(sources))
        .where(~stacks.c.missing, stacks.c.facts.is_not(None), *among)
        .order_by(studies.c.id)
    )
    found: dict[int, Study] = {}
    shared = cache(lambda value: value)  # Most descriptions, spacings and the like recur, and are held once.
    for row in connection.execute(query.execution_options(yield_per=1000)):
        if (study := found.get(row.study_id)) is None:
            protocol = shared(row.scanner), shared(row.protocol), row.facts["study_is_whole"]
            study = found[row.study_id] = Study(row.study_id, row.uid, row.patient, row.accession, row.date, *protocol)
        study.stacks.append(_stack(study, row, shared))
    for study in found.values():
        study.stacks.sort(key=lambda stack: (stack.pass_number, stack.rank))
    return list(found.values())


def _stack(study: Study, row: Row[Any], shared: Callable[[Any], Any]) -> Stack:
    facts, grid = row.facts, Grid.from_json(row.facts["grid"])
    return Stack(
        study=study,
        id=row.id,
        content=row.content,
        series_uid=row.series_uid,
        acquisition=row.acquisition,
        description=shared(row.description),
        pass_number=row.pass_number,
        rank=facts["rank"],
        time=facts["time"],
        shares_series=facts["shares_series"],
        frame_of_reference=shared(facts["frame_of_reference"]),
        lattice=(grid.shape, shared(grid.spacing), grid.origin, shared(grid.direction)),
        root=shared(row.root),
        inner_folder=facts["folder"],
        by_headers=shared((Phase(facts["phase"]), facts["evidence"])),
        stored=shared((Phase(row.phase), row.evidence)),
        reading=row.reading,
    )
