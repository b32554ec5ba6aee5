"""Arrays as artifacts."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hepaflow.db.store import ArtifactStore


def put_array(store: ArtifactStore, array: NDArray[Any]) -> str:
    np.save(file := io.BytesIO(), array)
    return store.put(file.getvalue(), ".npy")


def get_array(store: ArtifactStore, name: str) -> NDArray[Any]:
    return np.asarray(np.load(io.BytesIO(store.get(name)), allow_pickle=False))
