"""Matching each lesion with its champions, and getting the predictions that are missing."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Table, bindparam, select

from hepaflow.db import jobs
from hepaflow.db.enums import ModelKind
from hepaflow.db.installation import Installation
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.db.queries import champions, imported
from hepaflow.db.rows import batches, digest
from hepaflow.db.tables import models, predictions
from hepaflow.orchestrator.datasets.cohort import Cohort, Lesion
from hepaflow.orchestrator.datasets.results import subject_and_score, table_of
from hepaflow.orchestrator.datasets.scans import Scan
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.models.cnn import Learner

Wanted = dict[int, list[Lesion]]
"""Lesions, by the model that is to predict them."""

_BATCH = 1000


def match_champions(connection: Connection, cohort: Cohort) -> Wanted:
    """For each kind, a lesion gets the best champion whose phases it has: a missing phase is never filled in.

    Their predictions become current. One that was made from other inputs stops being so at once.
    """
    serving, wanted, keys, problems = champions(connection, ModelKind.LSR, ModelKind.CNN), defaultdict(list), set(), []
    for model in imported(connection, ModelKind.LSR, ModelKind.CNN):
        wanted[model.id] = [lesion for lesion in cohort.lesions if lesion.inputs_for(model.phases)]
    for lesion in cohort.lesions:
        able = {row.kind: row for row in reversed(serving) if lesion.vectors.keys() >= set(row.phases.split("+"))}
        for model in able.values():
            wanted[model.id].append(lesion)
            keys.add((lesion.id, model.id, lesion.inputs_for(model.phases)))
        if serving and not able:
            reason = f"No model serves its phases ({', '.join(lesion.vectors)})."
            remedy = "Label more patients who have these phases."
            problems.append(Problem(f"lesion {lesion.id}", "no-model", reason, remedy, lesion.study_id, lesion.id))
    make_current(connection, predictions, keys)
    replace_problems(connection, "cohort", cohort.problems + problems)
    return wanted


def make_current(connection: Connection, table: Table, keys: set[tuple[int, int, Any]]) -> None:
    """Exactly the rows with these keys: the subject, the model and the inputs."""
    stored = select(*table.primary_key, table.c.current).where(
        table.c.current | table.c.model_id.in_({key[1] for key in keys})
    )
    flips = [
        dict(zip("abc", key, strict=True))
        for *key, current in connection.execute(stored)
        if (tuple(key) in keys) != current
    ]
    if flips:
        this = (column == bindparam(letter) for column, letter in zip(table.primary_key, "abc", strict=True))
        connection.execute(table.update().where(*this).values(current=~table.c.current), flips)


def stored_scores(connection: Connection, model: Any, members: Sequence[Lesion | Scan]) -> dict[int, float]:
    """The scores that a model has given those lesions or studies as they are now."""
    now = {(each.id, each.inputs_for(model.phases)) for each in members}
    table = table_of(model.kind)
    query = select(*subject_and_score(table), table.c.inputs).where(table.c.model_id == model.id)
    return {key: value for key, value, inputs in connection.execute(query) if (key, inputs) in now}


def make_predictions(site: Installation, dispatcher: Dispatcher, learner: Learner, wanted: Wanted) -> None:
    """Those of the learner's kind."""
    with site.engine.connect() as connection:
        own = connection.execute(models.select().where(models.c.id.in_(wanted), models.c.kind == learner.kind)).all()
        made = {model.id: stored_scores(connection, model, wanted[model.id]) for model in own}
    payloads = []
    for model in own:
        missing = [(x, x.vectors_in(model.phases.split("+"))) for x in wanted[model.id] if x.id not in made[model.id]]
        inputs = learner.inputs(model.settings, {v for _, vectors in missing for v in vectors}) if missing else {}
        rows = (
            [lesion.id, lesion.inputs_for(model.phases), [inputs[v] for v in vectors]]
            for lesion, vectors in missing
            if all(v in inputs for v in vectors)
        )
        payloads += [{"model": model.id, "lesions": batch} for batch in batches(rows, _BATCH)]
    plans = [jobs.Plan(digest("predict", payload), payload) for payload in payloads]
    dispatcher.work(learner.predicting, f"Predicting with the {learner.kind.upper()}", plans)
