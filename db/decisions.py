"""Every change of a model's standing, each stored as a decision. Callers hold the planners' lock."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Select, func, select

from hepaflow.db.connection import Now
from hepaflow.db.enums import ModelStatus
from hepaflow.db.errors import SetupError
from hepaflow.db.queries import champions, eligible
from hepaflow.db.tables import decisions, models

LAST_DECISION = select(func.max(decisions.c.id)).where(decisions.c.model_id == models.c.id).scalar_subquery()


def version(connection: Connection, number: int) -> Row[Any]:
    if (model := connection.execute(models.select().where(models.c.id == number)).first()) is None:
        raise SetupError(f"There is no version {number}. See `hepaflow models list`.")
    return model


def peers(model: Any, *standings: ModelStatus) -> Select[Any]:
    """The other versions that could serve in its place."""
    same = models.select().filter_by(kind=model.kind, phases=model.phases, recipe_id=model.recipe_id)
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
        model = self._usable(number)
        if model.standing == ModelStatus.CHAMPION:
            raise SetupError(f"Version {number} is a champion already.")
        if model.standing in (ModelStatus.DECLINED, ModelStatus.WITHDRAWN, ModelStatus.CHALLENGER) and not force:
            raise SetupError(
                f"Version {number} is {model.standing}. {model.decision or ''} --force promotes it anyway."
            )
        self.decide(
            model, ModelStatus.CHAMPION, "Approved." if model.standing == ModelStatus.AWAITING else "Promoted by hand."
        )

    def roll_back(self, number: int | None, seen_as: ModelStatus | None = None) -> list[int]:
        """From a champion to the one before it, or to a retired version. Returns the versions that serve again.

        With no `number`, from all the champions of the latest promotion.
        """
        if number and seen_as not in (None, version(self.connection, number).standing):
            raise SetupError(f"Version {number} is no longer {seen_as}. Look at the models again.")
        if number is None:
            steps = self._latest_promotions()
        elif (model := self._usable(number)).standing == ModelStatus.RETIRED:
            steps = [(self.connection.execute(peers(model, ModelStatus.CHAMPION)).one(), model)]
        elif model.standing == ModelStatus.CHAMPION and (earlier := self._predecessor(model)):
            steps = [(model, earlier)]
        else:
            steps = []
        if not steps:
            raise SetupError("There is no earlier champion to go back to. See `hepaflow models list`.")
        for champion, earlier in steps:
            self.decide(champion, ModelStatus.WITHDRAWN, f"Rolled back to version {earlier.id}.")
            self.decide(earlier, ModelStatus.CHAMPION, f"Restored in place of version {champion.id}.")
        return [earlier.id for _, earlier in steps]

    def _usable(self, number: int) -> Row[Any]:
        model = version(self.connection, number)
        if self.connection.execute(eligible(self.connection).where(models.c.id == number)).first() is None:
            raise SetupError(f"Version {number} needs features of other settings. Run with its --params first.")
        return model

    def _predecessor(self, model: Any) -> Row[Any] | None:
        return self.connection.execute(
            peers(model, ModelStatus.RETIRED).order_by(LAST_DECISION.desc()).limit(1)
        ).first()

    def _latest_promotions(self) -> list[tuple[Any, Any]]:
        steps = [(model, earlier) for model in champions(self.connection) if (earlier := self._predecessor(model))]
        # A champion took its place in the run that retired its predecessor.
        retirements = [last_decision(self.connection, earlier.id) for _, earlier in steps]
        runs = [(decision and decision.run_id) or 0 for decision in retirements]
        return [step for step, run_id in zip(steps, runs, strict=True) if run_id == max(runs)]
