"""The tables that `hepaflow export` gives."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, Join, Label, Select, Text, case, func, select

from hepaflow.db.enums import Level
from hepaflow.db.features import as_values
from hepaflow.db.queries import (
    EARLY,
    LESION,
    LIVE_FEATURES,
    LIVE_OUTLINES,
    PATIENT,
    REJECTED,
    SCANNED,
    STUDY,
    champions,
    listed_problems,
    trusted,
)
from hepaflow.db.rows import setting
from hepaflow.db.tables import (
    decisions,
    features,
    files,
    folders,
    jobs,
    lesions,
    markings,
    models,
    outlines,
    patients,
    predictions,
    recipes,
    reviews,
    sources,
    splits,
    stacks,
    studies,
    training_samples,
)
from hepaflow.orchestrator.datasets.cohort import Cohort, study_labels
from hepaflow.orchestrator.export.writers import Export
from hepaflow.orchestrator.progress import moment

_CARRIED = {"x": "shift_x", "y": "shift_y", "z": "shift_z", "fit": "fit"}
_KIND, _VERSION = models.c.kind.label("model"), models.c.id.label("version")


def _split(connection: Connection) -> Label[Any]:
    """A mask that may not be learned from is in no split, whatever its patient is in."""
    return case((trusted(connection) | lesions.c.id.is_(None), splits.c.split)).label("split")


def _of(connection: Connection, query: Select[Any]) -> Export:
    columns = {column.name: column.type.python_type for column in query.selected_columns}
    return Export(columns, connection.execute(query.execution_options(yield_per=500)))


def _stacks(connection: Connection, everything: bool) -> Export:
    query = select(PATIENT, STUDY, stacks.c.id.label("stack_id"))
    query = query.add_columns(*stacks.c["series_uid", "description", "slices", "phase", "evidence", "acquisition"])
    query = query.add_columns(stacks.c.thickness, *studies.c["accession", "date", "protocol"])
    query = query.add_columns(stacks.c.pass_number.label("pass"), stacks.c.missing, EARLY.label("early"))
    query = query.select_from(stacks.join(studies).join(patients)).order_by(
        PATIENT, STUDY, stacks.c.pass_number, stacks.c.id
    )
    return _of(connection, query if everything else query.where(~stacks.c.missing))


def _lesions(connection: Connection, _: bool) -> Export:
    """With a column for each target. One of studies gives each lesion its study's label."""
    cohort, labels = Cohort(connection), {}
    studies_of: dict[int, int] = dict(connection.execute(select(*lesions.c["id", "study_id"])).all())
    for target in cohort.targets:
        if target.level is Level.LESION:
            labels[target.topic] = {lesion.id: lesion.label for lesion in cohort.samples(connection, target)}
        else:
            said = study_labels(connection, target)
            labels[target.topic] = {key: said.get(study_id) for key, study_id in studies_of.items()}
    query = (
        select(
            PATIENT,
            STUDY,
            LESION,
            _split(connection),
            lesions.c.automatic,
            lesions.c.verdict,
            lesions.c.id.label("number"),
        )
        .select_from(lesions.join(studies).join(patients).outerjoin(splits))
        .where(lesions.c.id.in_(select(outlines.c.lesion_id).select_from(LIVE_OUTLINES)))
        .order_by(PATIENT, STUDY, LESION)
    )
    export = _of(connection, query)
    rows = ((*row, *(own.get(row[-1]) for own in labels.values())) for row in export.rows)
    return Export(export.columns | dict.fromkeys(labels, bool), rows)


def _outlines(connection: Connection, _: bool) -> Export:
    carried = [features.c.carried[key].as_float().label(name) for key, name in _CARRIED.items()]
    query = (
        select(PATIENT, STUDY, LESION, stacks.c.phase, outlines.c.stack_id)
        .add_columns(outlines.c.location["path"].as_string().label("mask"), lesions.c.automatic)
        .add_columns(outlines.c.drawn_on_id.label("carried_from"), *carried)
        .select_from(_of_patients(LIVE_OUTLINES.outerjoin(features, features.c.job_id == outlines.c.job_id)))
    )
    return _of(connection, query.order_by(PATIENT, STUDY, LESION, stacks.c.phase, stacks.c.id))


def _of_patients(outlined: Join) -> Join:
    return (
        outlined.join(lesions, lesions.c.id == outlines.c.lesion_id)
        .join(studies, studies.c.id == lesions.c.study_id)
        .join(patients)
    )


def _files(connection: Connection, everything: bool) -> Export:
    query = select(
        sources.c.path.label("source"), folders.c.path.label("folder"), *files.c["name", "outcome", "missing"]
    )
    query = (
        query.select_from(files.join(folders).join(sources)).where(SCANNED).order_by(files.c.folder_id, files.c.name)
    )
    return _of(connection, query if everything else query.where(~files.c.missing))


def _protocols(connection: Connection, everything: bool) -> Export:
    from hepaflow.orchestrator.export.protocols import protocols

    return protocols(connection, everything)


def _features(connection: Connection, _: bool) -> Export:
    names = connection.scalar(select(recipes.c.names).where(recipes.c.id == setting(connection, "recipe"))) or []
    query = (
        select(PATIENT, STUDY, LESION, stacks.c.phase, features.c.vector)
        .select_from(_of_patients(LIVE_FEATURES))
        .where(~REJECTED)
        .order_by(PATIENT, STUDY, LESION, stacks.c.phase, stacks.c.id)
    )
    export = _of(connection, query)
    columns = {name: kind for name, kind in export.columns.items() if name != "vector"} | dict.fromkeys(names, float)
    return Export(columns, ((*row[:-1], *as_values(row[-1]).tolist()) for row in export.rows))


def _predictions(connection: Connection, everything: bool) -> Export:
    """A model has seen the label of a sample that it was `trained_on`, so only its `out_of_fold` score is a test."""
    learned, others = training_samples.c, lesions.alias()
    segmented = select(others.c.id).join(outlines, outlines.c.lesion_id == others.c.id)
    segmented = segmented.where(others.c.study_id == studies.c.id, others.c.automatic, ~outlines.c.missing)
    query = (
        select(PATIENT, STUDY, func.coalesce(lesions.c.code, "").label("lesion_id"), models.c.task, _KIND, _VERSION)
        .add_columns(predictions.c.score.label("probability"), predictions.c.call)
        .add_columns(_split(connection))
        .add_columns(
            *models.c["phases", "validated"],
            func.coalesce(lesions.c.automatic, predictions.c.boxes.is_(None) & segmented.exists()).label("automatic"),
        )
        .add_columns(
            *predictions.c["current", "flags"], learned.group.is_not(None).label("trained_on"), learned.out_of_fold
        )
        .select_from(predictions.join(models).join(studies).join(patients).outerjoin(splits))
        .outerjoin(lesions, lesions.c.id == predictions.c.lesion_id)
        .outerjoin(
            training_samples,
            (learned.training_set_id == models.c.training_set_id) & (learned.sample_id == predictions.c.sample_id),
        )
    )
    return _of(
        connection, query.where(predictions.c.current | everything).order_by(PATIENT, STUDY, "lesion_id", _VERSION)
    )


def _detections(connection: Connection, everything: bool) -> Export:
    query = (
        select(PATIENT, STUDY, *predictions.c["model_id", "boxes"], markings.c.pictures)
        .select_from(predictions.join(studies).join(patients).outerjoin(markings, markings.c.study_id == studies.c.id))
        .where(predictions.c.current | everything, predictions.c.boxes.is_not(None))
        .order_by(PATIENT, STUDY, predictions.c.model_id)
    )
    numbers = "confidence", "x0", "y0", "x1", "y1", *(f"{axis}{n}_mm" for n in "01" for axis in "xyz")
    columns = {"patient_id": str, "study_id": str, "version": int, "image": str, "slice": int}
    rows = (
        (*row[:3], row.pictures[each[0]][0] if each[0] < len(row.pictures or ()) else None, *each)
        for row in connection.execute(query.execution_options(yield_per=100))
        for each in row.boxes
    )
    return Export(columns | dict.fromkeys(numbers, float), rows)


def _problems(connection: Connection, _: bool) -> Export:
    return _of(connection, listed_problems().order_by("code", "subject"))


def _models(connection: Connection, _: bool) -> Export:
    serves = select(func.count()).where(predictions.c.current, predictions.c.model_id == models.c.id).scalar_subquery()
    query = (
        select(models.c.task, _KIND, _VERSION, *models.c["phases", "standing", "validated", "patients", "kept"])
        .add_columns(*models.c["cv_auc", "decision", "validation_auc", "corrected", "made_at"])
        .add_columns(*(models.c.provenance[key].as_string().label(key) for key in ("hepaflow", "code")))
        .add_columns(models.c.settings["backbone"].as_string().label("backbone"), recipes.c.engine)
        .add_columns(
            recipes.c.digest.label("recipe"), models.c.artifact, models.c.settings.cast(Text).label("settings")
        )
        .add_columns(serves.label("serves"), *models.c["changed", "unsound"])
    )
    return _dated(_of(connection, query.select_from(models.outerjoin(recipes)).order_by(models.c.id)))


def _dated(export: Export) -> Export:
    at = list(export.columns).index("made_at")
    return Export(export.columns | {"made_at": str}, ((*r[:at], moment(r[at]), *r[at + 1 :]) for r in export.rows))


def _decisions(connection: Connection, _: bool) -> Export:
    query = select(decisions.c.made_at, _KIND, _VERSION, models.c.phases, *decisions.c["standing", "who", "reason"])
    query = query.add_columns(decisions.c.figures.cast(Text).label("figures"), models.c.task)
    return _dated(_of(connection, query.join_from(decisions, models).order_by(decisions.c.id)))


def _reviews(connection: Connection, _: bool) -> Export:
    query = select(*reviews.c["made_at", "who", "topic", "subject", "value"], PATIENT, STUDY)
    return _dated(
        _of(connection, query.select_from(reviews.outerjoin(studies).outerjoin(patients)).order_by(reviews.c.id))
    )


def _training(connection: Connection, everything: bool) -> Export:
    """What the champions, or all versions, were trained on."""
    learned = training_samples.c
    query = (
        select(_VERSION, _KIND, PATIENT, STUDY, LESION, learned.label, models.c.task, learned.out_of_fold)
        .join_from(models, training_samples, learned.training_set_id == models.c.training_set_id)
        .join(studies.join(patients), studies.c.id == learned.study_id)
        .outerjoin(lesions, lesions.c.id == learned.lesion_id)
        .where(models.c.id.in_([model.id for model in champions(connection)]) | everything)
    )
    return _of(connection, query.order_by(_VERSION, learned.position))


def listed_jobs(connection: Connection, *among: Any) -> Export:
    columns = jobs.c["id", "kind", "state", "queue", "attempts", "worker", "started_at", "finished_at", "reason"]
    return _of(connection, select(*columns).where(*among).order_by(jobs.c.id))


TABLES: dict[str, Callable[[Connection, bool], Export]] = {
    "predictions": _predictions,
    "features": _features,
    "problems": _problems,
    "lesions": _lesions,
    "protocols": _protocols,
    "detections": _detections,
    "outlines": _outlines,
    "files": _files,
    "stacks": _stacks,
    "models": _models,
    "decisions": _decisions,
    "training": _training,
    "reviews": _reviews,
    "jobs": lambda connection, _: listed_jobs(connection),
}
