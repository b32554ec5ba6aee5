"""Feature vectors in and out of the database."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, LargeBinary, Select, func, select

from hepaflow.db.rows import batches
from hepaflow.db.tables import features

_DOUBLES = np.dtype("<f8")
_INSERT = features.insert()


def store_vector(connection: Connection, job_id: int, recipe_id: int, values: list[float], carried: Any) -> None:
    vector = np.array(values, _DOUBLES).tobytes()
    row = {"job_id": job_id, "recipe_id": recipe_id, "vector": vector, "carried": carried}
    connection.execute(_INSERT, row | {"digest": hashlib.sha256(vector).hexdigest()[:32]})


def as_values(vector: bytes) -> NDArray[np.float64]:
    return np.frombuffer(vector, _DOUBLES)


def load_table(
    connection: Connection, recipe_id: int, width: int, rows: Sequence[Sequence[int]]
) -> NDArray[np.float64]:
    """A row per lesion, made of the vectors of the extraction jobs that its row in `rows` lists."""
    table = np.empty((len(rows), len(rows[0]), width), _DOUBLES)
    query = select(features.c.job_id, features.c.vector).where(features.c.recipe_id == recipe_id)
    fill(connection, table, query, rows)
    return table.reshape(len(rows), -1)


def fill(connection: Connection, table: NDArray[Any], query: Select[Any, bytes], rows: Sequence[Sequence[Any]]) -> None:
    """Give each cell of the table's first two axes the bytes that `query` has under its key in `rows`."""
    places = defaultdict(list)
    for row, keys in enumerate(rows):
        for column, key in enumerate(keys):
            places[key].append((row, column))
    for batch in batches(list(places), 500):
        for key, data in connection.execute(query.where(query.selected_columns[0].in_(batch))):
            for place in places.pop(key):
                table[place] = np.frombuffer(data, table.dtype).reshape(table.shape[2:])
    if places:
        raise LookupError(f"{len(places)} vectors are absent, or were made under other settings.")


def load_feature(connection: Connection, job_ids: Sequence[int], column: int) -> NDArray[np.float64]:
    """One value of each vector, without fetching the rest."""
    query = select(features.c.job_id, func.substr(features.c.vector, 8 * column + 1, 8, type_=LargeBinary))
    found: dict[int, bytes] = {}
    for batch in batches(job_ids):
        found.update(connection.execute(query.where(features.c.job_id.in_(batch))).all())
    return as_values(b"".join(found[job_id] for job_id in job_ids))
