"""Drawn and automatic masks are not mixed in training where the origin goes with the label."""

import numpy as np
import pytest

from hepaflow.db.connection import connect
from hepaflow.db.tables import lesions
from hepaflow.orchestrator.datasets.origins import confounded_origin
from tests.models.cohorts import give, write_patients


@pytest.mark.parametrize(("shares", "least", "most"), [((0.5, 0.5), 0, 0.08), ((0.9, 0.4), 0.98, 1)])
def test_the_guard_acts_on_a_real_link_and_seldom_on_chance(shares, least, most):
    chance, labels = np.random.default_rng(0), [True, False] * 50
    trials = ([(chance.random() < shares[label], label) for label in labels] for _ in range(300))
    assert least <= np.mean([confounded_origin(samples) is not None for samples in trials]) <= most


def test_only_the_origin_with_both_classes_is_trained_on_and_both_are_reported(hepaflow, tmp_path):
    hepaflow.set(models=",")
    give(hepaflow, rows := write_patients(tmp_path, range(96), {"venous": 50}))
    automatic = [n + 1 for n, row in enumerate(rows) if row["diagnosis"] and n % 3 == 0]
    with (engine := connect(f"sqlite:///{hepaflow.workspace}/hepaflow.sqlite")).begin() as connection:
        connection.execute(lesions.update().where(lesions.c.id.in_(automatic)).values(automatic=True))
    engine.dispose()
    hepaflow.unset("models")
    assert "33% of the masks with HCC are automatic, and 0% of the others" in give(hepaflow, rows)
    train = [row for row in hepaflow.export("predictions") if row["split"] == "train"]
    assert {(row["automatic"], row["trained_on"]) for row in train} == {("0", "1"), ("1", "0")}
    assert "<th>Mask</th><td>automatic</td>" in (hepaflow.workspace / "report.html").read_text()
