"""Sorting the slices of one study into stacks, with a reason for each slice that is left out."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.headers import Header
from hepaflow.workers.imaging.series import copies_differ, without_copies
from hepaflow.workers.imaging.stacks import Slice, Stack, axes_of, series_of, sort_series

_LEAST_AXIAL = 0.8
"""The cosine between a stack's normal and the patient's long axis. No gantry tilts further than 30°."""

_NOT_FOR_MEASURING = {
    "bolus-tracking": re.compile(r"monitoring|smart ?prep|tracker|locator|bolus track|\bmon$"),
    "projection": re.compile(r"\b(mips?|minip|vrt)\b"),
    "not-hounsfield": re.compile(
        r"perfusion\\|iodine ?(map|\(|no water|density)|mat_specific|mat_fractional|eff_atomic_num|electron_density"
    ),
}


@dataclass
class Sorted:
    """Each stack with its grid or with why it cannot be used, and the reason for each file that gives no voxels."""

    stacks: list[tuple[Stack, Grid | InputError]] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)

    def leave_out(self, slices: Iterable[Slice], reason: str) -> None:
        self.left_out.update((each.path, reason) for each in slices)


def sort_study(slices: Iterable[Slice], damaged: Mapping[str, InputError]) -> Sorted:
    """`damaged` has the series of which a file could not be read. None of such a series is used.

    Of an instance's copies, the first is used.
    """
    series, result = defaultdict(list), Sorted()
    for each in slices:
        series[series_of(each.header)].append(each)
    for name, members in sorted(series.items()):
        fault = damaged.get(name)
        try:
            members, copies, differing = without_copies(members)
            result.leave_out(copies, "duplicate")
            fault = fault or (copies_differ() if differing else None)
        except InputError as error:
            fault = error
        stacks, strays = sort_series(members)
        for each, reason in strays:
            result.leave_out([each], _unwanted(each.header) or reason)
        for stack in stacks:
            axial = abs(axes_of(stack.header.orientation)[2, 2]) >= _LEAST_AXIAL
            if unwanted := _unwanted(stack.header) or (None if axial else "reformat"):
                result.leave_out(stack.slices, unwanted)
                continue
            try:
                found = fault or stack.grid()
            except InputError as error:
                found = error
            result.stacks.append((stack, found))
            if isinstance(found, InputError):
                result.leave_out(stack.slices, found.code)
    # A multi-frame file is used if any of its frames is.
    for path in {each.path for stack, found in result.stacks if isinstance(found, Grid) for each in stack.slices}:
        result.left_out.pop(path, None)
    return result


def _unwanted(header: Header) -> str | None:
    text = f"{header.description} {header.image_type}".lower()
    return next((reason for reason, words in _NOT_FOR_MEASURING.items() if words.search(text)), None)
