"""A CNN's out-of-fold log-odds, on the folds that every comparison uses."""

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.tasks import Train
from hepaflow.workers.tasks.challengers import training_set
from hepaflow.workers.tasks.long_jobs import trained
from hepaflow.workers.tasks.train_cnn import training_of


def run(site: Installation, job: Job[Train]) -> ResultWriter[list[float]]:
    training = training_of(site, job.payload, training_set(site, job.payload))
    with trained(site, job, training):
        _, _, margins = training.result()
    return lambda _: margins.tolist()
