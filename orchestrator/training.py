"""Planning a model for each set of phases that has enough patients."""

from itertools import combinations
from typing import Any

from sqlalchemy import Connection, Row, Select

from db import jobs
from db.connection import exclusive
from db.problems import Problem, replace_problems
from db.rows import digest, setting
from db.site import Site
from db.tables import models
from db.words import ModelKind, Split, Standing, Task
from orchestrator.cohort import Cohort, Lesion, patients_by_class
from orchestrator.learners import Learner
from workers.imaging.phases import MODELLED
from workers.kinds import QUEUES

LEAST_PATIENTS = 10
"""Of each class: in `train` to fit a model, and in `validation` to judge one."""

_METHOD_VERSION = 1


def eligible(connection: Connection, *kinds: ModelKind) -> Select[Any]:
    """The models for the workspace's recipe, and the detectors, which have none. With no `kinds`, of all."""
    recipe = (models.c.recipe_id == setting(connection, "recipe")) | models.c.recipe_id.is_(None)
    return models.select().where(recipe, models.c.kind.in_(kinds or list(ModelKind)))


def champions(connection: Connection, *kinds: ModelKind) -> list[Row[Any]]:
    """The best of each kind comes first."""
    query = eligible(connection, *kinds).where(models.c.standing == Standing.CHAMPION)
    return list(connection.execute(query.order_by(models.c.kind.desc(), models.c.cv_auc.desc(), models.c.phases)))


def plan_training(site: Site, learner: Learner, cohort: Cohort, challenge: bool) -> None:
    """Without `challenge`, only the sets that have no champion are trained."""
    with site.engine.connect() as connection:
        recipe_id, served = setting(connection, "recipe"), {row.phases for row in champions(connection, learner.kind)}
    present = [phase for phase in MODELLED if any(phase in lesion.vectors for lesion in cohort.lesions)]
    sets = [each for size in range(len(present), 0, -1) for each in combinations(present, size)]
    taught = {phases: cohort.labelled(Split.TRAIN, phases) for phases in sets}
    wanted = {
        p: members for p, members in taught.items() if _enough(members) and (challenge or "+".join(p) not in served)
    }
    plans = []
    if wanted:
        common = {"task": Task.HCC, "recipe": recipe_id, "settings": (settings := learner.settings())}
        inputs = learner.inputs(
            settings, {v for p, members in wanted.items() for x in members for v in x.vectors_in(p)}
        )
        for phases, members in wanted.items():
            if _enough(usable := [each for each in members if all(v in inputs for v in each.vectors_in(phases))]):
                listed = [
                    [each.patient_id, each.label, [inputs[v] for v in each.vectors_in(phases)]] for each in usable
                ]
                payload = common | {"phases": phases, "lesions": listed}
                # New validation patients are new evidence, so they too bring a new challenger. The job never sees them.
                judges = [(each.label, each.vectors_in(phases)) for each in cohort.labelled(Split.VALIDATION, phases)]
                plans.append(jobs.Plan(digest(learner.training, _METHOD_VERSION, payload, judges), payload))

    with exclusive(site.engine) as connection:
        job_ids = jobs.plan(connection, learner.training, QUEUES[learner.training], plans)
        if challenge or not served:
            jobs.supersede(connection, learner.training, job_ids)
        best = max(map(patients_by_class, taught.values()), key=sorted, default=(0, 0))
        lacking = cohort.lesions and min(best) < LEAST_PATIENTS and (challenge or not served)
        replace_problems(connection, "training", [_too_few(*best)] if lacking else [])


def _enough(members: list[Lesion]) -> bool:
    return min(patients_by_class(members)) >= LEAST_PATIENTS


def _too_few(positive: int, negative: int) -> Problem:
    reason = (
        f"No model was trained: the train split has {positive} patients with HCC and {negative} without, "
        f"and needs {LEAST_PATIENTS} of each."
    )
    return Problem("task hcc", "too-few-patients", reason, "Label more patients; 60% of them go to train.")
