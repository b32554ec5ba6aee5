"""The lesions that models see: those with features in a named phase, with their labels and splits."""

import math
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, select

from hepaflow.db import reviews
from hepaflow.db.enums import Level, MaskVerdict, Split
from hepaflow.db.features import load_feature
from hepaflow.db.problems import Problem
from hepaflow.db.queries import REJECTED, trusted
from hepaflow.db.rows import number_of, setting
from hepaflow.db.tables import features, labels, lesions, outlines, patients, recipes, splits, stacks, studies
from hepaflow.orchestrator.datasets.origins import confounded_origin
from hepaflow.orchestrator.targets import Target, stored_targets
from hepaflow.workers.imaging.phases import MODELLED
from hepaflow.workers.learning.statistics import patients_by_class

LEAST_INDEX = math.pi / 6 * 10**3
"""In cubic millimetres: a ball 10 mm across."""


@dataclass(slots=True)
class Sample:
    """A lesion, or with no `lesion_id` a study. `label` is None unless it may be learned from or measured on.

    For each phase, `inputs` names what a model reads, such as an extraction job, and `contents` is a digest of that
    which owes nothing to where the files lie. Row ids owe their order to whichever job ended first. So folds go by
    `group`, which comes from the patient's own id, and by `rank` within it: the same data give the same model anywhere.
    """

    study_id: int
    lesion_id: int | None
    patient_id: int
    split: str | None
    group: int
    rank: int = 0
    label: bool | None = None
    inputs: dict[str, Any] = field(default_factory=dict)
    contents: dict[str, str] = field(default_factory=dict)
    automatic: bool = False
    held_back: bool = False
    """It has a label, but training must not use it."""

    @property
    def id(self) -> int:
        return self.lesion_id or self.study_id

    def has(self, phases: Iterable[str]) -> bool:
        return all(map(self.inputs.__contains__, phases))

    def inputs_in(self, phases: Sequence[str]) -> list[Any]:
        return [self.inputs[phase] for phase in phases]

    def key_in(self, phases: Sequence[str]) -> str:
        """What a score from those phases is stored under."""
        return "+".join([str(self.inputs.get(phase)) for phase in phases])

    def content_in(self, phases: Sequence[str]) -> str:
        return "".join([self.contents.get(phase, "") for phase in phases])

    def problem(self, code: str, reason: str, remedy: str) -> Problem:
        subject = f"{'lesion' if self.lesion_id else 'study'} {self.id}"
        return Problem(subject, code, reason, remedy, self.study_id, self.lesion_id)


def labelled(samples: Iterable[Sample], split: str, phases: Sequence[str] = ()) -> list[Sample]:
    found = (each for each in samples if each.split == split and each.label is not None and each.has(phases))
    return sorted(found, key=lambda sample: (sample.group, sample.rank))


def patients_of_each_class(members: Sequence[Sample]) -> tuple[int, int]:
    return patients_by_class(np.array([x.label for x in members], bool), np.array([x.patient_id for x in members]))


class Cohort:
    """Of all studies, or of some."""

    def __init__(self, connection: Connection, *among: ColumnElement[bool]) -> None:
        self.targets, self.problems, self._among = stored_targets(connection), list[Problem](), among
        self._by_study: dict[int, dict[str, Sample]] = defaultdict(dict)
        self._unreviewed, self._rejected, self._copies = set[int](), set[int](), set[int]()
        accepted = select(lesions.c.id).join(studies).where(lesions.c.verdict == MaskVerdict.ACCEPTED, *among)
        self._accepted = set(connection.scalars(accepted))
        self.lesions = [lesion for lesion in self._load(connection) if lesion.inputs]
        of_lesions = (target for target in self.targets if target.level is Level.LESION)
        self._samples = {x.name: self._guarded(x, self._labelled_lesions(connection, x)) for x in of_lesions}

    def samples(self, connection: Connection, target: Target) -> list[Sample]:
        """With that target's labels. If it is one of studies, each study's largest lesion stands for it."""
        if target.name not in self._samples:
            self._samples[target.name] = self._guarded(target, list(self._index_lesions(connection, target)))
        return self._samples[target.name]

    def _guarded(self, target: Target, samples: list[Sample]) -> list[Sample]:
        members = labelled(samples, Split.TRAIN) if len({each.automatic for each in samples}) > 1 else []
        if found := confounded_origin([(each.automatic, bool(each.label)) for each in members]):
            for each in members:
                each.held_back = each.automatic == found.automatic
            remedy = "Give masks for both classes alike, or for neither."
            self.problems.append(
                Problem(f"task {target.name}", "origin-confounded", found.reason(target.title), remedy)
            )
        return samples

    def _load(self, connection: Connection) -> Iterable[Sample]:
        query = (
            select(
                *lesions.c["id", "study_id", "code", "automatic"], trusted(connection), REJECTED, studies.c.patient_id
            )
            .add_columns(splits.c.split, *stacks.c["phase", "content"], *features.c["job_id", "digest"])
            .add_columns(patients.c.key, studies.c.key)
            .select_from(outlines.join(lesions).join(studies).join(patients))
            .join(stacks, outlines.c.stack_id == stacks.c.id)
            .outerjoin(features, features.c.job_id == outlines.c.job_id)
            .outerjoin(splits, splits.c.patient_id == studies.c.patient_id)
            .where(~outlines.c.missing, *self._among)
            .order_by(studies.c.patient_id, lesions.c.id)
        )
        found, owners = dict[int, Sample](), dict[str, int]()
        for row in connection.execute(query.execution_options(yield_per=5000)):
            lesion_id, study_id, code, automatic, is_trusted, rejected, patient_id, split = row[:8]
            phase, content, job_id, digest, patient_key, study_key = row[8:]
            if (lesion := found.get(lesion_id)) is None:
                order = number_of(patient_key), number_of(study_key + code)
                lesion = found[lesion_id] = Sample(study_id, lesion_id, patient_id, split and sys.intern(split), *order)
                lesion.automatic = automatic
                # A mask that someone drew shows that there is a lesion, even if it is rejected. A segmenter's does not.
                if not (automatic and rejected):
                    self._by_study[study_id][code] = lesion
                if not is_trusted:
                    (self._rejected if rejected else self._unreviewed).add(lesion_id)
                if rejected:
                    remedy = "Give another mask, or undo that on the study's page."
                    self.problems.append(lesion.problem("mask-rejected", "A person has rejected its mask.", remedy))
            if job_id is None or rejected:
                continue
            if phase in MODELLED:
                lesion.inputs[phase := sys.intern(phase)], lesion.contents[phase] = job_id, digest[:12]
            # Equal features give away the same images even under new UIDs or in another format.
            for mark in content, digest:
                if (owner := owners.setdefault(mark, patient_id)) != patient_id and lesion_id not in self._copies:
                    self._copies.add(lesion_id)
                    reason = f"Its images are also filed under patient {owner}, so it is neither trained on nor scored."
                    remedy = "Give both the same patient id, or remove one."
                    self.problems.append(lesion.problem("same-images", reason, remedy))
        return found.values()

    def _labelled_lesions(self, connection: Connection, target: Target) -> list[Sample]:
        """A study's label passes to a lesion only if it is the only one: an HCC patient's cyst is not HCC.

        A segmenter also marks what a person would have left out, so there the label goes to the index lesion.
        """
        query = select(*labels.c["study_id", "lesion_code", "value"]).join(studies)
        stored, said = connection.execute(query.where(labels.c.task == target.name, *self._among)).all(), {}
        for study_id, code, value in stored:
            if lesion := self._by_study[study_id].get(code):
                said[lesion.id] = value
        said |= reviews.answers(connection, target.topic) | dict.fromkeys(self._unreviewed | self._rejected)
        whole = [
            (study_id, list(self._by_study[study_id].values()), value) for study_id, code, value in stored if not code
        ]
        sizes = volumes_of(connection, [x for _, own, _ in whole for x in own if x.automatic and x.inputs])
        for study_id, own, value in whole:
            if all(lesion.id in said for lesion in own):
                continue
            if all(lesion.automatic for lesion in own) and not (len(own) == 1 and own[0].id in self._accepted):
                if any(said.get(lesion.id) == value for lesion in own):  # A person or a sheet has chosen the lesion.
                    continue
                chosen, why = (
                    _index_of(own, sizes),
                    "none of its automatic lesions is 10 mm across and twice the volume of the next",
                )
            else:
                chosen, why = own[0] if len(own) == 1 else None, f"the study has {len(own)}"
            if chosen:
                said.setdefault(chosen.id, value)
            else:
                reason = f"The {target.topic} names no lesion, and {why}."
                remedy = (
                    "Add lesion_id to the label sheet, as `hepaflow export lesions` shows it, or label it on the pages."
                )
                self.problems.append(Problem(f"study {study_id}", "label-needs-lesion", reason, remedy, study_id))
        said |= dict.fromkeys(self._copies)
        return [replace(lesion, label=said.get(lesion.id)) for lesion in self.lesions]

    def _index_lesions(self, connection: Connection, target: Target) -> Iterable[Sample]:
        kept = ([x for x in own.values() if x.id not in self._rejected] for own in self._by_study.values())
        measured = [own for own in kept if any(lesion.inputs for lesion in own)]
        sizes = volumes_of(connection, [x for own in measured if len(own) > 1 for x in own if x.inputs])
        said, doubted = study_labels(connection, target), self._unreviewed | self._copies
        for own in measured:
            if len(own) > 1 and not all(lesion.id in sizes for lesion in own):
                reason = f"Its largest lesion stands for it in {target.name}, but not every lesion has a volume."
                remedy = "Mend its other problems, and keep MeshVolume among the features."
                self.problems.append(replace(own[0], lesion_id=None).problem("index-lesion-unclear", reason, remedy))
            else:
                largest = max(own, key=lambda lesion: (sizes.get(lesion.id), lesion.rank))
                label = None if largest.id in doubted else said.get(largest.study_id)
                yield replace(largest, lesion_id=None, label=label)


def _index_of(own: list[Sample], sizes: dict[int, float]) -> Sample | None:
    """None also if a lesion could not be measured, since that may be the largest."""
    if not all(lesion.id in sizes for lesion in own):
        return None
    largest, *others = sorted(own, key=lambda lesion: -sizes[lesion.id])
    return largest if sizes[largest.id] >= max([LEAST_INDEX, *(2 * sizes[each.id] for each in others)]) else None


def study_labels(connection: Connection, target: Target) -> dict[int, bool | None]:
    """For a target of studies. People's corrections come before the sheets."""
    stored = connection.execute(select(*labels.c["study_id", "value"]).filter_by(task=target.name))
    return dict(stored.all()) | reviews.answers(connection, target.topic)


def volumes_of(connection: Connection, members: Collection[Sample]) -> dict[int, float]:
    """In cubic millimetres, in each one's earliest phase. There are none if the features hold no volume."""
    if not members:
        return {}
    names = connection.scalar(select(recipes.c.names).filter_by(id=setting(connection, "recipe"))) or []
    if (
        column := next((n for n, name in enumerate(names) if name.endswith(("MeshVolume", "VoxelVolume"))), None)
    ) is None:
        return {}
    first = [next(each.inputs[phase] for phase in MODELLED if phase in each.inputs) for each in members]
    return dict(zip((each.id for each in members), load_feature(connection, first, column).tolist(), strict=True))
