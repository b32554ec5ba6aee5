"""How a kind of model does on the patients that it was not fitted on."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
from sqlalchemy import Connection, func, select

from hepaflow.db.enums import Split
from hepaflow.db.tables import stacks, studies
from hepaflow.orchestrator.datasets.cohort import volumes_of
from hepaflow.orchestrator.datasets.results import Results, load_results
from hepaflow.orchestrator.models.kind import Dataset
from hepaflow.workers.imaging.phases import MODELLED
from hepaflow.workers.learning.statistics import (
    Array,
    auc,
    auc_with_interval,
    call_figures,
    delong_test,
    roc_curve,
    share_with_interval,
)

UNKNOWN = "not recorded"


def performance(connection: Connection, dataset: Dataset, serving: list[Any]) -> dict[str, Any]:
    everyone = load_results(connection, serving, dataset.samples, current=True)
    tested = everyone.of_split(Split.TEST)
    splits = {split: _measured(everyone.of_split(split), curves=True) for split in (Split.VALIDATION, Split.TEST)}
    sizes = volumes_of(connection, everyone.members) if dataset.kind.uses_features else {}
    volumes = np.array(list(sizes.values())) if sizes else None
    in_test = np.array([each.split == Split.TEST for each in everyone.members], bool)
    groups = dict(_groups(connection, tested, None if volumes is None else volumes[in_test]))
    return {
        "splits": splits,
        "calibration": None if dataset.kind.share_of or tested.auc is None else _calibration(tested),
        "baseline": None if volumes is None or tested.auc is None else _baseline(everyone, volumes, in_test),
        "subgroups": {
            factor: [
                {"name": name} | _measured(tested.where([each == name for each in own])) for name in sorted(set(own))
            ]
            for factor, own in groups.items()
        },
    }


def _measured(results: Results, curves: bool = False) -> dict[str, Any]:
    labels, patients = results.labels, results.patients
    found: dict[str, Any] = {"subjects": len(labels), "positive": int(labels.sum()), "patients": len(set(patients))}
    if estimate := results.auc:
        found["auc"] = asdict(estimate)
        if None not in (calls := [row.call for row in results.rows]):
            found |= {name: asdict(each) for name, each in call_figures(labels, np.array(calls), patients).items()}
        if curves:
            found["roc"] = roc_curve(labels, results.scores)
    return found


def _calibration(tested: Results) -> dict[str, Any]:
    labels, scores, patients = tested.labels, tested.scores, tested.patients
    bins = np.array_split(np.argsort(scores, kind="stable"), min(max(len(scores) // 15, 2), 10))
    points = [
        {"predicted": float(scores[own].mean())} | asdict(share_with_interval(labels[own], patients[own]))
        for own in bins
    ]
    means = {"predicted": float(scores.mean()), "observed": float(labels.mean())}
    return means | {"bins": points, "brier": float(np.mean((scores - labels) ** 2))}


def _baseline(everyone: Results, volumes: Array, in_test: Array) -> dict[str, Any] | None:
    """Whether larger means positive is learned from `train`, like everything else."""
    labels, patients = everyone.labels, everyone.patients
    in_train = np.array([each.split == Split.TRAIN for each in everyone.members], bool)
    if len(set(labels[in_train])) < 2:
        return None
    scores = volumes[in_test] * (1 if auc(labels[in_train], volumes[in_train]) >= 0.5 else -1)
    return {
        "auc": asdict(auc_with_interval(labels[in_test], scores, patients[in_test])),
        "p": delong_test(labels[in_test], scores, everyone.scores[in_test], patients[in_test]),
        "roc": roc_curve(labels[in_test], scores),
    }


def _groups(connection: Connection, tested: Results, volumes: Array | None) -> Iterator[tuple[str, list[str]]]:
    modelled = (stacks.c.study_id == studies.c.id) & ~stacks.c.missing & stacks.c.phase.in_(MODELLED)
    query = select(*studies.c["id", "scanner", "sex"], func.max(stacks.c.thickness).label("thickness"))
    known = {row.id: row for row in connection.execute(query.outerjoin(stacks, modelled).group_by(studies.c.id))}
    own = [known[each.study_id] for each in tested.members]
    yield "Scanner", [row.scanner or UNKNOWN for row in own]
    yield "Slice thickness", [_band(row.thickness, 2, 4, "mm") for row in own]
    if any(each.automatic for each in tested.members):
        yield "Mask", ["automatic" if each.automatic else "drawn" for each in tested.members]
    if volumes is not None:
        yield "Lesion size", [_band(each, 20, 50, "mm across") for each in np.cbrt(6 / np.pi * volumes)]
    yield "Sex", [{"F": "female", "M": "male", "O": "other"}.get((row.sex or "").upper(), UNKNOWN) for row in own]


def _band(value: float | None, low: int, high: int, unit: str) -> str:
    if value is None:
        return UNKNOWN
    return (
        f"0 to {low} {unit}" if value <= low else f"{low} to {high} {unit}" if value <= high else f"over {high} {unit}"
    )
