"""A study's passes: which stacks are reconstructions of one scan, their order, and what names their phase."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from hepaflow.workers.imaging.phases import Phase, hints_at_contrast, phase_at, phase_in, seconds_between
from hepaflow.workers.imaging.stacks import Stack

_RECONSTRUCTION = re.compile(r"recon \d+:|\d+(\.\d+)? ?mm|\d+\.\d+|\b[bhi]r?\d\d[a-z]?\b|\bthins?\b|\W")
_SHARP = re.compile(r"lung|bone|edge|sharp|\b[bhi][rl]?[5-9]\d|fc(3[01]|5\d|8\d)|\by[a-f]\b")
_NO_AGENT = ("", "no", "none", "n/a", "0")


@dataclass
class Pass:
    """`stacks` are its reconstructions, best first. `shares_series` means that its series holds other passes too."""

    stacks: list[Stack]
    shares_series: bool
    phase: Phase = Phase.UNKNOWN
    evidence: str = "nothing names it"

    @property
    def has_agent(self) -> bool:
        return any(stack.header.contrast_agent.lower() not in _NO_AGENT for stack in self.stacks)

    @property
    def signature(self) -> list[object]:
        """What the same pass of another study of this protocol has too."""
        descriptions = sorted({" ".join(stack.header.description.casefold().split()) for stack in self.stacks})
        return [descriptions, self.stacks[0].acquisition if self.shares_series else None]


def passes_of(stacks: list[Stack]) -> list[Pass]:
    """In the order of scanning."""
    siblings = Counter(stack.reconstruction for stack in stacks)
    passes: list[Pass] = []
    for stack in _in_order(stacks):
        shares = siblings[stack.reconstruction] > 1
        if found := next((each for each in passes if all(_same_scan(stack, other) for other in each.stacks)), None):
            found.stacks.append(stack)
            found.shares_series |= shares
        else:
            passes.append(Pass([stack], shares))
    first_with_agent = next((number for number, each in enumerate(passes) if each.has_agent), 0)
    for number, each in enumerate(passes):
        each.stacks.sort(key=_rank)
        _name(each, before_agent=number == 0 and first_with_agent > 0)
    return passes


def _in_order(stacks: list[Stack]) -> list[Stack]:
    timed = all(stack.time is not None for stack in stacks)

    def key(stack: Stack) -> tuple[float, int, int, int]:
        after = seconds_between(stacks[0].time or 0, stack.time or 0) if timed else 0
        return after, stack.header.series_number or 0, stack.acquisition or 0, stack.slices[0].frame.instance or 0

    return sorted(stacks, key=key)


def _same_scan(one: Stack, other: Stack) -> bool:
    """In doubt they are two passes: that costs the user a row in a sheet, while a wrong merge misnames a phase."""
    a, b = one.header, other.header
    if (a.kernel, a.thickness, a.spacing, a.image_type) == (b.kernel, b.thickness, b.spacing, b.image_type):
        return False
    if len({phase_in(a.description), phase_in(b.description)} - {None}) > 1:
        return False
    if one.time is not None and other.time is not None:
        return abs(seconds_between(one.time, other.time)) <= (8 if one.acquisition == other.acquisition else 2)
    texts = {_RECONSTRUCTION.sub("", header.description.lower()) for header in (a, b)}
    return one.acquisition == other.acquisition and len(texts) == 1 and texts != {""}


def _rank(stack: Stack) -> tuple[object, ...]:
    """A soft kernel before a sharp one, original before derived, then the thinnest, then the longest."""
    header = stack.header
    ends = np.array([stack.slices[0].frame.position, stack.slices[-1].frame.position])
    length = float(np.linalg.norm(ends[1] - ends[0]))
    sharp = bool(_SHARP.search(f"{header.kernel} {header.description}".lower()))
    thickness = header.thickness or length / (len(stack.slices) - 1)
    return sharp, "DERIVED" in header.image_type, round(thickness, 2), -round(length), header.series_uid


def _name(scan: Pass, before_agent: bool) -> None:
    evidence: dict[Phase, str] = {}
    for stack in scan.stacks:
        header = stack.header
        # One description cannot name several passes.
        if not scan.shares_series and (phase := phase_in(header.description)):
            evidence.setdefault(phase, f'the description "{header.description}"')
        # An anonymiser that blanks times writes midnight.
        if stack.time and header.contrast_time:
            delay = seconds_between(header.contrast_time, stack.time)
            if delay and (phase := phase_at(delay)):
                evidence.setdefault(
                    phase, f"scanned {abs(delay):.0f} s {'after' if delay > 0 else 'before'} the injection"
                )
    if before_agent and not evidence and not any(hints_at_contrast(s.header.description) for s in scan.stacks):
        evidence[Phase.UNENHANCED] = "the first pass, with no contrast agent recorded, while later ones have one"
    if len(evidence) == 1:
        ((scan.phase, scan.evidence),) = evidence.items()
    elif evidence:
        scan.evidence = "in conflict: " + ", and ".join(f"{text} says {phase}" for phase, text in evidence.items())
