"""A CNN's out-of-fold log-odds, on the folds that every comparison uses."""

from db.jobs import Job, Store
from db.site import Site
from workers.kinds.train_cnn import training_of
from workers.long_jobs import trained


def run(site: Site, job: Job) -> Store:
    training, _, _ = training_of(site, job)
    with trained(site, job, training):
        _, _, margins = training.result()
    return lambda _: margins.tolist()
