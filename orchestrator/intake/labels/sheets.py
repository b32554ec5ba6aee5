"""Joining label sheets to studies."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, func, select, tuple_

from hepaflow.db.problems import Problem
from hepaflow.db.queries import HAS_FILES, LIVE_OUTLINES, trusted
from hepaflow.db.rows import batches, digest
from hepaflow.db.tables import labels, lesions, markings, outlines, patients, reviews, stacks, studies
from hepaflow.orchestrator.intake.labels.clinical import store_clinical
from hepaflow.orchestrator.intake.labels.labelling import Labelling, Statement, store_statements
from hepaflow.orchestrator.intake.tables.dates import day_first, read_date
from hepaflow.orchestrator.intake.tables.sheets import Columns, Row, read_sheet
from hepaflow.orchestrator.targets import Target
from hepaflow.workers.errors import InputError

_EVENTS = "diagnosis", "pathology", "path", "histology", "biopsy", "surgery", "operation", "resection", "report"
_COLUMNS = Columns(
    {
        "patient_id": ("patient", "mrn", "patient_number", "subject_id", "id"),
        "accession": ("accession_number", "accession_no"),
        "study_uid": ("study_instance_uid", "study_id"),
        "lesion_id": ("lesion",),
        "date": tuple(name for event in (*_EVENTS, "study", "scan") for name in (f"{event}_date", f"date_of_{event}")),
        "split": (),
    },
    needed=(("patient_id", "accession", "study_uid"),),
    keeps_others=True,
)
_IDS = _COLUMNS.needed[0]


def read_labels(path: Path, targets: list[Target], needs_target: bool = True) -> list[Row]:
    headers = {target.topic: target.column for target in targets}
    return read_sheet(
        path, replace(_COLUMNS, needed=(_IDS, tuple(headers)) if needs_target else (_IDS,), headers=headers)
    )


class _Studies:
    def __init__(self, connection: Connection, window_days: int) -> None:
        self._window = timedelta(window_days)
        query = select(studies.c.id, studies.c.patient_id.label("owner"), patients.c.code.label("patient_id"))
        query = query.add_columns(studies.c.accession, studies.c.code.label("study_uid"), studies.c.date)
        live = studies.c.id.in_(select(stacks.c.study_id).where(~stacks.c.missing))
        marked = studies.c.id.in_(select(markings.c.study_id).where(~markings.c.missing))
        self._by: dict[tuple[str, str], list[Any]] = defaultdict(list)
        for study in connection.execute(query.join_from(studies, patients).where(live | marked | HAS_FILES)):
            for column in _IDS:
                self._by[column, getattr(study, column) or ""].append(study)
        self._without_zeros = {(column, value.lstrip("0")) for column, value in self._by}

    def of(self, row: Row, order: bool | None) -> list[Any]:
        if not (given := [column for column in _IDS if row[column]]):
            raise InputError("value-missing", "The row names no patient or study.", "Fill in its id, or remove it.")
        found = [
            s for s in self._by.get((given[-1], row[given[-1]]), []) if all(getattr(s, c) == row[c] for c in given)
        ]
        if not found:
            raise self._unmatched(row, given)
        if len(found) == 1 and (given != ["patient_id"] or not row["date"]):
            return found
        if not row["date"] or len({study.owner for study in found}) > 1:
            remedy = "Add a date, or a study_uid."
            raise InputError("label-ambiguous", f"The row fits {len(found)} studies, and does not say which.", remedy)
        last = read_date(row["date"], order)
        dated = [s for s in found if s.date and str(last - self._window) <= s.date <= str(last)]
        if not dated:
            dates = ", ".join(sorted(study.date or "no date" for study in found))
            reason = f"No study ({dates}) lies in the {self._window.days} days up to {last}."
            raise InputError("label-out-of-window", reason, "Check the date, name the study, or set label_window_days.")
        return dated

    def _unmatched(self, row: Row, given: list[str]) -> InputError:
        for column in given:
            if (column, row[column]) not in self._by and (column, row[column].lstrip("0")) in self._without_zeros:
                reason = f'{column} "{row[column]}" matches only without leading zeros.'
                return InputError(
                    "zeros-lost", reason, "A spreadsheet may have dropped leading zeros: format ids as text."
                )
        ids = " and ".join(f'{column} "{row[column]}"' for column in given)
        return InputError("label-unmatched", f"No study has {ids}.", "Compare it with `hepaflow export stacks`.")


def labelled_studies(connection: Connection, sheets: Iterable[list[Row]], days: int) -> set[int]:
    """Those that have a label, or that a row of the sheets names."""
    known, found = _Studies(connection, days), set(connection.scalars(select(labels.c.study_id)))
    for rows in sheets:
        order = day_first(row["date"] for row in rows)
        for row in rows:
            with contextlib.suppress(InputError):  # `store_sheets` makes it a problem.
                found.update(study.id for study in known.of(row, order))
    return found


def store_sheets(connection: Connection, sheets: list[list[Row]], targets: list[Target], days: int) -> Labelling:
    """The sheets are in the order given. A later one speaks for every id that it answers for."""
    known, result = _Studies(connection, days), Labelling([], Counter())
    drawn: dict[int, set[str]] = defaultdict(set)
    query = select(lesions.c.study_id, lesions.c.code).where(~lesions.c.automatic | trusted(connection))
    for study_id, code in connection.execute(
        query.where(lesions.c.id.in_(select(outlines.c.lesion_id).select_from(LIVE_OUTLINES)))
    ):
        drawn[study_id].add(code)
    matched = set()
    for rows, order in zip(
        _still_standing(sheets, targets), (day_first(r["date"] for r in rows) for rows in sheets), strict=True
    ):
        statements = []
        for row in rows:
            try:
                for study in known.of(row, order):
                    matched.add(study.id)
                    if row["lesion_id"] and drawn[study.id] and row["lesion_id"] not in drawn[study.id]:
                        reason = f"The study's lesions are {', '.join(sorted(drawn[study.id]))}."
                        remedy = "Use a lesion_id from `hepaflow export lesions`."
                        result.problems.append(Problem(row.place, "label-unmatched", reason, remedy, study.id))
                    else:
                        statements.append(Statement(row, study.owner, study.id, row["lesion_id"], _origin(row)))
            except InputError as error:
                if not row.is_copy:
                    result.problems.append(Problem.of(row.place, error))
        _withdraw(connection, rows, statements, drawn, targets)
        store_clinical(connection, statements)
        labelling = store_statements(connection, statements, targets)
        result.problems.extend(labelling.problems)
        result.readings.update(labelling.readings)
    result.problems.extend(_without_rows(connection, sheets, targets))
    matched.update(
        connection.scalars(select(reviews.c.study_id).where(reviews.c.topic.in_([each.topic for each in targets])))
    )
    for study_id in {key for key in drawn if drawn[key]} - matched - set(connection.scalars(select(labels.c.study_id))):
        remedy = "Nothing, if its diagnosis is not known: it is predicted on, but not learned from."
        result.problems.append(
            Problem(f"study {study_id}", "no-label", "No row of a label sheet matches it.", remedy, study_id)
        )
    return result


def _without_rows(connection: Connection, sheets: list[list[Row]], targets: list[Target]) -> Iterator[Problem]:
    """A label outlasts its row. That is wrong where the row's id was mistyped, and has been corrected since."""
    held, columns = {_origin(row) for rows in sheets for row in rows}, {each.name: each.column for each in targets}
    from_sheets = func.length(labels.c.origin) == len(digest())  # A manifest's labels have its source's id.
    for label in connection.execute(labels.select().where(from_sheets, labels.c.task.in_(columns))):
        if label.origin not in held:
            reason = f"Its {columns[label.task]} came from a row that no sheet holds any more. It is still used."
            remedy = "If it is right, put the row back. If it is not, add a row for this study that says unknown."
            yield Problem(f"study {label.study_id}", "label-row-gone", reason, remedy, label.study_id)


def _origin(row: Row) -> str:
    return digest([row[column] for column in (*_IDS, "lesion_id")])


def _answers(row: Row, targets: list[Target]) -> set[tuple[str, str]]:
    origin = _origin(row)
    return {(origin, target.name) for target in targets if row[target.topic]}


def _still_standing(sheets: list[list[Row]], targets: list[Target]) -> list[list[Row]]:
    """Each sheet without the answers that a later one replaces."""
    later: set[tuple[str, str]] = set()
    standing, topics = sheets[-1:], {target.name: target.topic for target in targets}
    for newer, rows in pairwise(reversed(sheets)):
        later.update(*(_answers(row, targets) for row in newer))
        kept = []
        for row in rows:
            replaced = (answers := _answers(row, targets)) & later
            if not replaced or replaced != answers:
                kept.append(replace(row, cells=row.cells | {topics[name]: "" for _, name in replaced}))
        standing.append(kept)
    return standing[::-1]


def withdraw_emptied(connection: Connection, before: list[Row], now: list[Row], targets: list[Target]) -> None:
    """Emptying a cell takes its label back. Leaving out its row or its column does not."""
    answered = {(*answer, row["date"]) for row in before for answer in _answers(row, targets)}
    emptied = {
        (_origin(row), target.name)
        for row in now
        for target in targets
        if row.cells.get(target.topic) == "" and (_origin(row), target.name, row["date"]) in answered
    }
    for batch in batches(emptied):
        connection.execute(labels.delete().where(tuple_(labels.c.origin, labels.c.task).in_(batch)))


def _withdraw(
    connection: Connection, rows: list[Row], said: list[Statement], drawn: dict[int, set[str]], targets: list[Target]
) -> None:
    """Remove what these rows said before, such as a label on the study that a wrong date led to.

    A study's label also replaces what another source said of its only lesion.
    """
    answered = set().union(*(_answers(row, targets) for row in rows))
    restated = {(each.study_id, each.origin) for each in said}
    sole = (each for each in said if not each.lesion_code and len(drawn[each.study_id]) == 1)
    whole = {(each.study_id, target.name) for each in sole for target in targets if each.row[target.topic]}
    stale = [
        row.id
        for row in connection.execute(labels.select())
        if (row.study_id, row.origin) not in restated
        and ((row.origin, row.task) in answered or (row.lesion_code and (row.study_id, row.task) in whole))
    ]
    for batch in batches(stale):
        connection.execute(labels.delete().where(labels.c.id.in_(batch)))
