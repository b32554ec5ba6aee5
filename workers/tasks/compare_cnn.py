"""A CNN's out-of-fold log-odds, on the folds that every comparison uses."""

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.tasks.long_jobs import trained
from hepaflow.workers.tasks.train_cnn import training_of


def run(site: Installation, job: Job) -> ResultWriter:
    training, _, _ = training_of(site, job)
    with trained(site, job, training):
        _, _, margins = training.result()
    return lambda _: margins.tolist()
