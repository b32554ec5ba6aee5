"""Corrections: phases, masks and labels. Each is logged, and asks for a run that redoes what depends on it."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import Connection, func, select

from hepaflow.db import reviews, runs, tables
from hepaflow.db.enums import Answer, Command, Level, MaskVerdict, Split, State, Topic
from hepaflow.db.errors import SetupError
from hepaflow.db.reviews import Reviewer
from hepaflow.db.tables import lesions, outlines, splits, stacks, studies
from hepaflow.orchestrator.export.protocols import Pass, passes_of
from hepaflow.orchestrator.intake.archive.catalogue import load_catalogue
from hepaflow.orchestrator.targets import stored_targets
from hepaflow.orchestrator.web.guard import changer
from hepaflow.orchestrator.web.rendering import Id, OwnSite, is_working, page_and_api, render
from hepaflow.workers.imaging.phases import Phase

router = APIRouter()

Who = Annotated[str, Depends(changer)]

_LISTED, _EXAMPLES = 100, 20
_CHOICES = [phase for phase in Phase if phase is not Phase.SINGLE]


@page_and_api(router, "/review")
def review(request: Request, site: OwnSite) -> Response:
    unnamed = studies.c.id.in_(select(stacks.c.study_id).where(stacks.c.phase == Phase.UNKNOWN, ~stacks.c.missing))
    query = select(studies.c.protocol, func.min(studies.c.scanner).label("scanner"), func.count().label("studies"))
    query = query.add_columns(func.count().filter(unnamed).label("unnamed")).where(studies.c.protocol.is_not(None))
    waiting = select(func.count(lesions.c.id.distinct())).join(outlines).where(~outlines.c.missing)
    with site.engine.connect() as connection:
        protocols = [row._asdict() for row in connection.execute(query.group_by(studies.c.protocol))]
        changes = connection.execute(tables.reviews.select().order_by(tables.reviews.c.id.desc()).limit(_LISTED))
        last = runs.latest(connection, Command.REVIEW)
        facts = {
            "protocols": sorted(protocols, key=lambda row: (-row["unnamed"], -row["studies"], row["protocol"])),
            "masks_waiting": connection.scalar(waiting.where(lesions.c.automatic, lesions.c.verdict.is_(None))),
            "changes": [row._asdict() for row in changes],
            "failure": last.summary if last and last.state == State.FAILED else None,
        }
    return render(request, "review.html", facts)


def _passes(connection: Connection, protocol: str) -> list[Pass]:
    with_stacks = select(stacks.c.id).where(stacks.c.study_id == studies.c.id, ~stacks.c.missing).exists()
    ids = (
        select(studies.c.id).where(studies.c.protocol == protocol, with_stacks).order_by(studies.c.id).limit(_EXAMPLES)
    )
    if not protocol.isprintable() or not (
        members := load_catalogue(connection, studies.c.id.in_(connection.scalars(ids).all()))
    ):
        raise HTTPException(404, "There is no such protocol.")
    return passes_of(connection, members)


@page_and_api(router, "/protocols/{protocol}")
def show_protocol(request: Request, site: OwnSite, protocol: str) -> Response:
    with site.engine.connect() as connection:
        passes = [
            {"pass": each.stack.pass_number, "stack": each.stack.id, "slices": each.stack.grid.shape[0]}
            | {"description": each.stack.description, "phase": each.stack.phase, "study": each.stack.study.id}
            | {"suggestion": each.suggestion, "why": each.why, "seconds_after_previous": each.gap}
            for each in _passes(connection, protocol)
        ]
        count = connection.scalar(select(func.count()).where(studies.c.protocol == protocol))
    return render(
        request, "protocol.html", {"protocol": protocol, "studies": count, "passes": passes, "choices": _CHOICES}
    )


@router.post("/protocols/{protocol}")
def name_passes(site: OwnSite, who: Who, protocol: str, phase: Annotated[list[Phase], Form()]) -> Response:
    with site.engine.begin() as connection:
        if len(passes := _passes(connection, protocol)) != len(phase) or Phase.SINGLE in phase:
            raise SetupError("The protocol's passes are not those of the form. Load the page again.")
        lacking = select(stacks.c.pass_number).join(studies).where(studies.c.protocol == protocol, ~stacks.c.missing)
        unnamed = set(connection.scalars(lacking.where(stacks.c.phase == Phase.UNKNOWN).distinct()))
        for each, chosen in zip(passes, phase, strict=True):
            # A pass that every study has named, and that the person leaves as it is, stays with each one's evidence.
            if chosen is not each.stack.phase or (each.stack.pass_number in unnamed and chosen is not Phase.UNKNOWN):
                Reviewer(connection, who).note(
                    Topic.PHASE, each.key, chosen, f"pass {each.stack.pass_number} of {protocol}"
                )
        runs.ask_for_review(connection, retrain=False)
    return RedirectResponse(f"/studies/{passes[0].stack.study.id}", 303)


def _subject(connection: Connection, query: Any) -> Any:
    query = query.add_columns(splits.c.split).outerjoin(splits, splits.c.patient_id == studies.c.patient_id)
    if (row := connection.execute(query).first()) is None:
        raise HTTPException(404, "There is no such lesion or study.")
    runs.ask_for_review(connection, retrain=row.split in (None, Split.TRAIN))
    return row


def _lesion(connection: Connection, lesion_id: int) -> Any:
    return _subject(connection, select(*lesions.c["code", "study_id"]).join(studies).where(lesions.c.id == lesion_id))


@router.post("/lesions/{lesion_id}/mask")
def judge_mask(
    site: OwnSite,
    who: Who,
    lesion_id: Id,
    mask: Annotated[str, Form()],
    verdict: Annotated[MaskVerdict | Literal["undo"], Form()],
) -> Response:
    with site.engine.begin() as connection:
        lesion = _lesion(connection, lesion_id)
        if reviews.mask_digests(connection, lesions.c.id == lesion_id).get(lesion_id) != mask:
            raise SetupError("The mask has changed since the page was shown. Load it again.")
        chosen = None if verdict == "undo" else verdict
        Reviewer(connection, who).judge_mask(lesion_id, chosen, f"lesion {lesion.code}", lesion.study_id)
    return RedirectResponse(f"/studies/{lesion.study_id}", 303)


@router.post("/{level}/{number}/{topic}")
def correct_label(
    site: OwnSite,
    who: Who,
    level: Literal["lesions", "studies"],
    number: Id,
    topic: str,
    answer: Annotated[Answer | Literal["undo"], Form()],
) -> Response:
    with site.engine.begin() as connection:
        if (topic, level == "lesions") not in {(x.topic, x.level is Level.LESION) for x in stored_targets(connection)}:
            raise HTTPException(404, "There is no such target.")
        if level == "lesions":
            lesion = _lesion(connection, number)
            subject, study_id = f"lesion {lesion.code}", lesion.study_id
        else:
            subject, study_id = "the study", _subject(connection, select(studies.c.id).filter_by(id=number)).id
        Reviewer(connection, who).note(topic, number, None if answer == "undo" else answer, subject, study_id)
    return RedirectResponse(f"/studies/{study_id}", 303)


@router.get("/working")
def working(answer: Annotated[bool, Depends(is_working)]) -> dict[str, bool]:
    return {"working": answer}
