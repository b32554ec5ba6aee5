"""A frozen backbone's embeddings, in and out of the database."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from hepaflow.db.features import fill
from hepaflow.db.rows import batches, insert_new
from hepaflow.db.tables import embeddings

_HALVES = np.dtype("<f2")


def store_embeddings(connection: Connection, found: Mapping[str, NDArray[np.float16]]) -> None:
    rows = [{"key": key, "vectors": vectors.astype(_HALVES).tobytes()} for key, vectors in sorted(found.items())]
    insert_new(connection, embeddings, rows)


def stored_keys(connection: Connection, keys: Iterable[str]) -> set[str]:
    query = select(embeddings.c.key)
    return {key for batch in batches(keys) for key in connection.scalars(query.where(embeddings.c.key.in_(batch)))}


def load_embeddings(
    connection: Connection, rows: Sequence[Sequence[str]], shape: tuple[int, int]
) -> NDArray[np.float16]:
    """(lesions, phases, *shape), in a temporary file, so that a cohort need not fit in memory."""
    with tempfile.TemporaryFile() as file:
        table = np.memmap(file, _HALVES, "w+", shape=(len(rows), len(rows[0]), *shape))
    fill(connection, table, select(embeddings.c.key, embeddings.c.vectors), rows)
    return table
