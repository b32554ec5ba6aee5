"""The indexed files of one study. Each source only holds copies, so a study is the union of them all."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select

from hepaflow.db.enums import FileKind
from hepaflow.db.installation import Installation
from hepaflow.db.paths import disk_name, joined
from hepaflow.db.tables import files, folders, headers
from hepaflow.workers.errors import InputError
from hepaflow.workers.fingerprints import present_stamp
from hepaflow.workers.imaging.headers import Frame, Header
from hepaflow.workers.imaging.stacks import Slice, series_of

_FILES = (
    select(*files.c["id", "name", "stamp", "header_id", "record", "outcome", "kind"], *folders.c["path", "source_id"])
    .join_from(files, folders)
    .where(~files.c.missing)
)


@dataclass(frozen=True)
class StudyFiles:
    """`readable` has each file's row by its path on this node, the oldest source first.

    `changes` has, for each of the study's headers, the count of changes that this reading has seen.
    """

    headers: dict[int, Header]
    changes: dict[int, int]
    sources: set[int]
    readable: dict[str, Any]
    faulty: list[Any]

    @classmethod
    def of(cls, site: Installation, study_key: str) -> "StudyFiles":
        with site.engine.connect() as connection:
            found = connection.execute(headers.select().filter_by(study_key=study_key).order_by(headers.c.id)).all()
            shared = {row.id: Header.from_json(row.fields) for row in found}
            rows: Sequence[Any] = connection.execute(_FILES.where(files.c.header_id.in_(shared))).all()
        roots = {source_id: site.root(source_id) for source_id in {row.source_id for row in rows}}
        placed = sorted((row.source_id, disk_name(joined(row.path, row.name)), row) for row in rows)
        readable = {f"{roots[source]}/{path}": row for source, path, row in placed if row.kind != FileKind.FAULT}
        faulty = [row for _, _, row in placed if row.kind == FileKind.FAULT]
        return cls(shared, {row.id: row.changes for row in found}, {row.source_id for row in found}, readable, faulty)

    def gone_copies(self) -> set[str]:
        """A source that was not scanned today may have lost a file. Another source's copy then stands in for it."""
        if len({row.source_id for row in self.readable.values()}) < 2:
            return set()
        gone = dict.fromkeys(path for path, row in self.readable.items() if present_stamp(path) != row.stamp)
        held, spare = {row.record[0][0] for path, row in self.readable.items() if path not in gone}, set()
        for path in gone:
            if (sop_uid := self.readable[path].record[0][0]) in held:
                spare.add(path)
            held.add(sop_uid)
        return spare

    def slices(self, without: set[str]) -> Iterator[Slice]:
        for path, row in self.readable.items():
            header = self.headers[row.header_id]
            for sop_uid, number, position, *rest in () if path in without else row.record:
                yield Slice(path, header, Frame(sop_uid, number, tuple(position), *rest))

    def damaged(self) -> Mapping[str, InputError]:
        """The series with a file that cannot be read, unless another source holds as many of its files unharmed."""
        if not self.faulty:
            return {}

        def copy(row: Any) -> tuple[str, int]:
            return series_of(self.headers[row.header_id]), row.source_id

        sizes = Counter(map(copy, [*self.readable.values(), *self.faulty]))
        faults = {copy(row): InputError(row.outcome, *row.record) for row in self.faulty}
        unharmed = Counter[str]()
        for series, source_id in sizes.keys() - faults.keys():
            unharmed[series] = max(unharmed[series], sizes[series, source_id])
        return {series: fault for (series, source), fault in faults.items() if sizes[series, source] > unharmed[series]}
