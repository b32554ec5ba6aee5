"""`train lsr` and `predict` on 20,000 stored lesions of 2,364 features, all of them in the train split."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
from sqlalchemy import text

from benchmarks.timing import duration, header, row, watched
from hepaflow.db import tables
from hepaflow.db.connection import connect
from hepaflow.db.features import as_values
from tests.public import DATA
from tests.users import Hepaflow

PHASES = "arterial", "venous", "delayed"


def enlarge(engine, count, taught):
    """Replace the nodules' studies by `count` of three phases. Each vector is a real nodule's, with noise."""
    chance = np.random.default_rng(0)
    with engine.begin() as connection:
        query = (
            "SELECT vector, value FROM features JOIN outlines USING (job_id) JOIN lesions ON lesions.id = lesion_id "
            "JOIN labels ON labels.study_id = lesions.study_id AND lesion_code = code"
        )
        vectors, labels = zip(*connection.execute(text(query)), strict=True)
        real = np.array([as_values(vector) for vector in vectors])
        for table in tables.stacks, tables.outlines:
            connection.execute(table.update().where(table.c.source_id == 1).values(missing=True))
        for first in range(10_000, 10_000 + count, 1000):
            rows = {
                name: []
                for name in (
                    "patients",
                    "splits",
                    "studies",
                    "lesions",
                    "labels",
                    "jobs",
                    "stacks",
                    "outlines",
                    "features",
                )
            }
            for n in range(first, first + 1000):
                like, own = chance.integers(len(real)), {"id": n, "key": str(n), "code": f"P{n}"}
                rows["patients"].append(own)
                rows["splits"].append({"patient_id": n, "split": "train" if n - 10_000 < taught else "test"})
                rows["studies"].append(
                    own | {"patient_id": n, "scanner": f"Scanner {n % 5}", "protocol": f"P-{n % 500}"}
                )
                rows["lesions"].append({"id": n, "study_id": n, "code": "1"})
                label = bool(labels[like]) != (chance.random() < 0.1)
                rows["labels"].append({"study_id": n, "lesion_code": "", "task": "hcc", "value": label, "origin": ""})
                for key, phase in enumerate(PHASES, 3 * n):
                    where = {"id": key, "source_id": 1, "location": {}, "content": str(key)}
                    done = {"kind": "extract", "queue": "cpu", "payload": {}, "state": "done"}
                    rows["jobs"].append(done | {"id": key, "key": str(key)})
                    rows["stacks"].append(where | {"study_id": n, "key": phase, "phase": phase})
                    rows["outlines"].append(where | {"lesion_id": n, "stack_id": key, "job_id": key})
                    vector = real[like] * chance.normal(1, 0.3, real.shape[1])
                    rows["features"].append(
                        {"job_id": key, "recipe_id": 1, "digest": f"d{key}", "vector": vector.tobytes()}
                    )
            for name, own in rows.items():
                connection.execute(tables.metadata.tables[name].insert(), own)


@contextlib.contextmanager
def large_workspace(count=20_000, taught=20_000, before=None):
    with tempfile.TemporaryDirectory() as name, Hepaflow(Path(name), slots=2) as hepaflow:
        hepaflow("run", DATA / "lidc-nodules/manifest.csv", "--models", "")
        if before:
            before(hepaflow)
        enlarge(engine := connect(f"sqlite:///{name}/hepaflow.sqlite"), count, taught)
        engine.dispose()
        yield hepaflow


def main():
    header("Command", "Time", "Peak memory of its largest process")
    with large_workspace() as hepaflow:
        for arguments in ("train", "lsr"), ("predict",), ("report",):
            seconds, megabytes = watched(hepaflow, *arguments)
            row(f"`{' '.join(arguments)}`", duration(seconds), f"{megabytes:,.0f} MB")
        assert (len(hepaflow.export("models")), hepaflow.status()["counts"]["predicted"]) == (7, 20_000)
