"""Training the detector, in a way that can stop after any epoch and go on elsewhere."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch

from hepaflow.workers.vision.augmentation import augmented, tile_of
from hepaflow.workers.vision.catalogue import PRESETS, DetectorDesign
from hepaflow.workers.vision.checkpoints import Checkpoint, save, within
from hepaflow.workers.vision.detector import build, forward, standardised, start_from
from hepaflow.workers.vision.devices import device, in_batches


class Example(NamedTuple):
    """A slice in a prepared file, which is read when it is needed."""

    file: Path
    z: int
    boxes: list[list[float]]


def learning_rate(recipe: str, epoch: float, epochs: int) -> float:
    if recipe == "paper":  # A cosine that falls for 20 epochs and rises for 20.
        return 3e-4 * (1 + math.cos(math.pi * math.floor(epoch) / 20)) / 2
    if recipe == "later":  # Cut tenfold at epochs 16 and 22 of 24.
        return 2.5e-3 * 0.1 ** sum(24 * epoch >= cut * epochs for cut in (16, 22))
    return 6e-4 * min(20 * epoch / epochs + 0.05, 1) * (1 + math.cos(math.pi * epoch / epochs)) / 2


class DetectorTraining:
    def __init__(self, design: DetectorDesign, anchors: dict[str, Any], start: Path, examples: list[Example]) -> None:
        self._design = design
        self._preset = PRESETS[design.preset]
        self._epoch = 0
        self._with = [each for each in examples if each.boxes]
        self._without = [each for each in examples if not each.boxes]
        torch.manual_seed(0)
        self.network = build(self._preset, anchors)
        start_from(self.network, safetensors.torch.load_file(start))
        self.network.to(device(), memory_format=torch.channels_last)
        # As is usual with batches this small, the stem and the batch norms stay as they are.
        for name, parameter in self.network.backbone.body.named_parameters():
            parameter.requires_grad_(name.startswith("layer") and parameter.ndim > 1)
        self._taught = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        self._optimiser: torch.optim.Optimizer
        if design.recipe == "quick":
            self._optimiser = torch.optim.AdamW(self._taught, weight_decay=0.05)
        else:
            momentum, decay = (0, 5e-4) if design.recipe == "paper" else (0.9, 1e-4)
            self._optimiser = torch.optim.SGD(self._taught, momentum=momentum, weight_decay=decay)

    @property
    def epochs_left(self) -> int:
        return self._design.epochs - self._epoch

    def epochs(self) -> Iterator[dict[str, float]]:
        while self.epochs_left:
            loss = self._teach()
            self._epoch += 1
            yield {"epoch": self._epoch, "loss": loss}

    def _teach(self) -> float:
        """An epoch has every slice with a duct, and up to half as many empty ones."""
        chance = np.random.default_rng(self._epoch)
        torch.manual_seed(self._epoch)
        empty = [self._without[n] for n in chance.permutation(len(self._without))[: (len(self._with) + 1) // 2]]
        examples = self._with + empty

        def step(batch: Sequence[tuple[int, int]]) -> float:
            done, _ = batch[0]
            epoch = self._epoch + done / len(examples)
            self._optimiser.param_groups[0]["lr"] = learning_rate(self._design.recipe, epoch, self._design.epochs)
            planes, boxes = zip(*(self._sample(examples[n], chance) for _, n in batch), strict=True)
            self._optimiser.zero_grad()
            loss = forward(self.network, planes, self._preset.magnification, boxes)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self._taught, 10, error_if_nonfinite=True)
            self._optimiser.step()
            return float(loss.detach())

        self.network.train().backbone.body.eval()
        order = list(enumerate(chance.permutation(len(examples)).tolist()))
        return float(np.mean(list(in_batches(step, order, self._preset.batch))))

    def _sample(self, example: Example, chance: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        plane = standardised(np.load(example.file, mmap_mode="r")[example.z])
        boxes = torch.tensor(example.boxes, dtype=torch.float32).view(-1, 4)
        if self._preset.tile:
            plane, boxes = tile_of(plane, boxes, self._preset.tile, chance)
        plane, boxes = augmented(plane, boxes)
        return plane, boxes.to(device())

    def checkpoint(self) -> bytes:
        return save(self.network, self._optimiser, self._epoch, {})

    def resume(self, data: bytes) -> None:
        checkpoint = Checkpoint(data)
        checkpoint.restore(self.network, self._optimiser)
        self._epoch = checkpoint.progress

    def weights(self) -> bytes:
        return safetensors.torch.save(within("", self.network.state_dict()))
