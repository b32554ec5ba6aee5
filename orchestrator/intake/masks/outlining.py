"""Storing each study's phases, lesions and outlines, and saying what a study still needs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db.enums import USED
from hepaflow.db.problems import Problem
from hepaflow.db.rows import batches, mark_missing, sync, update_by_id
from hepaflow.db.tables import lesions, outlines, stacks
from hepaflow.orchestrator.intake.archive.catalogue import Study
from hepaflow.orchestrator.intake.masks.lesions import DrawnLesion, arrange, choose_reconstructions, sightings
from hepaflow.orchestrator.intake.masks.placing import Placing
from hepaflow.workers.imaging.phases import Phase


def store_outlines(connection: Connection, catalogue: list[Study], placing: Placing) -> None:
    """Adds to the problems and outcomes of `placing`."""
    by_study = defaultdict(list)
    for drawn in placing.drawn:
        by_study[drawn.stack.study].append(drawn)
    found: list[tuple[Study, DrawnLesion]] = []
    explained = {problem.study_id for problem in placing.problems}
    for study in catalogue:
        arrangement = arrange(study, by_study[study])
        choose_reconstructions(study, arrangement.lesions)
        found += [(study, lesion) for lesion in arrangement.lesions]
        placing.problems += [*arrangement.problems, *_needs(study, bool(by_study[study]) or study.id in explained)]
        placing.outcomes |= {drawn.mask: "superseded" for drawn in arrangement.superseded if drawn.mask}
    placing.outcomes |= {drawn.mask: USED for _, lesion in found for drawn in lesion.drawn if drawn.mask}

    renamed = (stack for study in catalogue for stack in study.stacks if (stack.phase, stack.evidence) != stack.stored)
    update_by_id(
        connection, stacks, {stack.id: {"phase": stack.phase, "evidence": stack.evidence} for stack in renamed}
    )
    ids = []
    for batch in batches(found):
        rows = [{"study_id": study.id, "code": each.code, "automatic": not each.drawn[0].mask} for study, each in batch]
        numbered = zip(sync(connection, lesions, ["study_id", "code"], rows), batch, strict=True)
        ids += sync(connection, outlines, ["lesion_id", "stack_id"], list(_outline_rows(numbered)))
    of_archives = outlines.c.stack_id.in_(select(stacks.c.id).where(stacks.c.facts.is_not(None)))
    mark_missing(connection, outlines, of_archives, ids)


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


def _needs(study: Study, has_mask: bool) -> Iterator[Problem]:
    subject = f"study {study.id}"
    if unnamed := sorted({stack.pass_number for stack in study.stacks if stack.phase is Phase.UNKNOWN}):
        reason = f"Nothing names the phase of pass {', '.join(map(str, unnamed))} of protocol {study.protocol}."
        remedy = "Fill in the sheet from `hepaflow export protocols`, and give it back with --phases."
        yield Problem(subject, "phase-unknown", reason, remedy, study.id)
    if not has_mask:
        remedy = "Give one with --masks, or set `segmenter` and name the study's phases."
        yield Problem(subject, "needs-mask", "The study needs a lesion mask.", remedy, study.id)
