"""The workers and schedulers that are alive."""

import os
import socket
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, Engine, Row, case, select

from hepaflow.db.connection import Now
from hepaflow.db.jobs import LEASE_SECONDS
from hepaflow.db.rows import insert_new
from hepaflow.db.tables import nodes

BEAT_SECONDS = 2.0
SCHEDULER = "scheduler"


def own_name(role: str) -> str:
    return f"{role}-{os.getpid()}@{socket.gethostname()}"


@dataclass(frozen=True)
class Node:
    """`role` is a queue's name, or SCHEDULER. One on `standby` takes work, but is no reason to start any."""

    name: str
    role: str
    slots: int = 0
    standby: bool = False


def beat(connection: Connection, node: Node) -> None:
    seen = nodes.update().where(nodes.c.name == node.name).values(asdict(node) | {"seen_at": Now()})
    if not connection.execute(seen).rowcount:
        connection.execute(nodes.delete().where(nodes.c.seen_at < Now() - 86400))
        insert_new(connection, nodes, [asdict(node) | {"seen_at": 0}])
        connection.execute(seen)


def leave(engine: Engine, name: str) -> None:
    with engine.begin() as connection:
        connection.execute(nodes.delete().where(nodes.c.name == name))


def complain(engine: Engine, name: str, fault: str) -> None:
    """Show why the node cannot work. That lapses unless it is repeated."""
    with engine.begin() as connection:
        connection.execute(nodes.update().where(nodes.c.name == name).values(fault=fault, fault_at=Now()))


def complaints(found: Iterable[Row[Any]]) -> list[str]:
    return [f"Worker {node.name} hands its jobs back. {node.fault}" for node in found if node.fault]


def alive(connection: Connection) -> list[Row[Any]]:
    fault = case((nodes.c.fault_at > Now() - LEASE_SECONDS, nodes.c.fault)).label("fault")
    query = select(*nodes.c["name", "role", "slots", "standby"], fault).where(nodes.c.seen_at > Now() - LEASE_SECONDS)
    return list(connection.execute(query.order_by(nodes.c.name)))
