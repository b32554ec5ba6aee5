"""Planning a model for each set of phases that has enough patients."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from sqlalchemy import literal

from hepaflow.db import jobs
from hepaflow.db.connection import exclusive
from hepaflow.db.enums import Split, Task
from hepaflow.db.installation import Installation
from hepaflow.db.problems import Problem, replace_problems
from hepaflow.db.queries import champions
from hepaflow.db.rows import digest, setting
from hepaflow.orchestrator.datasets.cohort import Cohort, Lesion, patients_of_each_class
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.models.cnn import Learner
from hepaflow.workers import versions
from hepaflow.workers.imaging.phases import MODELLED
from hepaflow.workers.learning.verdict import LEAST_PATIENTS


def phase_sets(cohort: Cohort) -> dict[tuple[str, ...], list[Lesion]]:
    """Each set of phases with its labelled `train` lesions, the largest sets first."""
    present = [phase for phase in MODELLED if any(phase in lesion.vectors for lesion in cohort.lesions)]
    sets = (each for size in range(len(present), 0, -1) for each in combinations(present, size))
    return {phases: cohort.labelled(Split.TRAIN, phases) for phases in sets}


def listed(members: list[Lesion], phases: Sequence[str], inputs: dict[int, Any]) -> list[list[Any]]:
    """As a training job takes them."""
    return [[each.group, each.label, [inputs[v] for v in each.vectors_in(phases)]] for each in members]


def train_learner(
    site: Installation,
    dispatcher: Dispatcher,
    learner: Learner,
    cohort: Cohort,
    challenge: bool,
    sensitivity: float | None,
) -> list[int]:
    """Returns the jobs. Without `challenge`, only the sets that have no champion are trained."""
    with site.engine.connect() as connection:
        recipe_id, served = setting(connection, "recipe"), {row.phases for row in champions(connection, learner.kind)}
    sets, plans = phase_sets(cohort), []
    if wanted := {p: own for p, own in sets.items() if enough(own) and (challenge or "+".join(p) not in served)}:
        settings = learner.settings()
        common = {"task": Task.HCC, "recipe": recipe_id, "settings": settings, "sensitivity": sensitivity}
        inputs = learner.inputs(settings, {v for p, own in wanted.items() for x in own for v in x.vectors_in(p)})
        for phases, members in wanted.items():
            if enough(usable := [each for each in members if all(v in inputs for v in each.vectors_in(phases))]):
                taught = [[each.study_id, each.id, each.label] for each in usable]
                payload = common | {"phases": phases, "lesions": listed(usable, phases, inputs), "taught": taught}
                plans.append(jobs.Plan(digest(learner.training, versions.LEARNING, payload), payload))

    with exclusive(site.engine) as connection:
        best = max(map(patients_of_each_class, sets.values()), key=sorted, default=(0, 0))
        lacking = cohort.lesions and min(best) < LEAST_PATIENTS and (challenge or not served)
        replace_problems(connection, "training", [_too_few(*best)] if lacking else [])
    activity = f"Training the {learner.kind.upper()}"
    return list(dispatcher.work(learner.training, activity, plans, literal(challenge or not served)))


def enough(members: list[Lesion]) -> bool:
    return min(patients_of_each_class(members)) >= LEAST_PATIENTS


def _too_few(positive: int, negative: int) -> Problem:
    reason = (
        f"No model was trained: the train split has {positive} patients with HCC and {negative} without, "
        f"and needs {LEAST_PATIENTS} of each."
    )
    return Problem("task hcc", "too-few-patients", reason, "Label more patients; 60% of them go to train.")
