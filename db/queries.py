"""Readings of the database that more than one command needs."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, Select, func, select

from hepaflow.db.enums import MaskVerdict, ModelStatus, SourceKind
from hepaflow.db.rows import setting
from hepaflow.db.tables import (
    features,
    files,
    headers,
    lesions,
    markings,
    models,
    outlines,
    patients,
    predictions,
    problems,
    sources,
    stacks,
    studies,
)

LIVE_OUTLINES = outlines.join(stacks, (outlines.c.stack_id == stacks.c.id) & ~outlines.c.missing)
LIVE_FEATURES = LIVE_OUTLINES.join(features, features.c.job_id == outlines.c.job_id)

REJECTED = lesions.c.verdict.is_not_distinct_from(MaskVerdict.REJECTED)
EARLY = func.coalesce(stacks.c.reading["early"].as_boolean(), False)
"""The stack is an arterial pass that is too early to show an HCC."""

HAS_FILES = select(files.c.id).join(headers).where(headers.c.study_key == studies.c.key, ~files.c.missing).exists()
"""Some archive still holds a file of the study."""

SCANNED = sources.c.kind.in_([SourceKind.ARCHIVE, SourceKind.MASKS])

PATIENT, STUDY, LESION = (
    table.c.code.label(name)
    for table, name in ((patients, "patient_id"), (studies, "study_id"), (lesions, "lesion_id"))
)


def trusted(connection: Connection) -> ColumnElement[bool]:
    """Whether a lesion's mask may be learned from and measured on."""
    if setting(connection, "learn_from") == "all":
        return ~REJECTED
    return ~REJECTED & (~lesions.c.automatic | lesions.c.verdict.is_not(None))


def listed_problems() -> Select[Any]:
    """An extraction job's problem is listed once for each lesion and stack that waits on the job."""
    subject = "lesion " + outlines.c.lesion_id.cast(stacks.c.phase.type) + ", " + stacks.c.phase
    return (
        select(func.coalesce(subject, problems.c.subject).label("subject"), *problems.c["code", "reason", "remedy"])
        .add_columns(PATIENT, STUDY, LESION)
        .add_columns(func.coalesce(problems.c.file, outlines.c.location["path"].as_string()).label("file"))
        .select_from(problems)
        .outerjoin(outlines, (outlines.c.job_id == problems.c.job_id) & ~outlines.c.missing)
        .outerjoin(stacks, stacks.c.id == outlines.c.stack_id)
        .outerjoin(lesions, lesions.c.id == func.coalesce(problems.c.lesion_id, outlines.c.lesion_id))
        .outerjoin(studies, studies.c.id == func.coalesce(problems.c.study_id, lesions.c.study_id))
        .outerjoin(patients, patients.c.id == studies.c.patient_id)
    )


def has_boxes(connection: Connection) -> bool:
    return connection.scalar(select(markings.c.id).where(~markings.c.missing).limit(1)) is not None


def eligible(connection: Connection, *statuses: ModelStatus, **columns: object) -> Select[Any]:
    """The models for the workspace's targets and its recipe, or for no recipe. With no `statuses`, of any."""
    recipe = (models.c.recipe_id == setting(connection, "recipe")) | models.c.recipe_id.is_(None)
    target = models.c.task.not_in(setting(connection, "removed targets") or [])
    return models.select().filter_by(**columns).where(recipe, target, models.c.standing.in_(statuses or [*ModelStatus]))


def champions(connection: Connection, **columns: object) -> list[Row[Any]]:
    """Within a kind the best comes first: one validated here, then one validated where it was trained, then by AUC."""

    def rank(model: Row[Any]) -> tuple[Any, ...]:
        return model.kind, model.validated, model.provenance.get("validated", False), model.cv_auc or 0

    found = connection.execute(eligible(connection, ModelStatus.CHAMPION, **columns).order_by(models.c.phases))
    return sorted(found, key=rank, reverse=True)


def served_counts(connection: Connection) -> dict[int, int]:
    """For each model that serves, how many lesions or studies it scores."""
    query = select(predictions.c.model_id, func.count()).where(predictions.c.current)
    return dict(connection.execute(query.group_by(predictions.c.model_id)).all())
