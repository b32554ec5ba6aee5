"""Every change of a run's state. A run is leased like a job, so that a scheduler can carry on one that was killed."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Engine, Row, select

from hepaflow.db.connection import Now
from hepaflow.db.enums import Command, State
from hepaflow.db.jobs import LEASE_SECONDS, MOST_CRASHES
from hepaflow.db.tables import runs

OPEN = runs.c.state == State.RUNNING
LIVE = OPEN & (runs.c.lease_until > Now())
ORPHANED = OPEN & (runs.c.lease_until <= Now())


def begin(connection: Connection, command: Command, orders: Any, owner: str | None, night: str | None = None) -> int:
    """Without an `owner`, it waits for a scheduler."""
    row = {"command": command, "orders": orders, "night": night, "owner": owner, "state": State.RUNNING}
    begun = runs.insert().values(row | {"started_at": Now(), "lease_until": Now() + LEASE_SECONDS if owner else 0})
    return int(connection.execute(begun.returning(runs.c.id)).scalar_one())


def ask_for_review(connection: Connection, retrain: bool) -> None:
    """For a run that acts on corrections. One that has not begun takes this one in too."""
    waiting = runs.update().where(OPEN, runs.c.command == Command.REVIEW, runs.c.owner.is_(None))
    if not connection.execute(waiting.values({"orders": {"retrain": True}} if retrain else {"crashes": 0})).rowcount:
        begin(connection, Command.REVIEW, {"retrain": retrain}, None)


def adopt(engine: Engine, run_id: int, owner: str) -> Row[Any] | None:
    """None if another has been quicker."""
    taken = runs.update().where(runs.c.id == run_id, ORPHANED).values(owner=owner, lease_until=Now() + LEASE_SECONDS)
    with engine.begin() as connection:
        return connection.execute(taken.returning(runs)).first()


def renew(engine: Engine, run_id: int) -> None:
    with engine.begin() as connection:
        connection.execute(runs.update().where(runs.c.id == run_id).values(lease_until=Now() + LEASE_SECONDS))


def let_go(connection: Connection, run_id: int) -> None:
    connection.execute(runs.update().where(runs.c.id == run_id).values(lease_until=0))


def end(connection: Connection, run_id: int, state: State, summary: str) -> None:
    ended = {"state": state, "summary": summary, "finished_at": Now()}
    connection.execute(runs.update().where(runs.c.id == run_id, OPEN).values(ended))


def crashed(connection: Connection, run_id: int) -> None:
    counted = runs.update().where(runs.c.id == run_id).values(crashes=runs.c.crashes + 1, lease_until=0)
    if connection.execute(counted.returning(runs.c.crashes)).scalar_one() >= MOST_CRASHES:
        end(connection, run_id, State.FAILED, f"Its process died {MOST_CRASHES} times, perhaps for lack of memory.")


def cancel_all(connection: Connection) -> None:
    for run_id in connection.scalars(select(runs.c.id).where(OPEN)).all():
        end(connection, run_id, State.CANCELLED, "It was cancelled.")


def is_cancelled(connection: Connection, run_id: int) -> bool:
    return bool(connection.scalar(select(runs.c.state).where(runs.c.id == run_id)) == State.CANCELLED)


def is_alone(connection: Connection, run_id: int) -> bool:
    return connection.scalar(select(runs.c.id).where(LIVE, runs.c.id != run_id).limit(1)) is None


def orphans(connection: Connection, *commands: Command) -> Sequence[Row[Any]]:
    return connection.execute(runs.select().where(ORPHANED, runs.c.command.in_(commands))).all()


def latest(connection: Connection, command: Command, *conditions: Any) -> Row[Any] | None:
    query = runs.select().where(runs.c.command == command, *conditions)
    return connection.execute(query.order_by(runs.c.id.desc()).limit(1)).first()
