"""The tables that `hepaflow export` gives."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, Join, Select, Text, case, literal, select, union_all

from hepaflow.db.features import as_values
from hepaflow.db.queries import (
    LESION,
    LIVE_FEATURES,
    LIVE_OUTLINES,
    PATIENT,
    REJECTED,
    SCANNED,
    STUDY,
    TRUSTED,
    champions,
    listed_problems,
)
from hepaflow.db.rows import setting
from hepaflow.db.tables import (
    decisions,
    features,
    files,
    findings,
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
)
from hepaflow.orchestrator.datasets.cohort import load_cohort
from hepaflow.orchestrator.export.writers import Export
from hepaflow.orchestrator.models.measures import taught
from hepaflow.orchestrator.progress import moment

_CARRIED = {"x": "shift_x", "y": "shift_y", "z": "shift_z", "fit": "fit"}
# A mask that nobody has given or accepted is in no split, whatever its patient is in.
_SPLIT = case((TRUSTED, splits.c.split)).label("split")


def _of(connection: Connection, query: Select[Any]) -> Export:
    columns = {column.name: column.type.python_type for column in query.selected_columns}
    return Export(columns, connection.execute(query.execution_options(yield_per=500)))


def _stacks(connection: Connection, everything: bool) -> Export:
    query = select(PATIENT, STUDY, stacks.c.id.label("stack_id"))
    query = query.add_columns(*stacks.c["series_uid", "description", "slices", "phase", "evidence", "acquisition"])
    query = query.add_columns(stacks.c.thickness, *studies.c["accession", "date", "protocol"])
    query = query.add_columns(stacks.c.pass_number.label("pass"), stacks.c.missing)
    query = query.select_from(stacks.join(studies).join(patients)).order_by(
        PATIENT, STUDY, stacks.c.pass_number, stacks.c.id
    )
    return _of(connection, query if everything else query.where(~stacks.c.missing))


def _lesions(connection: Connection, _: bool) -> Export:
    labels = {lesion.id: lesion.label for lesion in load_cohort(connection).lesions}
    query = (
        select(PATIENT, STUDY, LESION, _SPLIT, lesions.c.automatic, lesions.c.verdict, lesions.c.id.label("number"))
        .select_from(lesions.join(studies).join(patients).outerjoin(splits))
        .where(lesions.c.id.in_(select(outlines.c.lesion_id).select_from(LIVE_OUTLINES)))
        .order_by(PATIENT, STUDY, LESION)
    )
    export = _of(connection, query)
    return Export(export.columns | {"diagnosis": bool}, ((*row, labels.get(row[-1])) for row in export.rows))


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
    query = (
        select(PATIENT, STUDY, LESION, models.c.task, models.c.kind.label("model"), models.c.id.label("version"))
        .add_columns(predictions.c.probability, predictions.c.call, _SPLIT, models.c.phases, models.c.validated)
        .add_columns(lesions.c.automatic, predictions.c.current, predictions.c.flags)
        .select_from(predictions.join(lesions).join(studies).join(patients).outerjoin(splits))
        .join(models, models.c.id == predictions.c.model_id)
        .where(predictions.c.current | everything)
    )
    of_studies = (
        select(
            PATIENT, STUDY, literal(""), models.c.task, models.c.kind, models.c.id, findings.c.share, findings.c.call
        )
        .add_columns(splits.c.split, models.c.phases, models.c.validated, literal(False), findings.c.current)
        .add_columns(findings.c.flags)
        .select_from(
            findings.join(studies).join(patients).outerjoin(splits).join(models, models.c.id == findings.c.model_id)
        )
        .where(findings.c.current | everything)
    )
    both = union_all(query, of_studies).subquery()
    return _of(connection, select(both).order_by(*both.c["patient_id", "study_id", "lesion_id", "version"]))


def _detections(connection: Connection, everything: bool) -> Export:
    query = (
        select(PATIENT, STUDY, findings.c.model_id, findings.c.detections, markings.c.pictures)
        .select_from(findings.join(studies).join(patients).outerjoin(markings, markings.c.study_id == studies.c.id))
        .where(findings.c.current | everything)
        .order_by(PATIENT, STUDY, findings.c.model_id)
    )
    numbers = "confidence", "x0", "y0", "x1", "y1", *(f"{axis}{n}_mm" for n in "01" for axis in "xyz")
    columns = {"patient_id": str, "study_id": str, "version": int, "image": str, "slice": int}
    rows = (
        (*row[:3], row.pictures[each[0]][0] if each[0] < len(row.pictures or ()) else None, *each)
        for row in connection.execute(query.execution_options(yield_per=100))
        for each in row.detections
    )
    return Export(columns | dict.fromkeys(numbers, float), rows)


def _problems(connection: Connection, _: bool) -> Export:
    return _of(connection, listed_problems().order_by("code", "subject"))


def _models(connection: Connection, _: bool) -> Export:
    query = select(models.c.task, models.c.kind.label("model"), models.c.id.label("version"))
    query = query.add_columns(*models.c["phases", "standing", "validated", "patients", "kept", "cv_auc", "decision"])
    query = query.add_columns(*models.c["validation_auc", "corrected"], jobs.c.finished_at.label("made_at"))
    query = query.add_columns(*(models.c.provenance[key].as_string().label(key) for key in ("hepaflow", "code")))
    query = query.add_columns(models.c.settings["backbone"].as_string().label("backbone"))
    query = query.add_columns(
        recipes.c.engine,
        recipes.c.digest.label("recipe"),
        models.c.artifact,
        models.c.settings.cast(Text).label("settings"),
    )
    return _dated(_of(connection, query.select_from(models.join(jobs).outerjoin(recipes)).order_by(models.c.id)))


def _dated(export: Export) -> Export:
    at = list(export.columns).index("made_at")
    return Export(export.columns | {"made_at": str}, ((*r[:at], moment(r[at]), *r[at + 1 :]) for r in export.rows))


def _decisions(connection: Connection, _: bool) -> Export:
    query = select(decisions.c.made_at, models.c.kind.label("model"), models.c.id.label("version"), models.c.phases)
    query = query.add_columns(
        *decisions.c["standing", "who", "reason"], decisions.c.figures.cast(Text).label("figures")
    )
    return _dated(_of(connection, query.join_from(decisions, models).order_by(decisions.c.id)))


def _reviews(connection: Connection, _: bool) -> Export:
    query = select(*reviews.c["made_at", "who", "topic", "subject", "value"], PATIENT, STUDY)
    return _dated(
        _of(connection, query.select_from(reviews.outerjoin(studies).outerjoin(patients)).order_by(reviews.c.id))
    )


def _training(connection: Connection, everything: bool) -> Export:
    """What the champions, or all versions, were trained on."""
    owners = {row[0]: row[1:] for row in connection.execute(select(studies.c.id, PATIENT, STUDY).join(patients))}
    codes = dict(connection.execute(select(lesions.c.id, lesions.c.code)).all())
    chosen = connection.execute(models.select().order_by(models.c.id)).all() if everything else champions(connection)
    rows = (
        (model.id, model.kind, *owners[study_id], codes.get(lesion_id), label)
        for model in chosen
        for study_id, lesion_id, label in taught(connection, model)
    )
    return Export(
        {"version": int} | dict.fromkeys(("model", "patient_id", "study_id", "lesion_id"), str) | {"label": bool}, rows
    )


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
