"""A frozen backbone's embeddings, in and out of the database."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, select

from db.rows import batches, insert_new
from db.tables import embeddings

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
    places = defaultdict(list)
    for row, keys in enumerate(rows):
        for column, key in enumerate(keys):
            places[key].append((row, column))
    for batch in batches(list(places), 200):
        for key, vectors in connection.execute(embeddings.select().where(embeddings.c.key.in_(batch))):
            for place in places.pop(key):
                table[place] = np.frombuffer(vectors, _HALVES).reshape(shape)
    if places:
        raise LookupError(f"{len(places)} embeddings are absent.")
    return table
