"""Storing what a table's rows say about studies and lesions: their labels, and their patients' splits."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from sqlalchemy import Connection, select

from hepaflow.db.enums import Level, Split
from hepaflow.db.problems import Problem
from hepaflow.db.rows import batches, insert_new, upsert
from hepaflow.db.tables import labels, splits
from hepaflow.orchestrator.intake.tables import cells
from hepaflow.orchestrator.intake.tables.sheets import Row
from hepaflow.orchestrator.targets import Target
from hepaflow.workers.errors import InputError

Readings = Counter[tuple[str, str, bool]]
"""The rows of each (column, word, meaning), so that the user can check the mapping."""


@dataclass(frozen=True, slots=True)
class Statement:
    """A row about a study, or with `lesion_code` about one of its lesions."""

    row: Row
    patient_id: int
    study_id: int
    lesion_code: str
    origin: str

    def subject(self, target: Target) -> tuple[int, str]:
        """The study and the lesion's code that its label for the target is stored under."""
        return self.study_id, self.lesion_code if target.level is Level.LESION else ""


@dataclass(frozen=True)
class Labelling:
    problems: list[Problem]
    readings: Readings


def store_statements(connection: Connection, statements: list[Statement], targets: list[Target]) -> Labelling:
    result = Labelling([], Counter())
    unplaced = _store_splits(connection, statements, result.problems)
    said: dict[tuple[int, str, str], list[tuple[Statement, bool | None]]] = defaultdict(list)
    for target in targets:
        answer, column = cells.answers_of(target), target.topic
        for statement in (each for each in statements if each.row[column]):
            try:
                if (value := answer(statement.row)) is not None:
                    result.readings[column, cells.plain(statement.row[column]), value] += 1
            except InputError as error:
                value = None
                result.problems.append(Problem.of(statement.row.place, error, study_id=statement.study_id))
            said[*statement.subject(target), target.name].append((statement, value))

    rows, withdrawn, columns = [], [], {target.name: target.column for target in targets}
    for (study_id, lesion_code, task), answers in said.items():
        values, first = {value for _, value in answers}, answers[0][0]
        if values >= {True, False}:
            result.problems.extend(_conflict(columns[task], [statement for statement, _ in answers]))
        key = {"study_id": study_id, "lesion_code": lesion_code, "task": task}
        if values in ({True}, {False}) and first.patient_id not in unplaced:
            rows.append(key | {"value": values.pop(), "origin": first.origin})
        else:
            withdrawn.append(key)
    # A label that is now in doubt must not live on from an earlier sheet.
    for key in withdrawn:
        connection.execute(labels.delete().filter_by(**key))
    for batch in batches(rows):
        upsert(connection, labels, ["study_id", "lesion_code", "task"], batch)
    return result


def _store_splits(connection: Connection, statements: list[Statement], problems: list[Problem]) -> set[int]:
    """Returns the new patients whose split is unclear. Their labels wait, since a split is for ever."""
    stored: dict[int, str] = dict(connection.execute(select(splits)).all())
    asked: dict[int, list[tuple[Statement, Split | None]]] = defaultdict(list)
    for statement in statements:
        try:
            if split := cells.split(statement.row):
                asked[statement.patient_id].append((statement, split))
        except InputError as error:
            asked[statement.patient_id].append((statement, None))
            problems.append(Problem.of(statement.row.place, error, study_id=statement.study_id))

    new, unplaced = [], set()
    for patient_id, wishes in asked.items():
        values = {split for _, split in wishes}
        if patient_id in stored:
            reason = f"The patient is in {stored[patient_id]}, and a patient never moves."
            remedy = "Put the split back, or start a new workspace."
            moves = (statement for statement, split in wishes if split not in (None, stored[patient_id]))
            problems += (Problem(move.row.place, "split-moved", reason, remedy, move.study_id) for move in moves)
        elif len(values) == 1 and None not in values:
            new.append({"patient_id": patient_id, "split": values.pop()})
        else:
            unplaced.add(patient_id)
            if len(values - {None}) > 1:
                problems += _conflict("split", [statement for statement, _ in wishes])
    insert_new(connection, splits, new)
    return unplaced


def _conflict(column: str, statements: list[Statement]) -> Iterable[Problem]:
    rows = [statement.row for statement in statements]
    return (replace(disagreement(column, rows, each.row), study_id=each.study_id) for each in statements)


def disagreement(column: str, rows: list[Row], row: Row) -> Problem:
    places = ", ".join(each.place.rpartition(" ")[2] for each in rows[:10])
    return Problem(row.place, "rows-disagree", f"Rows {places} disagree on the {column}.", "Correct the wrong one.")
