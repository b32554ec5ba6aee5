"""Planning a model for each set of phases that has enough patients."""

from itertools import combinations

from sqlalchemy import literal

from db import jobs
from db.connection import exclusive
from db.problems import Problem, replace_problems
from db.queries import champions
from db.rows import digest, setting
from db.site import Site
from db.words import Split, Task
from orchestrator.cohort import Cohort, Lesion, patients_by_class
from orchestrator.dispatch import Dispatcher
from orchestrator.learners import Learner
from workers import versions
from workers.imaging.phases import MODELLED

LEAST_PATIENTS = 10
"""Of each class: in `train` to fit a model, and in `validation` to judge one."""


def train_learner(site: Site, dispatcher: Dispatcher, learner: Learner, cohort: Cohort, challenge: bool) -> None:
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
                plans.append(jobs.Plan(digest(learner.training, versions.LEARNING, payload, judges), payload))

    with exclusive(site.engine) as connection:
        best = max(map(patients_by_class, taught.values()), key=sorted, default=(0, 0))
        lacking = cohort.lesions and min(best) < LEAST_PATIENTS and (challenge or not served)
        replace_problems(connection, "training", [_too_few(*best)] if lacking else [])
    dispatcher.work(learner.training, f"Training the {learner.kind.upper()}", plans, literal(challenge or not served))


def _enough(members: list[Lesion]) -> bool:
    return min(patients_by_class(members)) >= LEAST_PATIENTS


def _too_few(positive: int, negative: int) -> Problem:
    reason = (
        f"No model was trained: the train split has {positive} patients with HCC and {negative} without, "
        f"and needs {LEAST_PATIENTS} of each."
    )
    return Problem("task hcc", "too-few-patients", reason, "Label more patients; 60% of them go to train.")
