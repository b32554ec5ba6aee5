"""Getting pretrained weights into the store, by a job on a node that has torch."""

from hepaflow.db.jobs import Plan
from hepaflow.db.rows import digest
from hepaflow.db.tables import jobs
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.workers import fingerprints
from hepaflow.workers.tasks import WEIGHTS, Weights


def fetch_weights(run: RunContext, name: str) -> str:
    """Their artifact. Raises if they cannot be had."""
    folder = run.settings.weights
    payload = Weights(backbone=name, folder=str(folder.absolute()) if folder else None)
    file = folder and folder / f"{name}.safetensors"
    plan = Plan(digest("weights", payload, file and file.exists() and fingerprints.stamp(file)), payload)
    same_name = jobs.c.payload["backbone"].as_string() == name
    ((job_id, weights),) = run.dispatcher.work(WEIGHTS, [plan], same_name, insist=True).items()
    if weights is None:
        raise run.dispatcher.failure(job_id)
    return weights
