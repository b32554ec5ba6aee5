"""Deciding, on the validation patients alone, whether a challenger goes into service."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from db.connection import exclusive
from db.queries import eligible
from db.rows import digest, update_by_id
from db.site import Site
from db.standings import Decider, last_decision, peers, version
from db.tables import models
from db.words import ModelKind, Split, Standing
from orchestrator.cohort import Cohort
from orchestrator.dispatch import Dispatcher
from orchestrator.learners import Learner
from orchestrator.prediction import make_predictions, stored_scores
from workers.kinds.predict import score
from workers.learning.statistics import auc
from workers.learning.verdict import Evidence, verdict

_EARLIER = 5
"""So many retired versions, the best when they were last measured, are measured again. The best of them is a rival."""


@dataclass(frozen=True)
class Judge:
    """`evidence` is given the rivals' rows."""

    site: Site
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
        due = (standing == Standing.CHALLENGER) | ((standing == Standing.CHAMPION) & ~models.c.validated)
        due |= (standing == Standing.DECLINED) & models.c.job_id.in_(trainings)
        with self.site.engine.connect() as connection:
            numbers = [row.id for row in connection.execute(eligible(connection, self.kind).where(due))]
        return [number for number in sorted(numbers) if self._hear(number)]

    def _hear(self, number: int) -> bool:
        with self.site.engine.connect() as connection:
            model, before = version(connection, number), last_decision(connection, number)
            champion = connection.execute(serving := peers(model, Standing.CHAMPION)).all()
            best_first = peers(model, Standing.RETIRED).order_by(models.c.validation_auc.desc().nulls_first())
            earlier = connection.execute(best_first.limit(_EARLIER if champion else 0)).all()
        found = self.evidence([model, *champion, *earlier])
        heard = digest(found.labels.tolist(), found.patients.tolist(), found.scores[number].tolist())
        if before and before.figures.get("evidence") == heard:
            return False
        passed, reason, figures = verdict(found, number, [row.id for row in champion], [row.id for row in earlier])
        if champion and not passed:
            standing = Standing.DECLINED
            if not champion[0].validated:
                reason += f" The champion is unvalidated too: `hepaflow models promote {number} --force` replaces it."
        else:  # A first model that fails still predicts, marked as unvalidated.
            waits = self.needs_approval and model.standing != Standing.CHAMPION
            standing = Standing.AWAITING if waits else Standing.CHAMPION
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


def on_lesions(site: Site, dispatcher: Dispatcher, learner: Learner, cohort: Cohort, rivals: list[Any]) -> Evidence:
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
