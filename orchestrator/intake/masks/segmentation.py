"""The segmenter's job for each study that has no mask, and taking in what it found."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from hepaflow.db.jobs import Plan
from hepaflow.db.problems import Problem
from hepaflow.db.rows import digest
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.orchestrator.dispatch.weights import fetch_weights
from hepaflow.orchestrator.intake.archive.catalogue import Stack, Study
from hepaflow.orchestrator.intake.masks.placing import Drawn, Placing, Surveyed
from hepaflow.workers import fingerprints, versions
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import CLEAREST_FIRST, MODELLED, Phase
from hepaflow.workers.imaging.roles import Role
from hepaflow.workers.runtime.registry import Task
from hepaflow.workers.tasks import FIND_LESIONS, SEGMENT, FindLesions, Segment, Segmentation
from hepaflow.workers.vision.catalogue import SEGMENTER, check_torch

_ENHANCED = Phase.VENOUS, Phase.ARTERIAL, Phase.DELAYED
_LEAST_LIVER = 500_000
"""In cubic millimetres."""


@dataclass
class Segmenter:
    """The built-in one, or the user's command. While it has an `obstacle`, only what it has found before is used."""

    run: RunContext
    weights: str = ""
    obstacle: str | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        settings = self.run.settings
        self.task: Task[Any, Segmentation] = SEGMENT if settings.segmenter_command else FIND_LESIONS
        if settings.segmenter == []:
            self.obstacle = 'Or set segmenter = "builtin".'
        elif settings.segmenter is None and not self.run.dispatcher.queues["gpu"].has_worker():
            how = "start `hepaflow worker gpu`" if settings.broker_url else 'install torch: pip install ".[gpu]"'
            self.obstacle = f"Or, for the built-in segmenter, {how}."

    @property
    def needs_weights(self) -> bool:
        return self.task is FIND_LESIONS and not self.weights

    def fetch_weights(self) -> None:
        try:
            if not self.run.settings.broker_url:
                check_torch()
            self.weights = fetch_weights(self.run, SEGMENTER)
        except InputError as error:
            self.obstacle = f"The built-in segmenter cannot run. {error}"

    @cached_property
    def _method(self) -> object:
        """A change to a script that the command names is a change of method."""
        command = self.run.settings.segmenter_command
        return command, [fingerprints.stamp(Path(part)) for part in command if os.path.isfile(part)]  # noqa: PTH113

    def plan(self, study: Study) -> Plan[Any] | None:
        """None if the study has no pass that it can read."""
        passes = sorted((x for x in study.passes if x.phase in MODELLED), key=lambda x: CLEAREST_FIRST.index(x.phase))
        if self.run.settings.segmenter == [] or not passes:
            return None
        if self.task is SEGMENT:
            return Plan(digest("segment", self._method, passes[0].content), Segment(stack=passes[0].id))
        if not (passes := [stack for stack in passes if stack.phase in _ENHANCED]):
            return None
        arterial = min(
            (x for x in passes if x.phase is Phase.ARTERIAL), key=lambda x: (x.is_early, -x.pass_number), default=None
        )
        key = digest("find_lesions", versions.SEGMENTER, [x.content for x in passes], arterial and arterial.content)
        payload = FindLesions(
            stacks=[x.id for x in passes], arterial=arterial.id if arterial else None, weights=self.weights
        )
        return Plan(key, payload)


def add_automatic(found: Mapping[Study, tuple[Plan[Any], Segmentation]], placing: Placing) -> None:
    """If a command has ever written 1 for the liver and 2 for lesions, then its 1 alone is a liver with no lesion."""
    writes_livers = any(result.get("has_liver") for _, result in found.values())
    for study, (plan, result) in found.items():
        stacks: dict[int, Stack] = {stack.id: stack for stack in study.stacks}
        ones, why = result.get("only_ones", 0), None
        if not result["lesions"] or (ones and writes_livers):
            why = "no-lesion-found", "The segmenter found no lesion.", "If it has one, give its mask with --masks."
        elif ones >= _LEAST_LIVER:
            reason = f"The segmenter marked {ones / 1000:,.0f} mL with 1, which may be the liver or a lesion."
            why = "segment-unclear", reason, "Have it write 2 for lesions, or give the mask with --masks."
        if why:
            placing.problems.append(Problem(f"study {study.id}", *why, study.id))
        if fault := result.get("arterial_fault"):
            reason = f"The segmenter did not look for lesions in the arterial pass. {fault}"
            remedy = "If only that pass shows a lesion, give its mask with --masks."
            placing.problems.append(Problem(f"study {study.id}", "arterial-not-segmented", reason, remedy, study.id))
        for number, region in enumerate([] if why else result["lesions"], 1):
            segment = Surveyed(number, "", Role.LESION, region["artifact"], region["bounds"])
            placing.drawn.append(Drawn(stacks[region.get("stack") or plan.payload["stack"]], segment))
