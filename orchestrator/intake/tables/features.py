"""Any table of features with a column to predict."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hepaflow.orchestrator.intake.tables import cells
from hepaflow.orchestrator.intake.tables.sheets import Columns, Row, bare, sheet_rows
from hepaflow.orchestrator.targets import HCC
from hepaflow.workers.errors import InputError
from hepaflow.workers.learning.statistics import Array

# Numbers that are no features. An id that grew with the date of diagnosis would give the answer away.
_BOOKKEEPING = re.compile(
    r"(patient|subject|case|study|lesion|series|stack|image)?(id|uid|number|no)|patient|mrn|accession(number)?|index"
    r"|row|split|fold|diagnosis|bdtt|label|target|unnamed\d+|diagnostics.*"
)
_EMPTY = {"", "na", "n/a", "#n/a", "nan", "null", "none"}
_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_FRACTION = re.compile(r"[-+]?\d*[.,]0*[1-9]\d*([eE][-+]?\d+)?")


@dataclass(frozen=True)
class FeatureTable:
    """An empty cell is NaN. `notes` say how the table was read."""

    names: list[str]
    values: Array
    labels: Array
    patients: Array
    notes: list[str]


def read_features(path: Path, target: str, positive: str | None, patient: str | None) -> FeatureTable:
    ids = (patient,) if patient else ("patient_id", "patient", "subject_id")
    spellings = {target: (), ids[0]: ids[1:]}
    columns = Columns(spellings, ((target,), *([(patient,)] if patient else [])), keeps_others=True)
    numbers, rows, unlabelled = _Numbers(), list[Row](), 0
    for row in sheet_rows(path, columns):
        if row[target]:
            if not rows:
                plain_id = next(
                    (name for name, text in row.others.items() if bare(name) == "id" and _is_bookkeeping(name, text)),
                    "",
                )
            numbers.add(row)
            rows.append(
                Row(
                    row.place,
                    {
                        "diagnosis": row[target],
                        "patient": row[ids[0]] if ids[0] in row.cells else row.others.get(plain_id, ""),
                    },
                )
            )
        else:
            unlabelled += 1
    names, values, dropped = numbers.table(path)
    grouped = any(row["patient"] for row in rows)
    if lacking := next((row for row in rows if grouped and not row["patient"]), None):
        raise InputError("value-missing", f"{lacking.place} names no patient.", "Fill it in, or remove the row.")
    owners: dict[str, int] = {}
    patients = np.array([owners.setdefault(row["patient"] or row.place, len(owners)) for row in rows])
    labels = _labels(rows, target, positive)
    notes = [
        f"Read {len(rows):,} rows of {len(owners):,} patients, {labels.sum():,} positive, and {len(names):,} features."
    ]
    notes += [] if grouped else ["No column names the patient, so each row is taken for another. See --patient."]
    notes += [f"Not features: {', '.join(dropped[:12])}{' and more' * (len(dropped) > 12)}."] if dropped else []
    notes += [f"Left out: {unlabelled:,} rows with no {target}."] if unlabelled else []
    notes += [f"{empty:,} empty cells get their fold's median."] if (empty := np.isnan(values).sum()) else []
    return FeatureTable(names, values, labels, patients, notes)


def _is_bookkeeping(name: str, first_cell: str) -> bool:
    """A column `Id` with fractions is the co-occurrence matrix's inverse difference."""
    return bool(_BOOKKEEPING.fullmatch(bare(name))) and not (bare(name) == "id" and _FRACTION.fullmatch(first_cell))


def _labels(rows: list[Row], target: str, positive: str | None) -> Array:
    if positive is not None:
        return np.array([cells.plain(row["diagnosis"]) == cells.plain(positive) for row in rows])
    try:
        return np.array([*map(cells.answers_of(HCC), rows)], bool)
    except InputError:
        values = ", ".join(f'"{value}"' for value, _ in Counter(row["diagnosis"] for row in rows).most_common(6))
        raise InputError("value-unknown", f"{target} has the values {values}.", "Name one with --positive.") from None


class _Numbers:
    """Turns each row into numbers at once, so that a large table is never held as text."""

    def __init__(self) -> None:
        self._names: list[str] = []
        self._kept: list[int] = []
        self._rows: list[Array] = []
        self._words: dict[int, str] = {}
        self._marks: dict[str, str] = {}

    def add(self, row: Row) -> None:
        if not self._rows:
            self._names = list(row.others)
            self._kept = [n for n, name in enumerate(self._names) if not _is_bookkeeping(name, row.others[name])]
        texts = list(row.others.values())
        texts = [texts[n] for n in self._kept]
        try:
            self._rows.append(np.array(texts, float))
            if "point" not in self._marks and any("." in text for text in texts):
                self._marks["point"] = row.place
        except ValueError:
            self._rows.append(np.array([self._number(row, n, text) for n, text in enumerate(texts)]))

    def _number(self, row: Row, column: int, text: str) -> float:
        if text.casefold() in _EMPTY:
            return np.nan
        comma = _COMMA.fullmatch(text := cells.digits(text))
        try:
            value = float(text.replace(",", ".") if comma else text)
        except ValueError:
            self._words.setdefault(column, f'{row.place}: {self._names[self._kept[column]]} "{text}"')
            return np.nan
        if comma or "." in text:
            mark = "point" if not comma else "either" if cells.MAYBE_THOUSANDS.fullmatch(text) else "comma"
            self._marks.setdefault(mark, f'{row.place} has "{text}"')
        return value

    def table(self, path: Path) -> tuple[list[str], Array, list[str]]:
        """With the names of the columns that are left out."""
        values = np.array(self._rows).reshape(len(self._rows), len(self._kept))
        comma = self._marks.get("comma") or self._marks.get("either")
        if comma and ("point" in self._marks or "comma" not in self._marks):
            reason = f"{comma}, and the table does not show whether that comma marks decimals or thousands."
            raise InputError("value-unknown", reason, "Save the numbers with a decimal point and no grouping.")
        numeric = ~np.isnan(values).all(axis=0)
        for column, place in self._words.items():
            if numeric[column]:
                raise InputError(
                    "value-unknown", f"{place} is not a number.", "Correct it, empty it, or remove the column."
                )
        if np.isinf(values).any():
            name = self._names[self._kept[int(np.isinf(values).any(axis=0).argmax())]]
            raise InputError("value-unknown", f"{name} has an infinite value.", "Correct it, or empty the cell.")
        if not numeric.any():
            raise InputError("table-unreadable", f"{path.name} has no column of numbers.", "Add the features.")
        names = [self._names[self._kept[n]] for n in np.flatnonzero(numeric)]
        return names, values[:, numeric], sorted(set(self._names) - set(names), key=self._names.index)
