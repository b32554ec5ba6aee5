"""The archive's studies and stacks as the planners see them, without their lists of files."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from db.tables import patients, sources, stacks, studies
from workers.imaging.geometry import Grid
from workers.imaging.phases import Phase


@dataclass(eq=False)
class Study:
    id: int
    uid: str
    patient: str
    accession: str
    date: str | None
    scanner: str
    protocol: str
    stacks: list["Stack"] = field(default_factory=list)


@dataclass(eq=False)
class Stack:
    """`phase` is its pass's. `facts` is what the assembling job found."""

    study: Study = field(repr=False)
    id: int
    content: str
    series_uid: str
    acquisition: int | None
    description: str
    pass_number: int
    facts: dict[str, Any]
    root: str
    stored: tuple[str, str | None]
    phase: Phase = Phase.UNKNOWN
    evidence: str = ""

    @cached_property
    def grid(self) -> Grid:
        return Grid.from_json(self.facts["grid"])

    @property
    def folder(self) -> PurePosixPath:
        return PurePosixPath(self.root, self.facts["folder"])

    def __str__(self) -> str:
        return f"stack {self.id} (study {self.study.id}, pass {self.pass_number}, {self.phase})"


def load_catalogue(connection: Connection, *among: ColumnElement[bool]) -> list[Study]:
    """Each study's stacks are in the order of their passes, and a pass's best reconstruction comes first."""
    query = (
        select(studies.c.id, studies.c.code, patients.c.code, *studies.c["accession", "date", "scanner", "protocol"])
        .add_columns(*stacks.c["id", "content", "series_uid", "acquisition", "description", "pass_number", "facts"])
        .add_columns(sources.c.root, stacks.c.phase, stacks.c.evidence)
        .select_from(stacks.join(studies).join(patients).join(sources))
        .where(~stacks.c.missing, stacks.c.facts.is_not(None), *among)
        .order_by(studies.c.id)
    )
    found: dict[int, Study] = {}
    for row in connection.execute(query):
        study = found.setdefault(row[0], Study(*row[:7]))
        study.stacks.append(Stack(study, *row[7:-2], stored=(row[-2], row[-1])))  # type: ignore[misc]
    for study in found.values():
        study.stacks.sort(key=lambda stack: (stack.pass_number, stack.facts["rank"]))
    return list(found.values())
