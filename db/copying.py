"""Copying a whole database into an empty PostgreSQL one."""

import psycopg
from sqlalchemy import JSON, Connection, Table, Text, func, inspect, select, type_coerce

from hepaflow.db import schema
from hepaflow.db.errors import SetupError
from hepaflow.db.tables import metadata


def copy_database(source: Connection, target: Connection) -> int:
    """Within the target's transaction, so that a failure leaves it empty. Returns the number of rows."""
    from alembic import command

    if inspect(target).get_table_names():
        raise SetupError("The new database already has tables. Give an empty one, such as `createdb` makes.")
    command.upgrade(schema.alembic_config(target), "head")
    for each in reversed(metadata.sorted_tables):
        target.execute(each.delete())  # Whatever the migrations have put in.
    return sum(_copy_table(source, target, each) for each in metadata.sorted_tables)


def _copy_table(source: Connection, target: Connection, stored: Table) -> int:
    """JSON goes as its text, which keeps a JSON null apart from an SQL one."""
    columns = [type_coerce(each, Text) if isinstance(each.type, JSON) else each for each in stored.c]
    names, count = ", ".join(f'"{each.name}"' for each in stored.c), 0
    driver = target.connection.driver_connection
    assert driver
    try:
        with driver.cursor() as cursor, cursor.copy(f'COPY "{stored.name}" ({names}) FROM STDIN') as copy:
            for row in source.execute(select(*columns).order_by(*stored.primary_key).execution_options(yield_per=100)):
                copy.write_row(tuple(row))
                count += 1
    except psycopg.Error as error:  # Its text may quote a row.
        fault = f"PostgreSQL did not take the table {stored.name} ({type(error).__name__})."
        raise SetupError(f"{fault} Nothing was moved, and the workspace is as it was.") from None
    if "id" in stored.c:
        target.execute(select(func.setval(func.pg_get_serial_sequence(stored.name, "id"), func.max(stored.c.id))))
    return count
