"""A study's lesions: which regions are the same lesion, and the stack that shows it in each phase."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import PurePosixPath

import numpy as np

from hepaflow.db.problems import Problem
from hepaflow.orchestrator.intake.archive.catalogue import Stack, Study
from hepaflow.orchestrator.intake.masks.placing import Drawn
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.imaging.phases import CLEAREST_FIRST, MODELLED, Phase

_BREATH = 25.0
"""How far, in millimetres, a lesion's centre may move between phases."""
_SUFFIX = re.compile(r"(\.seg)?\.(nii(\.gz)?|nrrd|mha|dcm)$", re.IGNORECASE)


@dataclass(eq=False, slots=True)
class DrawnLesion:
    drawn: list[Drawn]
    code: str = ""

    @property
    def is_automatic(self) -> bool:
        return self.drawn[0].mask is None


@dataclass
class Arrangement:
    """`superseded` has the regions that give way to a copy, or to a mask that was given later."""

    lesions: list[DrawnLesion] = field(default_factory=list)
    superseded: list[Drawn] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def arrange(study: Study, drawn: list[Drawn]) -> Arrangement:
    result, by_pass = Arrangement(), defaultdict(list)
    for each in drawn:
        by_pass[each.stack.pass_number].append(each)
    if not any(each.mask for each in drawn):  # A segmenter gives each tumour once, and its code comes with its place.
        return Arrangement([DrawnLesion([each]) for each in drawn])
    for _, members in sorted(by_pass.items()):
        latest = max(map(_precedence, members))
        kept = {
            (each.lesion_id, each.segment.artifact): each for each in reversed(members) if _precedence(each) == latest
        }
        result.superseded += [each for each in members if each not in kept.values()]
        _join(study, [each for each in members if each in kept.values()], result)
    _name(result.lesions)
    return result


def _precedence(drawn: Drawn) -> int:
    return drawn.mask.precedence if drawn.mask else -2


def _join(study: Study, regions: list[Drawn], result: Arrangement) -> None:
    """Add one pass's regions to the lesions of the earlier passes."""
    pairs = [(region, lesion) for region, lesion in product(regions, result.lesions) if _may_be_one(region, lesion)]
    alike = {each for pair in pairs if _alike(*pair) for each in pair}
    pairs = [pair for pair in pairs if _alike(*pair) or alike.isdisjoint(pair)]
    claims, ids = Counter(each for pair in pairs for each in pair), Counter(region.lesion_id for region in regions)
    for region in regions:
        matches = [lesion for other, lesion in pairs if other is region]
        if region.lesion_id and ids[region.lesion_id] > 1:
            reason, remedy = "Two masks of one pass have the same lesion_id.", "Correct the wrong one."
            result.problems.append(Problem(f"study {study.id}", "rows-disagree", reason, remedy, study.id))
        elif len(matches) == 1 == claims[matches[0]]:
            matches[0].drawn.append(region)
        else:
            result.lesions.append(DrawnLesion([region]))
            if matches:
                reason = "Lesions lie too close to tell which masks of different phases show the same one."
                remedy = "Give them a lesion_id in a --masks table. Until then each mask is a lesion."
                result.problems.append(Problem(f"study {study.id}", "lesions-unpaired", reason, remedy, study.id))


def _alike(region: Drawn, lesion: DrawnLesion) -> bool:
    first = lesion.drawn[0]
    names = (region.lesion_id or region.segment.name or None), (first.lesion_id or first.segment.name)
    return names[0] == names[1] and region.segment.part == first.segment.part


def _may_be_one(region: Drawn, lesion: DrawnLesion) -> bool:
    first = lesion.drawn[0]
    if region.lesion_id or first.lesion_id:
        return region.lesion_id == first.lesion_id
    return is_within_a_breath(np.array(region.segment.bounds), np.array(first.segment.bounds))


def is_within_a_breath(one: Array, other: Array) -> bool:
    """Whether two boxes, each as its lowest and highest corner, may be one lesion in two passes."""
    small, large = sorted(float(np.ptp(bounds, axis=0).max()) for bounds in (one, other))
    return large < 2.5 * small and bool(np.linalg.norm(one.mean(axis=0) - other.mean(axis=0)) < max(_BREATH, small / 2))


def _name(lesions: list[DrawnLesion]) -> None:
    """By the table's id, else the segment's name, else the file's. Where two agree, by the whole path."""

    def codes(drawn: Drawn) -> tuple[str, str]:
        if drawn.lesion_id or drawn.mask is None:
            return (drawn.lesion_id or drawn.segment.name,) * 2
        name = PurePosixPath(drawn.mask.path).name or drawn.mask.full_path.name
        short = drawn.segment.name or _SUFFIX.sub("", name)
        part = f" part {drawn.segment.part}" if drawn.segment.part else ""
        return short + part, f"{drawn.mask.path}#{drawn.segment.number}{part}"

    taken = Counter(codes(lesion.drawn[0])[0] for lesion in lesions)
    used: Counter[str] = Counter()
    for lesion in lesions:
        short, long = codes(lesion.drawn[0])
        used[code := short if taken[short] == 1 else long] += 1
        lesion.code = code if used[code] == 1 else f"{code} ({used[code]})"


def choose_reconstructions(study: Study, lesions: list[DrawnLesion]) -> None:
    """Keep those that a mask was drawn on, else each pass's best, and ignore the rest."""
    outlined = {each.stack for lesion in lesions for each in lesion.drawn}
    kept = {stack.pass_number: stack for stack in outlined if stack.phase is not Phase.IGNORED}
    for stack in study.stacks:
        undecided = stack.phase is not Phase.IGNORED and stack not in outlined
        if undecided and (chosen := kept.setdefault(stack.pass_number, stack)) is not stack:
            stack.phase, stack.evidence = Phase.IGNORED, f"another reconstruction of stack {chosen.id}'s pass"


def sightings(study: Study, lesion: DrawnLesion) -> Iterator[tuple[Stack, Drawn]]:
    """Each stack to measure the lesion in, with its own region there or the one to carry over."""
    own = {each.stack: each for each in lesion.drawn}
    clearest = min(lesion.drawn, key=lambda each: CLEAREST_FIRST.index(each.stack.phase))
    yield from (pair for pair in own.items() if pair[0].phase is Phase.UNKNOWN)

    def rank(stack: Stack) -> tuple[bool, bool, bool, int]:
        # Of two arterial passes the later shows an HCC better. Of other phases the first is the usual one.
        order = -stack.pass_number if stack.phase is Phase.ARTERIAL else stack.pass_number
        return stack not in own, not stack.grid.contains(clearest.segment.bounds, reach=1).all(), stack.is_early, order

    for phase in MODELLED:
        if stacks := [stack for stack in study.stacks if stack.phase is phase]:
            yield (best := min(stacks, key=rank) if len(stacks) > 1 else stacks[0]), own.get(best, clearest)
