"""Storing each study's phases, lesions and outlines, and saying what a study still needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db.enums import USED
from hepaflow.db.problems import Problem
from hepaflow.db.rows import batches, mark_missing, sync, update_by_id
from hepaflow.db.tables import outlines, stacks
from hepaflow.orchestrator.intake.archive.catalogue import Study
from hepaflow.orchestrator.intake.masks.identity import lapsed_corrections, store_lesions
from hepaflow.orchestrator.intake.masks.lesions import DrawnLesion, arrange, choose_reconstructions, sightings
from hepaflow.orchestrator.intake.masks.placing import Placing
from hepaflow.workers.imaging.phases import Phase


def store_outlines(connection: Connection, catalogue: list[Study], placing: Placing) -> list[Problem]:
    """Adds to the outcomes of `placing`."""
    by_study = defaultdict(list)
    for drawn in placing.drawn:
        by_study[drawn.stack.study].append(drawn)
    found: list[tuple[Study, DrawnLesion]] = []
    problems, lesions_of = list[Problem](), dict[int, list[DrawnLesion]]()
    for study in catalogue:
        arrangement = arrange(study, by_study[study])
        choose_reconstructions(study, arrangement.lesions)
        found += [(study, lesion) for lesion in arrangement.lesions]
        problems += arrangement.problems
        lesions_of |= {study.id: arrangement.lesions} if arrangement.lesions else {}
        placing.outcomes |= {drawn.mask: "superseded" for drawn in arrangement.superseded if drawn.mask}
    placing.outcomes |= {drawn.mask: USED for _, lesion in found for drawn in lesion.drawn if drawn.mask}

    renamed = (stack for study in catalogue for stack in study.stacks if (stack.phase, stack.evidence) != stack.stored)
    update_by_id(
        connection, stacks, {stack.id: {"phase": stack.phase, "evidence": stack.evidence} for stack in renamed}
    )
    ids, lesion_ids = [], store_lesions(connection, lesions_of)
    for batch in batches(found):
        numbered = ((lesion_ids[lesion], (study, lesion)) for study, lesion in batch)
        ids += sync(connection, outlines, ["lesion_id", "stack_id"], list(_outline_rows(numbered)))
    of_archives = outlines.c.stack_id.in_(select(stacks.c.id).where(stacks.c.facts.is_not(None)))
    mark_missing(connection, outlines, of_archives, ids)
    return [*problems, *lapsed_corrections(connection)]


def _outline_rows(found: Iterable[tuple[int, tuple[Study, DrawnLesion]]]) -> Iterator[dict[str, Any]]:
    for lesion_id, (study, lesion) in found:
        for stack, drawn in sightings(study, lesion):
            mask, artifact = drawn.mask, drawn.segment.artifact
            yield {
                "lesion_id": lesion_id,
                "stack_id": stack.id,
                "source_id": mask and mask.source.id,
                "location": {"artifact": artifact, "path": mask and mask.path},
                "content": artifact,
                "drawn_on_id": None if drawn.stack is stack else drawn.stack.id,
                "missing": False,
            }


def needs(
    catalogue: list[Study], placing: Placing, pending: set[Study], segmented: set[Study], obstacle: str | None
) -> Iterator[Problem]:
    """`pending` studies have a job to come. `obstacle` is what keeps the segmenter from the others, if anything."""
    explained = {problem.study_id for problem in placing.problems} | {each.stack.study.id for each in placing.drawn}
    for study in catalogue:
        subject = f"study {study.id}"
        if study in pending:
            reason = "Its phases or its lesions have yet to be found. Studies with masks or labels go first."
            yield Problem(subject, "waiting", reason, "Let the run go on, or start it again.", study.id)
            continue
        if unnamed := sorted({stack.pass_number for stack in study.stacks if stack.phase is Phase.UNKNOWN}):
            reason = f"Nothing names the phase of pass {', '.join(map(str, unnamed))} of protocol {study.protocol}."
            remedy = "Fill in the sheet from `hepaflow export protocols`, and give it back with --phases."
            yield Problem(subject, "phase-unknown", reason, remedy, study.id)
        if study.id not in explained and study not in segmented:
            remedy = (
                f"Give one with --masks. {obstacle or 'The segmenter needs a pass with contrast and a named phase.'}"
            )
            yield Problem(subject, "needs-mask", "The study needs a lesion mask.", remedy, study.id)
