"""The tables that `hepaflow export` gives."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, Select, func, literal, select

from db.features import as_values
from db.queries import CURRENT_PREDICTION, LESION, LIVE_FEATURES, LIVE_OUTLINES, PATIENT, STUDY, listed_problems
from db.rows import setting
from db.tables import features, jobs, lesions, models, outlines, patients, predictions, recipes, splits, stacks, studies
from orchestrator.cohort import load_cohort
from orchestrator.writers import Export


def _of(connection: Connection, query: Select[Any]) -> Export:
    columns = {column.name: column.type.python_type for column in query.selected_columns}
    return Export(columns, connection.execute(query.execution_options(yield_per=500)))


def _stacks(connection: Connection, everything: bool) -> Export:
    query = select(PATIENT, STUDY, stacks.c.id.label("stack_id"))
    query = query.add_columns(*stacks.c["series_uid", "description", "slices", "phase", "evidence", "acquisition"])
    query = query.add_columns(
        stacks.c.thickness, studies.c.protocol, stacks.c.pass_number.label("pass"), stacks.c.missing
    )
    query = query.select_from(stacks.join(studies).join(patients)).order_by(
        PATIENT, STUDY, stacks.c.pass_number, stacks.c.id
    )
    return _of(connection, query if everything else query.where(~stacks.c.missing))


def _lesions(connection: Connection, _: bool) -> Export:
    labels = {lesion.id: lesion.label for lesion in load_cohort(connection).lesions}
    query = (
        select(PATIENT, STUDY, LESION, splits.c.split, lesions.c.automatic, lesions.c.id.label("number"))
        .select_from(lesions.join(studies).join(patients).outerjoin(splits))
        .where(lesions.c.id.in_(select(outlines.c.lesion_id).select_from(LIVE_OUTLINES)))
        .order_by(PATIENT, STUDY, LESION)
    )
    export = _of(connection, query)
    return Export(export.columns | {"diagnosis": bool}, ((*row, labels.get(row[-1])) for row in export.rows))


def _features(connection: Connection, _: bool) -> Export:
    names = connection.scalar(select(recipes.c.names).where(recipes.c.id == setting(connection, "recipe"))) or []
    query = (
        select(PATIENT, STUDY, LESION, stacks.c.phase, features.c.vector)
        .select_from(LIVE_FEATURES.join(lesions, lesions.c.id == outlines.c.lesion_id))
        .join(studies, studies.c.id == lesions.c.study_id)
        .join(patients)
        .order_by(PATIENT, STUDY, LESION, stacks.c.phase, stacks.c.id)
    )
    export = _of(connection, query)
    columns = {name: kind for name, kind in export.columns.items() if name != "vector"} | dict.fromkeys(names, float)
    return Export(columns, ((*row[:-1], *as_values(row[-1]).tolist()) for row in export.rows))


def _predictions(connection: Connection, everything: bool) -> Export:
    query = (
        select(PATIENT, STUDY, LESION, models.c.task, models.c.kind.label("model"), models.c.id.label("version"))
        .add_columns(predictions.c.probability, predictions.c.call, splits.c.split, models.c.phases, models.c.validated)
        .add_columns(lesions.c.automatic, func.coalesce(CURRENT_PREDICTION, literal(False)).label("current"))
        .select_from(predictions.join(lesions).join(studies).join(patients).outerjoin(splits))
        .join(models, models.c.id == predictions.c.model_id)
        .order_by(PATIENT, STUDY, LESION, models.c.id)
    )
    return _of(connection, query if everything else query.where(CURRENT_PREDICTION))


def _problems(connection: Connection, _: bool) -> Export:
    return _of(connection, listed_problems().order_by("code", "subject"))


def _models(connection: Connection, _: bool) -> Export:
    query = select(models.c.task, models.c.kind.label("model"), models.c.id.label("version"))
    query = query.add_columns(*models.c["phases", "standing", "validated", "patients", "kept", "cv_auc", "decision"])
    query = query.add_columns(recipes.c.engine, recipes.c.digest.label("recipe"), models.c.artifact)
    return _of(connection, query.join_from(models, recipes).order_by(models.c.id))


def _jobs(connection: Connection, _: bool) -> Export:
    columns = jobs.c["id", "kind", "state", "queue", "attempts", "worker", "started_at", "finished_at"]
    return _of(connection, select(*columns).order_by(jobs.c.id))


TABLES: dict[str, Callable[[Connection, bool], Export]] = {
    "predictions": _predictions,
    "features": _features,
    "problems": _problems,
    "lesions": _lesions,
    "stacks": _stacks,
    "models": _models,
    "jobs": _jobs,
}
