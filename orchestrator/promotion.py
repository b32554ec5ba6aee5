"""Deciding, on the validation patients alone, whether a challenger goes into service."""

from typing import Any

import numpy as np

from db.connection import exclusive
from db.rows import setting, update_by_id
from db.site import Site
from db.tables import models
from db.words import ModelKind, Split, Standing
from orchestrator.cohort import Cohort, Lesion, patients_by_class
from orchestrator.dispatch import Dispatcher
from orchestrator.learners import Learner
from orchestrator.prediction import make_predictions, stored_scores
from orchestrator.training import LEAST_PATIENTS
from workers.kinds.predict import score
from workers.learning.statistics import Array, auc, auc_with_interval, resamples, weighted_auc, weighted_brier

MARGIN = 0.02
"""How much worse, in AUC or Brier score, a challenger may plausibly be."""


def judge_challengers(site: Site, dispatcher: Dispatcher, learner: Learner, cohort: Cohort) -> list[int]:
    """Returns the versions that were judged."""
    with site.engine.connect() as connection:
        current = (
            models.select().filter_by(recipe_id=setting(connection, "recipe"), kind=learner.kind).order_by(models.c.id)
        )
        challengers = connection.execute(current.filter_by(standing=Standing.CHALLENGER)).all()
    for challenger in challengers:
        with site.engine.connect() as connection:
            rivals = connection.execute(current.filter_by(task=challenger.task, phases=challenger.phases)).all()
        champion, retired = (
            [row for row in rivals if row.standing == s] for s in (Standing.CHAMPION, Standing.RETIRED)
        )
        members = cohort.labelled(Split.VALIDATION, challenger.phases.split("+"))
        scores = _scores(site, dispatcher, learner, [challenger, *champion, *retired], members)
        members = [each for each in members if all(each.id in own for own in scores.values())]
        table = {version: np.array([own[each.id] for each in members]) for version, own in scores.items()}
        passed, decision = _verdict(
            members, table, challenger.id, [row.id for row in champion], [row.id for row in retired]
        )
        # A first model that fails still predicts, marked as unvalidated.
        standing = Standing.CHAMPION if passed or not champion else Standing.DECLINED
        with exclusive(site.engine) as connection:
            if connection.execute(current.filter_by(task=challenger.task, phases=challenger.phases)).all() == rivals:
                verdict = {"standing": standing, "validated": passed, "decision": decision}
                update_by_id(connection, models, {challenger.id: verdict})
                update_by_id(connection, models, {row.id: {"standing": Standing.RETIRED} for row in champion if passed})
    return [challenger.id for challenger in challengers]


def _scores(
    site: Site, dispatcher: Dispatcher, learner: Learner, rivals: list[Any], members: list[Lesion]
) -> dict[int, dict[int, float]]:
    """Each version's probability for each lesion. An LSR's are a few sums, and a network's are jobs."""
    if learner.kind is ModelKind.LSR and members:
        ids, vectors = [each.id for each in members], [each.vectors_in(rivals[0].phases.split("+")) for each in members]
        return {row.id: dict(zip(ids, score(site, row.id, vectors)[0].tolist(), strict=True)) for row in rivals}
    make_predictions(site, dispatcher, learner, {row.id: members for row in rivals})
    with site.engine.connect() as connection:
        return {row.id: stored_scores(connection, row, members) for row in rivals}


def _verdict(
    members: list[Lesion], scores: dict[int, Array], challenger: int, champion: list[int], retired: list[int]
) -> tuple[bool, str]:
    positive, negative = patients_by_class(members)
    if min(positive, negative) < LEAST_PATIENTS:
        return (
            False,
            f"Validation has {positive} patients with HCC and {negative} without, and needs {LEAST_PATIENTS} of each.",
        )
    labels, patients = np.array([each.label for each in members]), np.array([each.patient_id for each in members])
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
