"""Putting models into service and taking them out: by the rule, on the validation patients alone, or by a person."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row

from hepaflow.db.connection import exclusive
from hepaflow.db.decisions import Decider, last_decision, peers, version
from hepaflow.db.enums import ModelStatus, Split
from hepaflow.db.rows import digest
from hepaflow.db.tables import models
from hepaflow.orchestrator.datasets.cohort import Cohort, labelled
from hepaflow.orchestrator.datasets.results import stored_scores
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.orchestrator.models.kind import Dataset, datasets
from hepaflow.orchestrator.models.measures import LIVE, learned, measure
from hepaflow.orchestrator.models.serving import assign, on_validation, score
from hepaflow.workers.learning.verdict import Evidence, Verdict, verdict

_EARLIER = 5
"""So many retired versions, the best when they were last measured, are measured again. The best of them is a rival."""


@dataclass(frozen=True)
class PromotionGate:
    run: RunContext
    dataset: Dataset

    def evaluate(self, trainings: Collection[int] = ()) -> list[int]:
        """Measure the live models, and decide on the candidates. Returns the versions that were decided on."""
        while True:
            with self.run.site.engine.connect() as connection:
                involved = self._involved(connection, self._candidates(connection, trainings))
            score(self.run, self.dataset.kind, on_validation(self.dataset, involved.values()))
            with exclusive(self.run.site.engine) as connection:
                candidates = self._candidates(connection, trainings)
                if self._involved(connection, candidates).keys() <= involved.keys():  # Or another run has added some.
                    measure(connection, self.dataset, involved)
                    return [model.id for model in candidates if self._decide(connection, model.id, involved)]

    def _candidates(self, connection: Connection, trainings: Collection[int]) -> list[Row[Any]]:
        """The challengers, and any model that the rule has set aside but is still what today's `trainings` make."""
        found = self.dataset.models(connection, ModelStatus.CHALLENGER, ModelStatus.DECLINED, ModelStatus.RETIRED)
        return [
            model
            for model in found
            if model.standing == ModelStatus.CHALLENGER
            or (model.job_id in trainings and (last := last_decision(connection, model.id)) and not last.who)
        ]

    def _involved(self, connection: Connection, candidates: Sequence[Row[Any]]) -> dict[int, Row[Any]]:
        found = [*self.dataset.models(connection, *LIVE), *candidates]
        for model in candidates:
            retired = peers(model, ModelStatus.RETIRED).order_by(models.c.last_auc.desc().nulls_first(), models.c.id)
            found += connection.execute(retired.limit(_EARLIER))
        return {model.id: model for model in found}

    def _decide(self, connection: Connection, number: int, scored: Collection[int]) -> bool:
        model, before = version(connection, number), last_decision(connection, number)

        def sound(*statuses: ModelStatus) -> list[Row[Any]]:
            return [x for x in connection.execute(peers(model, *statuses)) if x.id in scored and not x.unsound]

        # One that waits is no rival unless it has passed, since nobody has chosen it yet.
        rivals = sound(ModelStatus.CHAMPION) + [each for each in sound(ModelStatus.AWAITING) if each.validated]
        earlier = sound(ModelStatus.RETIRED) if rivals else []
        evidence = self._evidence(connection, [model, *rivals, *earlier])
        seen = digest(evidence.labels.tolist(), evidence.patients.tolist(), evidence.scores[number].tolist())
        if before and before.figures.get("evidence") == seen:
            return False
        ids = [each.id for each in rivals], [each.id for each in earlier]
        status, reason = self._outcome(
            connection, model, rivals, found := verdict(evidence, number, *ids, not self.dataset.kind.share_of)
        )
        Decider(connection, self.run.dispatcher.run_id).decide(
            model, status, reason, found.figures | {"evidence": seen}
        )
        return True

    def _outcome(
        self, connection: Connection, model: Row[Any], rivals: list[Row[Any]], found: Verdict
    ) -> tuple[ModelStatus, str]:
        out = ModelStatus.RETIRED if model.standing == ModelStatus.RETIRED else ModelStatus.DECLINED
        by_hand = f"`hepaflow models promote {model.id} --force`"
        if model.unsound:
            return out, f"It {model.unsound}."
        if twin := _withdrawn_twin(connection, model):
            return out, f"It learned from the same data as version {twin.id}, which was rolled back. See {by_hand}."
        if rivals and not found.passed:
            hint = "" if any(each.validated for each in rivals) else f" The champion is unvalidated too: see {by_hand}."
            return out, found.reason + hint
        # A first model that fails still serves, marked as unvalidated, where no validated one can.
        return ModelStatus.AWAITING if self.run.settings.require_approval else ModelStatus.CHAMPION, found.reason

    def _evidence(self, connection: Connection, chosen: list[Row[Any]]) -> Evidence:
        members = labelled(self.dataset.samples, Split.VALIDATION, chosen[0].phases.split("+"))
        stored = {model.id: stored_scores(connection, model, members) for model in chosen}
        return Evidence.of(members, {key: {n: row.score for n, row in own.items()} for key, own in stored.items()})


def _withdrawn_twin(connection: Connection, model: Row[Any]) -> Row[Any] | None:
    """One that learned the same labels of the same images, whatever their patients and files were called."""

    def data(of: Row[Any]) -> Counter[Any]:
        return Counter((row.label, row.content) for row in learned(connection, of))

    withdrawn = connection.execute(peers(model, ModelStatus.WITHDRAWN)).all()
    return next((each for each in withdrawn if data(each) == data(model)), None)


def promote(decider: Decider, number: int, force: bool) -> None:
    """On today's figures, as far as the stored scores give them."""
    for dataset in datasets(decider.connection, Cohort(decider.connection)):
        measure(decider.connection, dataset, [number])
    decider.promote(number, force)


def roll_back_latest(decider: Decider) -> None:
    found = list(datasets(decider.connection, Cohort(decider.connection)))

    def what_serves() -> set[tuple[int, int]]:
        for dataset in found:
            measure(decider.connection, dataset)
        wanted = (pair for dataset in found for pair in assign(decider.connection, dataset, []))
        return {(model.id, sample.id) for model, samples in wanted for sample in samples}

    decider.roll_back_latest(what_serves)
