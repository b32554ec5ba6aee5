"""Studies ranked by score."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from sqlalchemy import Connection, Select, func, or_, select

from hepaflow.db.enums import ModelKind, Split
from hepaflow.db.queries import PATIENT, STUDY, champions
from hepaflow.db.tables import findings, lesions, outlines, patients, problems, splits, studies
from hepaflow.orchestrator.datasets.results import subject_and_score, table_of
from hepaflow.orchestrator.web.rendering import OwnSite, page_and_api, render

router = APIRouter()

PAGE = 50


class Choice(BaseModel):
    """`by` is the model to rank by. `q` is part of a patient id, an accession number or a study's id."""

    q: str = Field("", max_length=200, pattern=r"^[^\x00]*$")
    by: ModelKind | None = None
    show: Literal["", "positive", "flagged", "unreviewed", "problems"] = ""
    split: Split | Literal[""] = ""
    page: int = Field(1, ge=1, le=1_000_000)


def _scores(kind: ModelKind, serving: list[Any]) -> Select[Any]:
    """A row for each current prediction of that kind."""
    ids = [model.id for model in serving if model.kind == kind]
    table = table_of(kind)
    subject, score = subject_and_score(table)
    if table is findings:
        query = select(subject, score.label("score"))
    else:
        query = select(lesions.c.study_id, score.label("score")).join(table)
    return query.add_columns(*table.c["call", "flags", "model_id"]).where(table.c.current, table.c.model_id.in_(ids))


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


def _rows(connection: Connection, ids: list[int], serving: list[Any]) -> list[dict[str, Any]]:
    query = select(studies.c.id, PATIENT, STUDY, *studies.c["accession", "date"], splits.c.split)
    found = connection.execute(query.select_from(studies.join(patients).outerjoin(splits)).where(studies.c.id.in_(ids)))
    rows: dict[int, Any] = {row.id: row._asdict() | {"scores": {}} for row in found}
    for kind in ModelKind:
        query = _scores(kind, serving)
        scored = connection.execute(query.where(query.selected_columns.study_id.in_(ids))).all()
        for row in sorted(scored, key=lambda row: row.score):  # A study shows its highest.
            rows[row.study_id]["scores"][kind] = {
                "score": row.score,
                "call": row.call,
                "flags": row.flags,
                "version": row.model_id,
            }
    return [rows[study_id] for study_id in ids]


@page_and_api(router, "/studies")
def worklist(request: Request, site: OwnSite, choice: Annotated[Choice, Query()]) -> Response:
    with site.engine.connect() as connection:
        serving = champions(connection)
        choice.by = choice.by or next((k for k in ModelKind if any(m.kind == k for m in serving)), ModelKind.LSR)
        scores = _scores(choice.by, serving).subquery()
        best = select(scores.c.study_id, func.max(scores.c.score).label("score")).group_by(scores.c.study_id).subquery()
        query = (
            select(studies.c.id).outerjoin(best, best.c.study_id == studies.c.id).where(*_conditions(choice, scores))
        )
        query = query.order_by(best.c.score.desc().nulls_last(), studies.c.id).offset((choice.page - 1) * PAGE)
        ids = list(connection.scalars(query.limit(PAGE + 1)))
        listed = _rows(connection, ids[:PAGE], serving)
    used = {score["version"] for study in listed for score in study["scores"].values()}
    unvalidated = sorted({model.kind for model in serving if not model.validated and model.id in used})
    return render(
        request,
        "worklist.html",
        {"studies": listed, "more": len(ids) > PAGE, "choice": choice.model_dump(), "unvalidated": unvalidated},
    )
