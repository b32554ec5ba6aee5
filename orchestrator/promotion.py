"""Deciding, on the validation patients alone, whether a challenger goes into service."""

import numpy as np

from db.connection import exclusive
from db.rows import setting, update_by_id
from db.site import Site
from db.tables import models
from db.words import Split, Standing
from orchestrator.cohort import Cohort, Lesion, patients_by_class
from orchestrator.training import LEAST_PATIENTS
from workers.kinds.predict import score
from workers.learning.statistics import auc, auc_with_interval, resamples, weighted_auc, weighted_brier

MARGIN = 0.02
"""How much worse, in AUC or Brier score, a challenger may plausibly be."""


def judge_challengers(site: Site, cohort: Cohort) -> list[int]:
    """Returns the versions that were judged."""
    judged = []
    with exclusive(site.engine) as connection:
        current = models.select().where(models.c.recipe_id == setting(connection, "recipe")).order_by(models.c.id)
        for challenger in connection.execute(current.where(models.c.standing == Standing.CHALLENGER)).all():
            rivals = connection.execute(
                current.filter_by(task=challenger.task, kind=challenger.kind, phases=challenger.phases)
            ).all()
            champion = [row.id for row in rivals if row.standing == Standing.CHAMPION]
            retired = [row.id for row in rivals if row.standing == Standing.RETIRED]
            phases = challenger.phases.split("+")
            members = cohort.labelled(Split.VALIDATION, phases)
            passed, decision = _verdict(site, members, phases, challenger.id, champion, retired)
            # A first model that fails still predicts, marked as unvalidated.
            standing = Standing.CHAMPION if passed or not champion else Standing.DECLINED
            update_by_id(
                connection, models, {challenger.id: {"standing": standing, "validated": passed, "decision": decision}}
            )
            if passed:
                update_by_id(connection, models, {version: {"standing": Standing.RETIRED} for version in champion})
            judged.append(challenger.id)
    return judged


def _verdict(
    site: Site, members: list[Lesion], phases: list[str], challenger: int, champion: list[int], retired: list[int]
) -> tuple[bool, str]:
    positive, negative = patients_by_class(members)
    if min(positive, negative) < LEAST_PATIENTS:
        return (
            False,
            f"Validation has {positive} patients with HCC and {negative} without, and needs {LEAST_PATIENTS} of each.",
        )
    labels, patients = np.array([each.label for each in members]), np.array([each.patient_id for each in members])
    vectors = [each.vectors_in(phases) for each in members]
    scores = {version: score(site, version, vectors)[0] for version in (challenger, *champion, *retired)}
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
