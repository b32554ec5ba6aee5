"""Studies ranked by score."""

from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy import Connection, Select, func, or_, select

from hepaflow.db.enums import Split
from hepaflow.db.queries import PATIENT, STUDY, champions
from hepaflow.db.tables import lesions, outlines, patients, predictions, problems, splits, studies
from hepaflow.orchestrator.kinds import KINDS, model_kind
from hepaflow.orchestrator.targets import stored_targets
from hepaflow.orchestrator.web.rendering import OwnSite, page_and_api, render

router = APIRouter()

PAGE = 50


class Choice(BaseModel):
    """`by` names the scores to rank by. `q` is part of a patient id, an accession number or a study's id."""

    q: str = Field("", max_length=200, pattern=r"^[^\x00]*$")
    by: str = ""
    show: Literal["", "positive", "flagged", "unreviewed", "problems"] = ""
    split: Split | Literal[""] = ""
    page: int = Field(1, ge=1, le=1_000_000)


def _columns(connection: Connection, serving: list[Any]) -> dict[str, dict[str, Any]]:
    """One for each kind of model and target. A kind's first target has its bare name, and the others `TARGET-KIND`."""
    columns: dict[str, dict[str, Any]] = {}
    for target, kind in product(stored_targets(connection), map(model_kind, KINDS)):
        if kind.learns(target):
            name = f"{target.name}-{kind.name}" if kind.name in columns else kind.name
            ids = [model.id for model in serving if (model.task, model.kind) == (target.name, kind.name)]
            columns[name] = {"title": f"{target.title}, by {kind.title}", "positive": target.title, "versions": ids}
    return columns


def _scores(versions: list[int]) -> Select[Any]:
    query = select(*predictions.c["study_id", "score", "call", "flags"], predictions.c.model_id.label("version"))
    return query.where(predictions.c.current, predictions.c.model_id.in_(versions))


def _conditions(choice: Choice, scores: Any) -> Iterator[Any]:
    if text := choice.q.strip():
        named = select(patients.c.id).where(patients.c.code.icontains(text, autoescape=True))
        own = (column.icontains(text, autoescape=True) for column in (studies.c.accession, studies.c.code))
        yield or_(studies.c.patient_id.in_(named), *own)
    if choice.split:
        yield studies.c.patient_id.in_(select(splits.c.patient_id).where(splits.c.split == choice.split))
    unreviewed = lesions.c.automatic, lesions.c.verdict.is_(None), ~outlines.c.missing
    among = {
        "positive": select(scores.c.study_id).where(scores.c.call),
        "flagged": select(scores.c.study_id).where(scores.c.flags != ""),
        "unreviewed": select(lesions.c.study_id).join(outlines).where(*unreviewed),
        "problems": select(problems.c.study_id).union(
            select(lesions.c.study_id).join(outlines).join(problems, problems.c.job_id == outlines.c.job_id)
        ),
    }
    if choice.show:
        yield studies.c.id.in_(among[choice.show])


def _rows(connection: Connection, ids: list[int], columns: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    query = select(studies.c.id, PATIENT, STUDY, *studies.c["accession", "date"], splits.c.split)
    found = connection.execute(query.select_from(studies.join(patients).outerjoin(splits)).where(studies.c.id.in_(ids)))
    rows: dict[int, Any] = {row.id: row._asdict() | {"scores": {}} for row in found}
    for name, column in columns.items():
        scored = _scores(column["versions"]).where(predictions.c.study_id.in_(ids))
        for row in connection.execute(scored.order_by("score")):  # A study shows its highest.
            rows[row.study_id]["scores"][name] = dict(zip(row._fields[1:], row[1:], strict=True))
    return [rows[study_id] for study_id in ids]


@page_and_api(router, "/studies")
def worklist(request: Request, site: OwnSite, choice: Annotated[Choice, Query()]) -> Response:
    with site.engine.connect() as connection:
        columns = _columns(connection, serving := champions(connection))
        choice.by = choice.by or max(columns, key=lambda name: bool(columns[name]["versions"]))
        if choice.by not in columns:
            raise HTTPException(422, f"by: choose from {', '.join(columns)}.")
        scores = _scores(columns[choice.by]["versions"]).subquery()
        best = select(scores.c.study_id, func.max(scores.c.score).label("score")).group_by(scores.c.study_id).subquery()
        query = (
            select(studies.c.id).outerjoin(best, best.c.study_id == studies.c.id).where(*_conditions(choice, scores))
        )
        query = query.order_by(best.c.score.desc().nulls_last(), studies.c.id).offset((choice.page - 1) * PAGE)
        ids = list(connection.scalars(query.limit(PAGE + 1)))
        listed = _rows(connection, ids[:PAGE], columns)
    used = {score["version"] for study in listed for score in study["scores"].values()}
    unvalidated = sorted({model.kind for model in serving if not model.validated and model.id in used})
    shown = {name: column for name, column in columns.items() if column["versions"] or name == choice.by}
    facts = {"studies": listed, "more": len(ids) > PAGE, "choice": choice.model_dump(), "unvalidated": unvalidated}
    return render(request, "worklist.html", facts | {"columns": shown})
