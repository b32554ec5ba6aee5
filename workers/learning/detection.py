"""Fitting anchors to boxes, and measuring a detector."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from hepaflow.workers.learning.statistics import (
    Array,
    Estimate,
    auc_with_interval,
    call_assessment,
    patients_by_class,
    share_with_interval,
)

CONFIDENT = 0.3
"""A slice is positive if it has a detection of this confidence."""
HIT = 0.3
"""The overlap (IoU) at which a detection finds a box."""
FALSE_RATES = 0.125, 0.25, 0.5, 1, 2, 4, 8

_PAPERS_ANCHORS = {"sizes": [8.0, 16.0, 24.0, 34.0, 84.0], "ratios": [0.33, 0.5, 1.0, 2.0, 3.0]}
_LEAST_BOXES = 20


def fit_anchors(boxes: Array) -> dict[str, Any]:
    """Sizes, in pixels before any magnification, are the boxes' quartiles. Ratios, height over width, span theirs."""
    widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
    sizes, ratios = np.sqrt(widths * heights), heights / widths
    counts, edges = np.histogram(ratios.clip(1 / 8, 8), np.geomspace(1 / 8, 8, 25))
    histogram = {"ratio_histogram": {"edges": edges.tolist(), "counts": counts.tolist()}}
    if len(boxes) < _LEAST_BOXES:
        return _PAPERS_ANCHORS | histogram
    return {
        "sizes": np.quantile(sizes, (0, 0.25, 0.5, 0.75, 1)).round(1).tolist(),
        "ratios": np.quantile(ratios, (0.01, 0.1, 0.5, 0.9, 0.99)).clip(0.33, 3).round(2).tolist(),
    } | histogram


def overlaps(one: Array, other: Array) -> Array:
    low, high = np.maximum(one[:, None, :2], other[:, :2]), np.minimum(one[:, None, 2:4], other[:, 2:4])
    common = (high - low).clip(0).prod(axis=2)
    areas = [(boxes[:, 2:4] - boxes[:, :2]).prod(axis=1) for boxes in (one, other)]
    return np.asarray(common / (areas[0][:, None] + areas[1] - common))


def compare(detections: Array, boxes: Array) -> tuple[list[float], list[float]]:
    """On one slice: the confidence at which each box is found (0 if never), and those of the false detections.

    `detections` is (n, 5), with the confidence last. The most confident choose first, and each finds one box at most.
    """
    found, false = np.zeros(len(boxes)), []
    detections = detections[np.argsort(-detections[:, 4], kind="stable")]
    for confidence, overlap in zip(detections[:, 4].tolist(), overlaps(detections, boxes), strict=True):
        if (free := overlap * (found == 0)).max(initial=0) >= HIT:
            found[free.argmax()] = confidence
        else:
            false.append(confidence)
    return found.tolist(), false


def froc(found: Sequence[float], false: Sequence[float], slices: int) -> list[float]:
    """The share of boxes found at each of FALSE_RATES false detections per slice."""
    ranked = np.append(np.sort(false)[::-1], 0)
    return [float(np.mean(np.greater(found, ranked[min(int(rate * slices), len(false))]))) for rate in FALSE_RATES]


def share_of(detections: Sequence[Array]) -> float:
    return float(np.mean([(each[:, 4] >= CONFIDENT).any() for each in detections]))


def assess(studies: Sequence[dict[str, Any]], sensitivity: float | None = None) -> dict[str, Any]:
    """From each held-out study's `patient`, `fold`, `label`, `clinical`, `share`, `found`, `false` and `slices`."""
    result: dict[str, Any] = {}
    if found := [confidence for study in studies for confidence in study["found"]]:
        false = [confidence for study in studies for confidence in study["false"]]
        slices = sum(study["slices"] for study in studies)
        result["froc"] = {"false_per_slice": FALSE_RATES, "sensitivity": froc(found, false, slices)}
        owners = np.array([study["patient"] for study in studies for _ in study["found"]])
        result["duct_sensitivity"] = asdict(share_with_interval(np.greater_equal(found, CONFIDENT), owners))
    labelled = [study for study in studies if study["label"] is not None]
    labels, shares, patients, folds = (
        np.array([s[key] for s in labelled]) for key in ("label", "share", "patient", "fold")
    )
    if min(patients_by_class(labels.astype(bool), patients)) >= 2:
        result |= call_assessment(labels, shares, patients, sensitivity)
        if names := sorted({name for study in labelled for name in study["clinical"]}):
            table = np.array([[study["clinical"].get(name, np.nan) for name in names] for study in labelled])
            result["clinical_auc"] = asdict(_forest(table, labels, patients, folds))
            result["clinical_variables"] = names
    return result


def _forest(table: Array, labels: Array, patients: Array, folds: Array) -> Estimate:
    """The paper's baseline, on the detector's folds. A forest takes a missing value as such."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    forest = RandomForestClassifier(random_state=0)
    scores = cross_val_predict(forest, table, labels, cv=PredefinedSplit(folds), method="predict_proba")[:, 1]
    return auc_with_interval(labels, scores, patients)
