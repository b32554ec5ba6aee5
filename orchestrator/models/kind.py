"""What a kind of model tells the steps that all kinds share. `orchestrator.kinds` registers each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, ClassVar

from pydantic import BaseModel
from sqlalchemy import Connection, Row

from hepaflow.db.enums import Level, ModelStatus, Split
from hepaflow.db.installation import Installation
from hepaflow.db.queries import champions, eligible
from hepaflow.db.tables import models
from hepaflow.orchestrator.datasets.cohort import Cohort, Sample, labelled, patients_of_each_class
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.orchestrator.kinds import KINDS, model_kind
from hepaflow.orchestrator.progress import counted
from hepaflow.orchestrator.settings import Settings
from hepaflow.orchestrator.targets import Target
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import MODELLED
from hepaflow.workers.learning.verdict import LEAST_PATIENTS
from hepaflow.workers.runtime.registry import Task
from hepaflow.workers.tasks import Predict, Train

Design = dict[str, Any]
"""All that a model is trained under, as plain data. It is stored with the model."""
Phases = tuple[str, ...]


class KindSettings(BaseModel, extra="forbid", allow_inf_nan=False):
    """The table in hepaflow.toml that has the kind's name."""


@dataclass(frozen=True)
class ModelKind(ABC):
    """The defaults suit a model that learns any target from the stored features of lesions."""

    name: str

    title: ClassVar[str]
    version: ClassVar[int]
    """Of its method. Models are trained again when it goes up."""
    training: ClassVar[Task[Any, None]]
    predicting: ClassVar[Task[Predict, None]]
    long_training: ClassVar[Task[Any, Any] | None] = None
    """The job that may take hours. No two runs start one, and a correction on the pages leaves it to the night."""
    schema: ClassVar[type[KindSettings]] = KindSettings
    uses_features: ClassVar[bool] = True
    """Whether a model holds only for the recipe that it was trained under."""
    share_of: ClassVar[str | None] = None
    """Set where a score is a share rather than a probability. Promotion then goes by the AUC alone."""
    batch: ClassVar[int] = 1000
    """The samples in one job of prediction."""

    def settings(self, settings: Settings) -> Any:
        return self.schema.model_validate(getattr(settings, self.name, {}))

    def learns(self, target: Target) -> bool:
        return target.models is None or self.name in target.models

    def is_requested(self, connection: Connection) -> bool:
        """Whether the user has given something that only this kind learns from."""
        return False

    def samples(self, connection: Connection, cohort: Cohort, target: Target) -> Sequence[Sample]:
        return cohort.samples(connection, target)

    def training_sets(self, samples: Sequence[Any]) -> dict[Phases, list[Any]]:
        """Each set of phases with the samples to learn from, the largest sets first."""
        present = [phase for phase in MODELLED if any(phase in sample.inputs for sample in samples)]
        sets = (each for size in range(len(present), 0, -1) for each in combinations(present, size))
        members = [each for each in labelled(samples, Split.TRAIN) if not each.held_back]
        return {phases: [each for each in members if each.has(phases)] for phases in sets}

    def shortage(self, members: Sequence[Any], target: Target) -> InputError | None:
        """Why those samples are too few to train on, if they are."""
        positive, negative = patients_of_each_class(members)
        reason = (
            f"No {target.name} model was trained: the train split has {positive} patients with {target.title} and "
            f"{negative} without, and needs {LEAST_PATIENTS} of each."
        )
        remedy = f"Label more patients in the column {target.column}; 60% of them go to train."
        return InputError("too-few-patients", reason, remedy) if min(positive, negative) < LEAST_PATIENTS else None

    def design(self, run: RunContext, members: Sequence[Any]) -> Design:
        return dict(self.settings(run.settings).model_dump(mode="json"))

    def prepare(self, run: RunContext, design: Design, needed: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """`needed` maps inputs to their samples. Returns what a job is to read for each, without those that fail."""
        return {each: each for each in needed}

    def payload(self, run: RunContext, train: Train, members: Sequence[Any], prepared: Mapping[Any, Any]) -> Any:
        """Of the job that makes the model, or None if a job that must come before it has failed."""
        return train

    def refusal(self, model: Row[Any], sample: Any) -> InputError | None:
        """Why the model cannot read a sample that has its phases, if it cannot."""
        return None

    def explain(self, site: Installation, prediction: Row[Any]) -> dict[str, Any]:
        """What the study page shows beside a score. The row has its model's columns too."""
        return {}

    def artifacts(self, content: bytes) -> list[str]:
        """The further files of the store that travel with the model of that artifact."""
        return []

    @abstractmethod
    def fits(self, entry: Any, content: bytes) -> bool:
        """Whether an imported artifact is whole, and agrees with its `transfer.Entry`. It may raise instead."""


@dataclass(frozen=True)
class Dataset:
    """One target's samples, as one kind of model sees them."""

    kind: ModelKind
    target: Target
    samples: Sequence[Sample]

    @property
    def title(self) -> str:
        return f"{self.target.title}, by {self.kind.title}"

    def counted(self, count: int) -> str:
        return counted(count, "lesion") if self.target.level is Level.LESION else counted(count, "study", "studies")

    def models(self, connection: Connection, *statuses: ModelStatus) -> Sequence[Row[Any]]:
        query = eligible(connection, *statuses, task=self.target.name, kind=self.kind.name)
        return connection.execute(query.order_by("id")).all()

    def champions(self, connection: Connection) -> list[Row[Any]]:
        """Those that may serve, the best first."""
        return [x for x in champions(connection, task=self.target.name, kind=self.kind.name) if not x.unsound]


def datasets(connection: Connection, cohort: Cohort, only: str | None = None, new: bool = False) -> Iterator[Dataset]:
    """Of `only` that kind, or of all. Without `new`, those that have a model."""
    modelled = set(connection.execute(eligible(connection).with_only_columns(models.c.task, models.c.kind).distinct()))
    for target, name in product(cohort.targets, [only] if only else KINDS):
        if (new or (target.name, name) in modelled) and (kind := model_kind(name)).learns(target):
            yield Dataset(kind, target, kind.samples(connection, cohort, target))
