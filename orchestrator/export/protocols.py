"""The sheet on which the user names each protocol's passes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import Connection

from hepaflow.orchestrator.export.writers import Export
from hepaflow.orchestrator.intake.archive.catalogue import Stack, Study, load_catalogue
from hepaflow.orchestrator.intake.archive.phase_rules import name_phases, protocol_key
from hepaflow.workers.imaging.phases import Phase, seconds_between

_ORDER = [Phase.UNENHANCED, Phase.ARTERIAL, Phase.VENOUS, Phase.DELAYED]
_COLUMNS = {
    "protocol": str,
    "pass": int,
    "phase": str,
    "suggestion": str,
    "why": str,
    "studies": int,
    "description": str,
    "scanner": str,
    "slices": int,
    "seconds_after_previous": int,
    "example_study": str,
}


class Pass(NamedTuple):
    """As an example study shows it. `gap` is the seconds since the pass before."""

    stack: Stack
    suggestion: Phase
    gap: int | None

    @property
    def key(self) -> str:
        return protocol_key(self.stack)

    @property
    def why(self) -> str:
        return "the order of the passes" if self.stack.phase is Phase.UNKNOWN else self.stack.evidence


def passes_of(connection: Connection, members: list[Study]) -> list[Pass]:
    """From some of one protocol's studies."""
    name_phases(connection, members)
    return _passes(members)


def protocols(connection: Connection, everything: bool) -> Export:
    """The protocols that have an unnamed pass, largest first."""
    groups, rules = defaultdict(list), name_phases(connection, catalogue := load_catalogue(connection))
    for study in catalogue:
        groups[study.protocol].append(study)
    chosen = [
        members
        for members in groups.values()
        if everything or any(stack.phase is Phase.UNKNOWN for study in members for stack in study.stacks)
    ]
    chosen.sort(key=lambda members: (-len(members), members[0].protocol))
    return Export(_COLUMNS, (row for members in chosen for row in _rows(members, rules)))


def _passes(members: list[Study]) -> list[Pass]:
    example = max(members, key=lambda study: len(study.stacks))
    passes = example.passes
    times = [stack.time for stack in passes]
    gaps = [round(seconds_between(a, b)) if a and b else None for a, b in zip([None, *times], times, strict=False)]
    return list(map(Pass, passes, _suggestions(passes, gaps), gaps))


def _rows(members: list[Study], rules: dict[str, Phase]) -> Iterator[tuple[Any, ...]]:
    for each in _passes(members):
        stack, example = each.stack, each.stack.study
        chosen = example.protocol, stack.pass_number, rules.get(each.key), each.suggestion, each.why
        yield *chosen, len(members), stack.description, example.scanner, stack.grid.shape[0], each.gap, example.uid


def _suggestions(passes: list[Stack], gaps: list[int | None]) -> list[Phase]:
    """Each run of unnamed passes takes the likeliest of the phases that lie between its named neighbours."""
    phases, start = [stack.phase for stack in passes], 0
    while Phase.UNKNOWN in phases[start:]:
        stop = start = phases.index(Phase.UNKNOWN, start)
        while phases[stop : stop + 1] == [Phase.UNKNOWN]:
            stop += 1
        after = max((_ORDER.index(phase) for phase in phases[:start] if phase in _ORDER), default=-1)
        before = min((_ORDER.index(phase) for phase in phases[stop:] if phase in _ORDER), default=len(_ORDER))
        free, last_gap = _ORDER[after + 1 : before], gaps[stop - 1]
        # Passes in quick succession end with the venous one: three are then early arterial, late arterial and venous.
        quick = stop - start > 1 and (last_gap < 60 if last_gap else passes[stop - 1].shares_series)
        likeliest = [Phase.VENOUS, Phase.ARTERIAL] + (
            [] if quick and Phase.VENOUS in free else [Phase.DELAYED, Phase.UNENHANCED]
        )
        taken = sorted([phase for phase in likeliest if phase in free][: stop - start], key=_ORDER.index)
        phases[start:stop] = [Phase.IGNORED] * (stop - start - len(taken)) + taken
    return phases
