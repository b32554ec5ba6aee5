"""Deciding, on the validation patients alone, whether a challenger goes into service."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from db.connection import exclusive
from db.queries import eligible
from db.rows import update_by_id
from db.site import Site
from db.tables import models
from db.words import ModelKind, Split, Standing
from orchestrator.cohort import Cohort
from orchestrator.dispatch import Dispatcher
from orchestrator.learners import Learner
from orchestrator.prediction import make_predictions, stored_scores
from orchestrator.training import LEAST_PATIENTS
from workers.kinds.predict import score
from workers.learning.statistics import Array, auc, auc_with_interval, resamples, weighted_auc, weighted_brier

MARGIN = 0.02
"""How much worse, in AUC or Brier score, a challenger may plausibly be."""


class Evidence(NamedTuple):
    """On the validation patients. `scores` has each version's, in the order of `labels`."""

    labels: Array
    patients: Array
    scores: dict[int, Array]

    @property
    def patients_by_class(self) -> tuple[int, int]:
        return len(set(self.patients[self.labels])), len(set(self.patients[~self.labels]))

    @classmethod
    def of(cls, members: Sequence[Any], scores: dict[int, dict[int, float]]) -> "Evidence":
        """From lesions or studies, of which only those count that every version has scored."""
        scored = [each for each in members if all(each.id in own for own in scores.values())]
        table = {version: np.array([own[each.id] for each in scored]) for version, own in scores.items()}
        return cls(
            np.array([each.label for each in scored], bool), np.array([each.patient_id for each in scored]), table
        )


def judge_challengers(site: Site, kind: ModelKind, evidence: Callable[[list[Any]], Evidence]) -> list[int]:
    """Returns the versions that were judged. `evidence` is given the rivals' rows."""
    with site.engine.connect() as connection:
        current = eligible(connection, kind).order_by(models.c.id)
        challengers = connection.execute(current.where(models.c.standing == Standing.CHALLENGER)).all()
    for challenger in challengers:
        with site.engine.connect() as connection:
            rivals = connection.execute(query := current.where(models.c.phases == challenger.phases)).all()
        champion, retired = (
            [row for row in rivals if row.standing == s] for s in (Standing.CHAMPION, Standing.RETIRED)
        )
        found = evidence([challenger, *champion, *retired])
        passed, decision = _verdict(found, challenger.id, [row.id for row in champion], [row.id for row in retired])
        # A first model that fails still predicts, marked as unvalidated.
        standing = Standing.CHAMPION if passed or not champion else Standing.DECLINED
        with exclusive(site.engine) as connection:
            if connection.execute(query).all() == rivals:  # Otherwise another orchestrator has judged meanwhile.
                verdict = {"standing": standing, "validated": passed, "decision": decision}
                update_by_id(connection, models, {challenger.id: verdict})
                update_by_id(connection, models, {row.id: {"standing": Standing.RETIRED} for row in champion if passed})
    return [challenger.id for challenger in challengers]


def on_lesions(site: Site, dispatcher: Dispatcher, learner: Learner, cohort: Cohort, rivals: list[Any]) -> Evidence:
    """An LSR's scores are a few sums, and a network's are jobs."""
    members = cohort.labelled(Split.VALIDATION, phases := rivals[0].phases.split("+"))
    if learner.kind is ModelKind.LSR and members:
        ids, vectors = [each.id for each in members], [each.vectors_in(phases) for each in members]
        return Evidence.of(
            members, {row.id: dict(zip(ids, score(site, row.id, vectors)[0], strict=True)) for row in rivals}
        )
    make_predictions(site, dispatcher, learner, {row.id: members for row in rivals})
    with site.engine.connect() as connection:
        return Evidence.of(members, {row.id: stored_scores(connection, row, members) for row in rivals})


def _verdict(evidence: Evidence, challenger: int, champion: list[int], retired: list[int]) -> tuple[bool, str]:
    labels, patients, scores = evidence
    positive, negative = evidence.patients_by_class
    if min(positive, negative) < LEAST_PATIENTS:
        return (
            False,
            f"Validation has {positive} positive and {negative} negative patients, and needs {LEAST_PATIENTS} of each.",
        )
    own = auc_with_interval(labels, scores[challenger], patients)
    if own.low <= 0.5:
        return False, f"Validation AUC {own} may be chance."
    for rival in champion + sorted(retired, key=lambda version: auc(labels, scores[version]))[-1:]:
        gain, loss = (
            np.concatenate(
                [
                    measure(labels, scores[challenger], w) - measure(labels, scores[rival], w)
                    for w in resamples(labels, patients)
                ]
            )
            for measure in (weighted_auc, weighted_brier)
        )
        least_gain, most_loss = np.quantile(gain, 0.1), np.quantile(loss, 0.9)
        if least_gain < -MARGIN or most_loss > MARGIN:
            return False, (
                f"Validation AUC {own}, but it may be worse than version {rival}: the one-sided 90% bounds are "
                f"{least_gain:+.3f} in AUC and {most_loss:+.3f} in Brier score."
            )
    return True, f"Validation AUC {own}."
