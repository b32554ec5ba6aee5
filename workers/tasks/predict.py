"""One LSR's predictions for a batch of lesions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from hepaflow.db.features import load_table
from hepaflow.db.installation import Installation
from hepaflow.db.tables import recipes
from hepaflow.workers.learning.arrays import Floats
from hepaflow.workers.learning.model import LSRModel
from hepaflow.workers.tasks.scoring import Score, scored


def kept_features(site: Installation, row: Any, vectors: Sequence[list[int]]) -> tuple[LSRModel, Floats]:
    """The model of that row, and its standardised features for each lesion's extraction jobs."""
    with site.engine.connect() as connection:
        recipe = connection.execute(recipes.select().filter_by(id=row.recipe_id)).one()
        table = load_table(connection, recipe.id, len(recipe.names), vectors)
    model = LSRModel.from_bytes(site.store.get(row.artifact))
    return model, model.standardised(table, row.phases.split("+"), recipe.names, recipe.digest)


def _score(site: Installation, row: Any, vectors: Sequence[list[int]]) -> list[Score]:
    model, kept = kept_features(site, row, vectors)
    return list(map(Score, model.probabilities(kept), model.far(kept)))


run = partial(scored, scorer=_score)
