"""Training one LSR on the lesions that the job lists, which all belong to `train` patients."""

from importlib.metadata import version

import numpy as np

from hepaflow.db.enums import ModelKind
from hepaflow.db.features import load_table
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.tables import recipes
from hepaflow.workers.learning.folds import FOLDS
from hepaflow.workers.learning.model import LSRModel, logistic, reaches_of
from hepaflow.workers.learning.tuning import fit_lsr
from hepaflow.workers.tasks.challengers import challenger, out_of_fold


def run(site: Installation, job: Job) -> ResultWriter:
    phases = job.payload["phases"]
    patients, labels, vectors = zip(*job.payload["lesions"], strict=True)
    with site.engine.connect() as connection:
        recipe = connection.execute(recipes.select().where(recipes.c.id == job.payload["recipe"])).one()
        table = load_table(connection, recipe.id, len(recipe.names), vectors)
    truth = np.array(labels, bool)
    fit = fit_lsr(table, truth, np.array(patients), penalty=None, resample=True)
    assert fit.search and fit.stability is not None
    figures = out_of_fold(job, truth, logistic(fit.search.out_of_fold), np.array(patients))
    model = LSRModel(
        recipe=recipe.digest,
        features=[
            [phases[column // len(recipe.names)], recipe.names[column % len(recipe.names)]] for column in fit.support
        ],
        means=fit.means.tolist(),
        scales=fit.scales.tolist(),
        weights=fit.weights.tolist(),
        intercept=fit.intercept,
        threshold=figures["threshold"],
        reaches=reaches_of((table[:, fit.support] - fit.means) / fit.scales),
        settings={
            "hepaflow": version("hepaflow"),
            "phases": phases,
            "engine": recipe.engine,
            "method_version": recipe.method_version,
            "params": recipe.params,
            "penalty": fit.penalty,
            "folds": FOLDS,
            "search": {"share_of_largest_penalty": fit.search.shares, "log_loss": fit.search.losses},
        },
    )
    measured = {"cv_auc": figures["auc"]["value"], "patients": len(set(patients)), "kept": len(model.weights)}
    figures["stability"] = fit.stability.tolist()
    return challenger(site, job, ModelKind.LSR, model.to_bytes(), figures=figures, **measured)
