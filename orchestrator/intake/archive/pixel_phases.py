"""Naming passes from their pixels where nothing else does, as far as the pixels prove right at this site."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import Connection

from hepaflow.db.jobs import Plan
from hepaflow.db.problems import Problem
from hepaflow.db.rows import digest, set_setting, setting, update_by_id
from hepaflow.db.tables import stacks
from hepaflow.orchestrator.intake.archive.catalogue import Stack, Study
from hepaflow.orchestrator.intake.archive.phase_rules import name_phases
from hepaflow.workers import versions
from hepaflow.workers.imaging.phases import MODELLED, Phase
from hepaflow.workers.tasks import ReadPhases

CHECKED_STUDIES = 30
"""So many studies whose passes all have names are read too, for the check alone."""
LEAST_COMPARED, LEAST_AGREEMENT = 10, 0.9

Readings = Mapping[Study, list[dict[str, Any]]]
"""One for each pass, as `workers.imaging.contrast.Reading` has it."""


def reading_plan(study: Study) -> Plan[ReadPhases]:
    passes = study.passes
    key = digest("read_phases", versions.PHASES, [stack.content for stack in passes])
    return Plan(key, ReadPhases(stacks=[(stack.id, stack.time) for stack in passes]))


def check_sample(catalogue: list[Study]) -> list[Study]:
    """The same studies in every run, whichever order they came in."""
    named = (study for study in catalogue if not has_unnamed_pass(study))
    return heapq.nsmallest(CHECKED_STUDIES, named, key=lambda study: digest(study.uid))


def has_unnamed_pass(study: Study) -> bool:
    """By its headers, with no word from a sheet or a person."""
    return any(stack.phase is Phase.UNKNOWN and _is_by_headers(stack) for stack in study.stacks)


def _is_by_headers(stack: Stack) -> bool:
    return (stack.phase, stack.evidence) == stack.by_headers


def name_without_pixels(connection: Connection, catalogue: list[Study]) -> dict[int, Any]:
    """Returns the stored readings by stack, for `name_by_pixels`."""
    stored = {}
    for stack in (stack for study in catalogue for stack in study.stacks):
        stored[stack.id], stack.reading = stack.reading, None
    name_phases(connection, catalogue)
    return stored


def name_by_pixels(
    connection: Connection, catalogue: list[Study], readings: Readings, stored: dict[int, Any]
) -> list[Problem]:
    """After `name_without_pixels`. Stores the readings, and how far they agree with the names from elsewhere."""
    by_pass = {
        (study, x.pass_number): y for study, own in readings.items() for x, y in zip(study.passes, own, strict=True)
    }
    pairs = ((stack.phase, by_pass[study, stack.pass_number]["phase"]) for study in readings for stack in study.passes)
    compared = Counter((read, read == named) for named, read in pairs if named in MODELLED and read in MODELLED)
    trusted = [phase for phase in MODELLED if _agrees(compared, [phase]) and _agrees(compared, MODELLED)]
    problems = [] if len(trusted) == len(MODELLED) else [_poor(compared, trusted)]
    named = set()
    for study in readings:
        for stack in study.stacks:
            was_unknown = stack.phase is Phase.UNKNOWN
            problems += _apply(stack, by_pass[study, stack.pass_number], trusted)
            named.update([(study, stack.pass_number)] if was_unknown and stack.phase is not Phase.UNKNOWN else [])
    changed = (stack for study in catalogue for stack in study.stacks if stack.reading != stored[stack.id])
    update_by_id(connection, stacks, {stack.id: {"reading": stack.reading} for stack in changed})
    agreed = sum(count for (_, agrees), count in compared.items() if agrees)
    check = {"named": len(named), "compared": compared.total(), "agreed": agreed} if readings else None
    if check != setting(connection, "phase check"):
        set_setting(connection, "phase check", check)
    return problems


def _agrees(compared: Counter[tuple[str, bool]], phases: Any) -> bool:
    right, wrong = (sum(compared[phase, agrees] for phase in phases) for agrees in (True, False))
    return right + wrong < LEAST_COMPARED or right >= LEAST_AGREEMENT * (right + wrong)


def _poor(compared: Counter[tuple[str, bool]], trusted: list[Phase]) -> Problem:
    refused = [phase for phase in MODELLED if phase not in trusted]
    right, wrong = (sum(compared[phase, agrees] for phase in refused) for agrees in (True, False))
    reason = (
        f"The pixels agree with only {right:,} of {right + wrong:,} passes that are named otherwise, so they name "
        f"{'no pass ' + ' or '.join(refused) if trusted else 'nothing'}."
    )
    remedy = "Check those names in `hepaflow export stacks`, and name the other passes with --phases."
    return Problem("phases", "phase-check-failed", reason, remedy)


def _apply(stack: Stack, reading: dict[str, Any], trusted: list[Phase]) -> Iterator[Problem]:
    """A person's or a sheet's name always stays. A header's goes if the pixels rule it out."""
    found, shown, outcome = Phase(reading["phase"]), f"the pixels: {reading['evidence']}", None
    if trusted and _is_by_headers(stack):
        if stack.phase in reading["ruled_out"]:
            outcome = Phase.UNKNOWN, f"in conflict: {stack.evidence} says {stack.phase}, against {shown}"
            reason = f"The header names pass {stack.pass_number} {stack.phase}, against {shown}."
            remedy = "Look at the pass, and name it with --phases or on the pages."
            yield Problem(f"study {stack.study.id}", "phase-contradicted", reason, remedy, stack.study.id)
        elif stack.phase is Phase.UNKNOWN:
            outcome = (found, shown) if found in trusted else (Phase.UNKNOWN, f"{stack.evidence}, nor do {shown}")
    if outcome:
        stack.phase, stack.evidence = outcome
        stack.reading = {"phase": stack.phase, "evidence": stack.evidence}
    if reading["early"] and stack.phase is Phase.ARTERIAL and found in trusted:
        stack.reading = (stack.reading or {}) | {"early": True}
