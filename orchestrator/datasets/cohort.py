"""The lesions that models see: those with features in a named phase, with their labels and splits."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, select

from hepaflow.db import reviews
from hepaflow.db.enums import Task, Topic
from hepaflow.db.problems import Problem
from hepaflow.db.queries import REJECTED, TRUSTED
from hepaflow.db.rows import number_of
from hepaflow.db.tables import features, labels, lesions, outlines, patients, splits, stacks, studies
from hepaflow.workers.imaging.phases import MODELLED
from hepaflow.workers.learning.statistics import patients_by_class


@dataclass(slots=True)
class Lesion:
    """`vectors` maps each phase to its extraction job. `label` is None unless it may be learned from or scored.

    Row ids owe their order to whichever job ended first. So folds and resamples go by `group`, which comes from the
    patient's own id, and by `rank` within it. The same data then give the same model anywhere.
    """

    id: int
    patient_id: int
    study_id: int
    split: str | None
    group: int
    rank: int
    label: bool | None = None
    vectors: dict[str, int] = field(default_factory=dict)

    def vectors_in(self, phases: Sequence[str]) -> list[int]:
        return [self.vectors[phase] for phase in phases]

    def inputs_for(self, phases: str) -> str | None:
        """What a prediction by a model of those phases is stored under. None if it lacks one."""
        needed = phases.split("+")
        return "+".join(map(str, self.vectors_in(needed))) if self.vectors.keys() >= set(needed) else None


@dataclass(frozen=True)
class Cohort:
    lesions: list[Lesion]
    problems: list[Problem]

    def labelled(self, split: str, phases: Iterable[str] = ()) -> list[Lesion]:
        needed = set(phases)
        found = (x for x in self.lesions if x.split == split and x.label is not None and x.vectors.keys() >= needed)
        return sorted(found, key=lambda lesion: (lesion.group, lesion.rank))


def patients_of_each_class(members: Sequence[Lesion]) -> tuple[int, int]:
    return patients_by_class(np.array([x.label for x in members], bool), np.array([x.patient_id for x in members]))


def load_cohort(connection: Connection, *among: ColumnElement[bool]) -> Cohort:
    """Of all studies, or of some."""
    query = (
        select(
            *lesions.c["id", "study_id", "code", "automatic"], TRUSTED, REJECTED, studies.c.patient_id, splits.c.split
        )
        .add_columns(
            stacks.c.phase, stacks.c.content, features.c.job_id, features.c.digest, patients.c.key, studies.c.key
        )
        .select_from(
            outlines.join(lesions).join(studies).join(patients).join(stacks, outlines.c.stack_id == stacks.c.id)
        )
        .outerjoin(features, features.c.job_id == outlines.c.job_id)
        .outerjoin(splits, splits.c.patient_id == studies.c.patient_id)
        .where(~outlines.c.missing, *among)
        .order_by(studies.c.patient_id, lesions.c.id)
    )
    stored = connection.execute(labels.select().join(studies).where(labels.c.task == Task.HCC, *among)).all()
    drawn: dict[int, dict[str, Lesion]] = {row.study_id: {} for row in stored}
    found: dict[int, Lesion] = {}
    owners: dict[str, int] = {}
    copies: dict[int, int] = {}
    doubted: dict[int, bool] = {}
    for row in connection.execute(query.execution_options(yield_per=5000)):
        lesion_id, study_id, code, automatic, trusted, rejected, patient_id, split = row[:8]
        phase, content, job_id, digest, patient_key, study_key = row[8:]
        if job_id is None and study_id not in drawn and not rejected:
            continue
        if (lesion := found.get(lesion_id)) is None:
            order = number_of(patient_key), number_of(study_key + code)
            lesion = found[lesion_id] = Lesion(lesion_id, patient_id, study_id, split and sys.intern(split), *order)
        if not trusted:
            doubted[lesion_id] = rejected
        # A mask that someone drew shows that there is a lesion, even if it is rejected. A segmenter's does not.
        if study_id in drawn and not (automatic and rejected):
            drawn[study_id][code] = lesion
        if job_id is not None and not rejected:
            if phase in MODELLED:
                lesion.vectors[sys.intern(phase)] = job_id
            # Equal features give away the same images even under new UIDs or in another format.
            for mark in content, digest:
                if (owner := owners.setdefault(mark, patient_id)) != patient_id:
                    copies[lesion_id] = owner

    corrected = {key: value for key, value in reviews.answers(connection, Topic.DIAGNOSIS).items() if key in found}
    problems = list(_apply_labels(stored, drawn, doubted.keys() | corrected.keys()))
    for lesion_id, label in (corrected | dict.fromkeys(doubted)).items():
        found[lesion_id].label = label
    for lesion in (found[key] for key, rejected in doubted.items() if rejected):
        reason, remedy = "A person has rejected its mask.", "Give another mask, or undo that on the study's page."
        problems.append(Problem(f"lesion {lesion.id}", "mask-rejected", reason, remedy, lesion.study_id, lesion.id))
    for lesion_id, owner in copies.items():
        lesion = found[lesion_id]
        lesion.label = None
        reason = f"Its images are also filed under patient {owner}, so it is neither trained on nor scored."
        remedy = "Give both the same patient id, or remove one."
        problems.append(Problem(f"lesion {lesion_id}", "same-images", reason, remedy, lesion.study_id, lesion_id))
    return Cohort([lesion for lesion in found.values() if lesion.vectors], problems)


def _apply_labels(stored: Sequence[Any], drawn: dict[int, dict[str, Lesion]], settled: set[int]) -> Iterable[Problem]:
    """A study's diagnosis labels a lesion only if it is the only one: an HCC patient's cyst is not HCC.

    The `settled` lesions need no label from a sheet.
    """
    for row in stored:
        if lesion := drawn[row.study_id].get(row.lesion_code):
            lesion.label = row.value
    for row in stored:
        own = list(drawn[row.study_id].values())
        if not row.lesion_code and any(lesion.label is None and lesion.id not in settled for lesion in own):
            if len(own) == 1:
                own[0].label = row.value
            else:
                reason = f"The diagnosis names no lesion, and the study has {len(own)}."
                remedy = "Add lesion_id to the label sheet, as `hepaflow export lesions` shows it."
                yield Problem(f"study {row.study_id}", "label-needs-lesion", reason, remedy, row.study_id)
