"""Deciding, on the validation patients alone, whether a challenger goes into service."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from hepaflow.db.connection import exclusive
from hepaflow.db.decisions import Decider, last_decision, peers, version
from hepaflow.db.enums import ModelKind, ModelStatus, Split
from hepaflow.db.installation import Installation
from hepaflow.db.queries import eligible
from hepaflow.db.rows import digest, update_by_id
from hepaflow.db.tables import models
from hepaflow.orchestrator.datasets.cohort import Cohort
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.models.cnn import Learner
from hepaflow.orchestrator.models.serving import make_predictions, stored_scores
from hepaflow.workers.learning.statistics import auc
from hepaflow.workers.learning.verdict import Evidence, verdict
from hepaflow.workers.tasks.predict import score

_EARLIER = 5
"""So many retired versions, the best when they were last measured, are measured again. The best of them is a rival."""


@dataclass(frozen=True)
class Judge:
    """`evidence` is given the rivals' rows."""

    site: Installation
    run_id: int
    kind: ModelKind
    evidence: Callable[[list[Any]], Evidence]
    needs_approval: bool

    def judge(self, trainings: Collection[int] = ()) -> list[int]:
        """Returns the versions that were decided on.

        New validation patients are new evidence, so they give another hearing to an unvalidated champion, and to a
        declined model that is still what today's `trainings` make.
        """
        standing = models.c.standing
        due = (standing == ModelStatus.CHALLENGER) | ((standing == ModelStatus.CHAMPION) & ~models.c.validated)
        due |= (standing == ModelStatus.DECLINED) & models.c.job_id.in_(trainings)
        with self.site.engine.connect() as connection:
            numbers = [row.id for row in connection.execute(eligible(connection, self.kind).where(due))]
        return [number for number in sorted(numbers) if self._hear(number)]

    def _hear(self, number: int) -> bool:
        with self.site.engine.connect() as connection:
            model, before = version(connection, number), last_decision(connection, number)
            champion = connection.execute(serving := peers(model, ModelStatus.CHAMPION)).all()
            best_first = peers(model, ModelStatus.RETIRED).order_by(models.c.validation_auc.desc().nulls_first())
            earlier = connection.execute(best_first.limit(_EARLIER if champion else 0)).all()
        found = self.evidence([model, *champion, *earlier])
        heard = digest(found.labels.tolist(), found.patients.tolist(), found.scores[number].tolist())
        if before and before.figures.get("evidence") == heard:
            return False
        passed, reason, figures = verdict(found, number, [row.id for row in champion], [row.id for row in earlier])
        if champion and not passed:
            standing = ModelStatus.DECLINED
            if not champion[0].validated:
                reason += f" The champion is unvalidated too: `hepaflow models promote {number} --force` replaces it."
        else:  # A first model that fails still predicts, marked as unvalidated.
            waits = self.needs_approval and model.standing != ModelStatus.CHAMPION
            standing = ModelStatus.AWAITING if waits else ModelStatus.CHAMPION
        with exclusive(self.site.engine) as connection:
            if last_decision(connection, number) != before:
                return False  # Another orchestrator has judged it meanwhile.
            if [row.id for row in connection.execute(serving)] == [row.id for row in champion]:
                Decider(connection, self.run_id).decide(model, standing, reason, figures | {"evidence": heard})
                update_by_id(connection, models, {number: {"validated": passed}})
                if min(found.patients_by_class):
                    measured = {key: {"validation_auc": auc(found.labels, own)} for key, own in found.scores.items()}
                    update_by_id(connection, models, measured)
                return True
        return self._hear(number)


def on_lesions(
    site: Installation, dispatcher: Dispatcher, learner: Learner, cohort: Cohort, rivals: list[Any]
) -> Evidence:
    """An LSR's scores are a few sums, and a network's are jobs."""
    members = cohort.labelled(Split.VALIDATION, phases := rivals[0].phases.split("+"))
    if learner.kind is ModelKind.LSR and members:
        ids = [x.id for x in members]
        scored = score(site, [row.id for row in rivals], [x.vectors_in(phases) for x in members])
        by_model = {key: dict(zip(ids, own.probabilities, strict=True)) for key, own in scored.items()}
        return Evidence.of(members, by_model)
    make_predictions(site, dispatcher, learner, {row.id: members for row in rivals})
    with site.engine.connect() as connection:
        return Evidence.of(members, {row.id: stored_scores(connection, row, members) for row in rivals})
