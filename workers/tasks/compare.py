"""One fold of one comparison: a selector, and the classifiers that follow it."""

import json
from typing import Any

import numpy as np

from hepaflow.db.arrays import get_array
from hepaflow.db.features import load_table
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.learning.folds import grouped_folds
from hepaflow.workers.tasks import Compare


def run(site: Installation, job: Job[Compare]) -> ResultWriter[dict[str, Any]]:
    from hepaflow.workers.learning.comparators import held_out_scores  # scikit-learn would slow every worker's start.

    payload = job.payload
    samples = json.loads(site.store.get(payload["samples"]))
    if "table" in samples:
        table = get_array(site.store, samples["table"])
    else:
        with site.engine.connect() as connection:
            table = load_table(connection, samples["recipe"], samples["width"], samples["vectors"])
    if payload["columns"]:
        table = table[:, payload["columns"]]
    if payload["as_length"]:
        table = np.cbrt(table)
    labels, patients = np.array(samples["labels"], bool), np.array(samples["patients"])
    held_out = grouped_folds(labels, patients, seed=0) == payload["fold"]
    found = held_out_scores(table, labels, patients, held_out, payload["selector"], payload["classifiers"])
    return lambda _: found
