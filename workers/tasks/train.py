"""Training one LSR on its training set."""

from importlib.metadata import version

from hepaflow.db.features import load_table
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.tables import recipes
from hepaflow.workers.learning.folds import FOLDS
from hepaflow.workers.learning.model import LSRModel, logistic, reaches_of
from hepaflow.workers.learning.tuning import fit_lsr
from hepaflow.workers.tasks import Train
from hepaflow.workers.tasks.challengers import challenger, fold_figures, training_set


def run(site: Installation, job: Job[Train]) -> ResultWriter[None]:
    phases, samples = job.payload["phases"], training_set(site, job.payload)
    with site.engine.connect() as connection:
        recipe = connection.execute(recipes.select().where(recipes.c.id == job.payload["recipe"])).one()
        table = load_table(connection, recipe.id, len(recipe.names), samples.inputs)
    fit = fit_lsr(table, samples.labels, samples.patients, penalty=None, resample=True)
    assert fit.search and fit.stability is not None
    out_of_fold = dict(zip(samples.ids, logistic(fit.search.out_of_fold), strict=True))
    figures = fold_figures(job.payload, samples, out_of_fold) | {"stability": fit.stability.tolist()}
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
    return challenger(site, job, model.to_bytes(), out_of_fold, figures=figures, kept=len(model.weights))
