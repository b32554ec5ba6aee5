"""Putting a failure of the database or the broker into words."""

from sqlalchemy.exc import DatabaseError, OperationalError

from hepaflow.db import outages
from hepaflow.workers.runtime import broker


def service_fault(error: Exception) -> str | None:
    if isinstance(error, DatabaseError) and type(error) in (DatabaseError, OperationalError):
        return outages.unusable(error)
    return outages.outage(error) or broker.outage(error)
