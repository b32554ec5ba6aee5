"""Marking the predictions whose inputs are unlike a model's training data."""

from collections.abc import Sequence

from sqlalchemy import Table, select

from hepaflow.db.installation import Installation
from hepaflow.db.tables import models, studies

NEW_SCANNER, OUT_OF_RANGE = "new-scanner", "out-of-range"


def on_new_scanners(site: Installation, model_id: int, table: Table, ids: Sequence[int]) -> set[int]:
    """Among those studies or lesions. A scanner that is not recorded, here or in training, cannot be told from any."""
    with site.engine.connect() as connection:
        known = connection.execute(select(models.c.provenance).filter_by(id=model_id)).scalar_one().get("scanners")
        if not known:
            return set()
        query = select(table.c.id).where(table.c.id.in_(ids), studies.c.scanner.not_in([*known, ""]))
        return set(connection.scalars(query if table is studies else query.join(studies)))
