"""Matching each lesion with its champion, and planning the predictions that are missing."""

from collections import defaultdict
from typing import Any

from sqlalchemy import Connection, select

from db import jobs
from db.problems import Problem, replace_problems
from db.queries import CURRENT_PREDICTION
from db.rows import batches, digest, update_by_id
from db.tables import lesions, predictions
from orchestrator.cohort import Cohort
from orchestrator.training import champions
from workers.kinds import QUEUES

_BATCH = 1000


def match_champions(connection: Connection, cohort: Cohort) -> dict[int, tuple[int, str, list[int]]]:
    """Point each lesion at the best champion whose phases it has: a missing phase is never filled in.

    Returns (model, inputs, vectors) by lesion. A prediction from other inputs stops being current at once.
    """
    serving = [(row.id, row.phases.split("+")) for row in champions(connection)]
    matched, problems = {}, []
    for lesion in cohort.lesions:
        for model_id, phases in serving:
            if lesion.vectors.keys() >= set(phases):
                matched[lesion.id] = model_id, "+".join(map(str, lesion.vectors_in(phases))), lesion.vectors_in(phases)
                break
        else:
            if serving:
                reason = f"No model serves its phases ({', '.join(lesion.vectors)})."
                remedy = "Label more patients who have these phases."
                problems.append(Problem(f"lesion {lesion.id}", "no-model", reason, remedy, lesion.study_id, lesion.id))
    changes = {}
    for lesion_id, *pointer in connection.execute(select(*lesions.c["id", "model_id", "inputs"])):
        model_id, inputs, _ = matched.get(lesion_id, (None, None, None))
        if pointer != [model_id, inputs]:
            changes[lesion_id] = {"model_id": model_id, "inputs": inputs}
    update_by_id(connection, lesions, changes)
    replace_problems(connection, "cohort", cohort.problems + problems)
    return matched


def plan_predictions(connection: Connection, cohort: Cohort) -> None:
    matched = match_champions(connection, cohort)
    made = set(connection.scalars(select(lesions.c.id).join(predictions, CURRENT_PREDICTION)))
    by_model: dict[int, list[Any]] = defaultdict(list)
    for lesion_id, (model_id, inputs, vectors) in matched.items():
        if lesion_id not in made:
            by_model[model_id].append([lesion_id, inputs, vectors])
    payloads = [
        {"model": model, "lesions": batch} for model, rows in by_model.items() for batch in batches(rows, _BATCH)
    ]
    plans = [jobs.Plan(digest("predict", payload), payload) for payload in payloads]
    jobs.supersede(connection, "predict", jobs.plan(connection, "predict", QUEUES["predict"], plans))
