"""Every change of a model's standing, each stored as a decision. Callers hold the planners' lock."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Select, func, select

from hepaflow.db.connection import Now
from hepaflow.db.enums import ModelStatus
from hepaflow.db.errors import SetupError
from hepaflow.db.queries import champions, eligible
from hepaflow.db.tables import decisions, models

# A retired model that is evaluated again, and fails, has a further decision. That one has figures.
_RETIREMENT = (decisions.c.standing == ModelStatus.RETIRED) & decisions.c.figures["evidence"].as_string().is_(None)


def version(connection: Connection, number: int) -> Row[Any]:
    if (model := connection.execute(models.select().where(models.c.id == number)).first()) is None:
        raise SetupError(f"There is no version {number}. See `hepaflow models list`.")
    return model


def peers(model: Any, *standings: ModelStatus) -> Select[Any]:
    """The other versions that could serve in its place."""
    same = models.select().filter_by(task=model.task, kind=model.kind, phases=model.phases, recipe_id=model.recipe_id)
    return same.where(models.c.id != model.id, models.c.standing.in_(standings))


def last_decision(connection: Connection, model_id: int) -> Row[Any] | None:
    query = decisions.select().where(decisions.c.model_id == model_id).order_by(decisions.c.id.desc())
    return connection.execute(query.limit(1)).first()


@dataclass(frozen=True)
class Decider:
    """`who` is a person, or None for the promotion rule."""

    connection: Connection
    run_id: int
    who: str | None = None

    def decide(self, model: Any, standing: ModelStatus, reason: str, figures: Any = None) -> None:
        """A new champion retires the old one, and a model that awaits approval replaces one that did."""
        if standing in (ModelStatus.CHAMPION, ModelStatus.AWAITING):
            out = ModelStatus.RETIRED if standing is ModelStatus.CHAMPION else ModelStatus.DECLINED
            for other in self.connection.execute(peers(model, standing)).all():
                self.decide(other, out, f"Replaced by version {model.id}.")
        self.connection.execute(models.update().filter_by(id=model.id).values(standing=standing, decision=reason))
        made = {"model_id": model.id, "run_id": self.run_id, "made_at": Now(), "who": self.who}
        self.connection.execute(
            decisions.insert().values(**made, standing=standing, reason=reason, figures=figures or {})
        )

    def promote(self, number: int, force: bool) -> None:
        """The caller has measured the model on today's validation patients."""
        model = self._usable(number)
        if model.standing == ModelStatus.CHAMPION:
            raise SetupError(f"Version {number} is a champion already.")
        if model.unsound:
            raise SetupError(f"Version {number} cannot serve, because it {model.unsound}.")
        if not force and model.standing in (ModelStatus.DECLINED, ModelStatus.WITHDRAWN, ModelStatus.CHALLENGER):
            why = model.decision or ""
            raise SetupError(f"Version {number} is {model.standing}. {why} --force promotes it anyway.")
        if not (force or model.validated) and (champion := self._champion(model)) and champion.validated:
            raise SetupError(f"Version {champion.id} is validated, and {number} is not. --force promotes it anyway.")
        reason = "Approved." if model.standing == ModelStatus.AWAITING else "Promoted by hand."
        self.decide(model, ModelStatus.CHAMPION, reason)

    def roll_back(self, number: int, seen_as: ModelStatus | None = None) -> None:
        """Withdraw a champion, or go back to a retired version."""
        model = self._usable(number)
        if seen_as not in (None, model.standing):
            raise SetupError(f"Version {number} is no longer {seen_as}. Look at the models again.")
        if model.standing == ModelStatus.CHAMPION:
            self._withdraw(model, self._predecessor(model))
        elif model.standing == ModelStatus.RETIRED and (champion := self._champion(model)):
            self._withdraw(champion, model)
        else:
            raise SetupError(f"Version {number} is {model.standing}, so there is nothing to roll back.")

    def roll_back_latest(self, what_serves: Callable[[], object]) -> None:
        """Undo the latest promotions, a run's at a time, until `what_serves` gives another answer."""
        before = what_serves()
        while what_serves() == before:
            promotions = [(self._promotion(model), model) for model in champions(self.connection)]
            last_run = max(promotions, key=lambda pair: pair[0].id)[0].run_id if promotions else None
            undone = [(model, self._predecessor(model)) for made, model in promotions if made.run_id == last_run]
            if len(undone) == len(promotions) and not any(earlier for _, earlier in undone):
                remedy = "`hepaflow models rollback VERSION` withdraws a champion all the same."
                raise SetupError(f"There is no earlier champion to go back to. {remedy}")
            for champion, earlier in undone:
                self._withdraw(champion, earlier)

    def _withdraw(self, champion: Row[Any], earlier: Row[Any] | None) -> None:
        self.decide(champion, ModelStatus.WITHDRAWN, f"Rolled back{f' to version {earlier.id}' if earlier else ''}.")
        if earlier:
            self.decide(earlier, ModelStatus.CHAMPION, f"Restored in place of version {champion.id}.")

    def _usable(self, number: int) -> Row[Any]:
        model = version(self.connection, number)
        if self.connection.execute(eligible(self.connection, id=number)).first() is None:
            raise SetupError(f"Version {number} needs other settings. Run with its --params and its target first.")
        return model

    def _champion(self, model: Row[Any]) -> Row[Any] | None:
        return self.connection.execute(peers(model, ModelStatus.CHAMPION)).first()

    def _predecessor(self, model: Row[Any]) -> Row[Any] | None:
        retired = select(func.max(decisions.c.id)).where(decisions.c.model_id == models.c.id, _RETIREMENT)
        query = peers(model, ModelStatus.RETIRED).order_by(retired.scalar_subquery().desc())
        return self.connection.execute(query.limit(1)).first()

    def _promotion(self, champion: Row[Any]) -> Row[Any]:
        """The decision that retired its predecessor or, if it has none, the one that first made it a champion."""
        if earlier := self._predecessor(champion):
            query = decisions.select().filter_by(model_id=earlier.id).where(_RETIREMENT).order_by(decisions.c.id.desc())
        else:
            query = decisions.select().filter_by(model_id=champion.id, standing=ModelStatus.CHAMPION).order_by("id")
        return self.connection.execute(query.limit(1)).one()
