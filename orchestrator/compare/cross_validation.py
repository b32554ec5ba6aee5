"""Trials on the same samples and folds, each measured and set against LSR on all features."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hepaflow.db import jobs
from hepaflow.db.errors import SetupError
from hepaflow.db.jobs import Payload
from hepaflow.db.rows import digest
from hepaflow.orchestrator.runs.pipeline import Pipeline
from hepaflow.workers import versions
from hepaflow.workers.learning.folds import FOLDS, grouped_folds
from hepaflow.workers.learning.statistics import Array, auc, corrected_t_test, delong_test, figures
from hepaflow.workers.runtime.registry import Task
from hepaflow.workers.tasks import COMPARE, Compare

SELECTORS = "lsr", "lasso", "ridge", "elastic_net", "forest_wrapper", "logistic_wrapper", "filters", "pca"
CLASSIFIERS = "lsr", "mlp", "svm"

_MEASURES = [f"{name}{end}" for name in ("auc", "f1", "sensitivity", "specificity") for end in ("", "_low", "_high")]
COLUMNS: dict[str, type] = (
    dict.fromkeys(("selector", "classifier"), str)
    | dict.fromkeys((*_MEASURES, "mean_fold_auc", "kept", "delong_p", "t_test_p"), float)
    | dict.fromkeys(("comparison", "variant"), str)
)


@dataclass(frozen=True)
class Trial:
    """`source` says where its features are. With `as_length` they are volumes, of which the cube root is taken."""

    comparison: str
    variant: str
    source: dict[str, Any]
    columns: list[int] = field(default_factory=list)
    selector: str = "lsr"
    classifiers: Sequence[str] = ("lsr",)
    as_length: bool = False


def trials_on(source: dict[str, Any], names: Sequence[str], wanted: Sequence[str]) -> Iterator[Trial]:
    """Those that any table allows, by its columns' names. The first is the reference."""
    for selector in SELECTORS if "selectors" in wanted else SELECTORS[:1]:
        yield Trial("selectors", "all features", source, [], selector, CLASSIFIERS[: 3 if "selectors" in wanted else 1])
    groups = {word: [n for n, name in enumerate(names) if word in name.lower()] for word in ("original", "wavelet")}
    if "features" in wanted and all(groups.values()):
        yield from (Trial("features", word, source, columns) for word, columns in groups.items())
    volumes = [n for n, name in enumerate(names) if name.endswith(("MeshVolume", "VoxelVolume"))]
    if "volume" in wanted and volumes:
        yield Trial("volume", "lesion volume", source, volumes[:1], as_length=True)


class CrossValidation:
    def __init__(self, pipeline: Pipeline, labels: Array, patients: Array) -> None:
        self._pipeline, self._labels, self._patients = pipeline, labels, patients
        self._folds = grouped_folds(labels, patients, seed=0)
        self._reference = np.empty(0)
        self.rows: list[dict[str, Any]] = []

    def hold(self, trials: list[Trial]) -> None:
        known, plans = {"labels": self._labels.tolist(), "patients": self._patients.tolist()}, []
        for trial in trials:
            samples = self._pipeline.site.store.put(json.dumps(trial.source | known).encode(), ".json")
            for fold in range(FOLDS):
                payload = Compare(
                    samples=samples,
                    columns=trial.columns,
                    as_length=trial.as_length,
                    selector=trial.selector,
                    classifiers=list(trial.classifiers),
                    fold=fold,
                )
                plans.append(jobs.Plan(digest("compare", versions.LEARNING, payload), payload))
        results = iter(self.results(COMPARE, plans))
        for trial in trials:
            folds = [next(results) for _ in range(FOLDS)]
            for classifier in trial.classifiers:
                scores = np.empty(self._labels.size)
                for fold, found in enumerate(folds):
                    scores[self._folds == fold] = found[classifier]["scores"]
                kept = float(np.mean([found[classifier]["kept"] for found in folds]))
                self._add(trial.selector, classifier, trial.comparison, trial.variant, scores, kept)

    def results(self, task: Task[Payload, Any], plans: list[jobs.Plan[Payload]]) -> list[Any]:
        results = self._pipeline.dispatcher.work(task, plans)
        if failed := [job_id for job_id, result in results.items() if result is None]:
            raise SetupError(f"A {task.name} job gave no result. {self._pipeline.dispatcher.failure(failed[0])}")
        found = dict(zip(dict.fromkeys(plan.key for plan in plans), results.values(), strict=True))
        return [found[plan.key] for plan in plans]

    def add_network(self, backbone: str, log_odds: list[float]) -> None:
        """With its average with LSR."""
        shares = np.array([self._labels[self._folds != fold].mean() for fold in range(FOLDS)])
        scores = log_odds - np.log(shares / (1 - shares))[self._folds]
        self._add("none", backbone, "networks", backbone, scores, None)
        self._add(
            "none", f"lsr+{backbone}", "networks", f"mean of LSR and {backbone}", (scores + self._reference) / 2, None
        )

    def _add(self, selector: str, classifier: str, comparison: str, variant: str, scores: Array, kept: Any) -> None:
        labels, patients = self._labels, self._patients
        row = {
            "selector": selector,
            "classifier": classifier,
            "comparison": comparison,
            "variant": variant,
            "kept": kept,
        }
        for name, estimate in figures(labels, scores, scores >= 0, patients).items():
            row |= {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
        row |= {"mean_fold_auc": float(self._by_fold(scores).mean()), "delong_p": None, "t_test_p": None}
        if self.rows:
            row["delong_p"] = delong_test(labels, scores, self._reference, patients)
            row["t_test_p"] = corrected_t_test(self._by_fold(scores) - self._by_fold(self._reference))
        else:
            self._reference = scores
        self.rows.append(row)

    def _by_fold(self, scores: Array) -> Array:
        return np.array([auc(self._labels[self._folds == fold], scores[self._folds == fold]) for fold in range(FOLDS)])
