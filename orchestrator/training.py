"""Planning an LSR for each set of phases that has enough patients."""

from itertools import combinations
from typing import Any

from sqlalchemy import Connection, Row

from db import jobs
from db.problems import Problem, replace_problems
from db.rows import digest, setting
from db.tables import models
from db.words import Split, Standing, Task
from orchestrator.cohort import Cohort, Lesion, patients_by_class
from workers.imaging.phases import MODELLED
from workers.kinds import QUEUES

LEAST_PATIENTS = 10
"""Of each class: in `train` to fit a model, and in `validation` to judge one."""

_METHOD_VERSION = 1


def champions(connection: Connection) -> list[Row[Any]]:
    """Those for the workspace's recipe, best first."""
    current = models.c.standing == Standing.CHAMPION, models.c.recipe_id == setting(connection, "recipe")
    return list(connection.execute(models.select().where(*current).order_by(models.c.cv_auc.desc(), models.c.phases)))


def plan_training(connection: Connection, cohort: Cohort, challenge: bool) -> None:
    """Without `challenge`, only the sets that have no champion are trained."""
    recipe_id, served = setting(connection, "recipe"), {row.phases for row in champions(connection)}
    present = [phase for phase in MODELLED if any(phase in lesion.vectors for lesion in cohort.lesions)]
    plans, best = [], (0, 0)
    for phases in (each for size in range(len(present), 0, -1) for each in combinations(present, size)):
        members = cohort.labelled(Split.TRAIN, phases)
        counts = patients_by_class(members)
        best = max(best, counts, key=lambda pair: (min(pair), max(pair)))
        if min(counts) >= LEAST_PATIENTS and (challenge or "+".join(phases) not in served):
            payload = {"task": Task.HCC, "phases": phases, "recipe": recipe_id, "lesions": _listed(members, phases)}
            # New validation patients are new evidence, so they too bring a new challenger. The job never sees them.
            judges = _listed(cohort.labelled(Split.VALIDATION, phases), phases)
            plans.append(jobs.Plan(digest("train", _METHOD_VERSION, payload, judges), payload))
    job_ids = jobs.plan(connection, "train", QUEUES["train"], plans)
    if challenge or not served:
        jobs.supersede(connection, "train", job_ids)

    problems = []
    if cohort.lesions and min(best) < LEAST_PATIENTS and (challenge or not served):
        reason = (
            f"No model was trained: the train split has {best[0]} patients with HCC and {best[1]} without, "
            f"and needs {LEAST_PATIENTS} of each."
        )
        problems.append(
            Problem("task hcc", "too-few-patients", reason, "Label more patients; 60% of them go to train.")
        )
    replace_problems(connection, "training", problems)


def _listed(members: list[Lesion], phases: tuple[str, ...]) -> list[Any]:
    return [[each.patient_id, each.label, each.vectors_in(phases)] for each in members]
