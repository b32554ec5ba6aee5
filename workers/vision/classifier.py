"""The multiphase CNN: a head for each phase, whose logits are averaged."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.vision.backbones import rotated, whole_3d, windowed
from hepaflow.workers.vision.catalogue import ANGLES, BACKBONES, CNNDesign
from hepaflow.workers.vision.devices import device, in_batches, mixed_precision

BATCH = 32


class Inputs(Protocol):
    def __call__(self, rows: Array, angles: Array) -> Tensor:
        """Those lesions as (lesions, phases, …) on the device. `angles` is (lesions, phases) indices into ANGLES."""


def embedded(table: Array) -> Inputs:
    """From (lesions, phases, 7, width)."""

    def inputs(rows: Array, angles: Array) -> Tensor:
        return torch.from_numpy(table[rows[:, None], np.arange(table.shape[1]), angles]).to(device()).float()

    return inputs


def cubes(read: Callable[[int], Sequence[Array]], window: Sequence[float]) -> Inputs:
    """`read` gives a lesion's crop in each phase."""

    def inputs(rows: Array, angles: Array) -> Tensor:
        pairs = (pair for row, own in zip(rows, angles, strict=True) for pair in zip(read(row), own, strict=True))
        turned = [rotated(windowed(crop, window), ANGLES[angle]) for crop, angle in pairs]
        return 2 * torch.stack(turned).view(*angles.shape, 1, *turned[0].shape) - 1

    return inputs


class Classifier(nn.Module):
    """On a frozen backbone it takes embeddings. Otherwise it takes cubes, and has a trunk for each phase."""

    def __init__(self, design: CNNDesign, phases: int) -> None:
        super().__init__()
        width = BACKBONES[design.backbone].width
        self.trunks = nn.ModuleList([] if design.frozen else [whole_3d() for _ in range(phases)])
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 512), nn.ReLU(), nn.Dropout(0.5), nn.Linear(512, 2)) for _ in range(phases)
        )
        self.to(device())

    def maps(self, inputs: Tensor) -> Tensor:
        """(lesions, phases, width, z, y, x), from cubes."""
        return torch.stack([trunk(inputs[:, phase]) for phase, trunk in enumerate(self.trunks)], 1)

    def logits(self, embeddings: Tensor) -> Tensor:
        return torch.stack([head(embeddings[:, phase]) for phase, head in enumerate(self.heads)]).mean(0)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.trunks:
            with mixed_precision():
                inputs = self.maps(inputs).float().mean((3, 4, 5))
        return self.logits(inputs)

    @torch.inference_mode()
    def margins(self, inputs: Inputs, rows: Array) -> Array:
        """The log-odds of HCC: the mean over all seven embeddings, or of a cube as it is."""

        def work(batch: Sequence[int]) -> Array:
            shape = len(batch), len(self.heads)
            angles = range(1 if self.trunks else len(ANGLES))
            logits = torch.stack([self(inputs(np.array(batch), np.full(shape, angle))) for angle in angles]).mean(0)
            return np.asarray((logits[:, 1] - logits[:, 0]).double().cpu())

        self.eval()
        return np.concatenate(list(in_batches(work, rows.tolist(), BATCH if self.trunks else 1024)))


def ensemble(design: CNNDesign, phases: int, weights: bytes) -> list[Classifier]:
    """One network for each fold. The model's log-odds are their mean."""
    members = [Classifier(design, phases).eval() for _ in range(design.folds)]
    nn.ModuleList(members).load_state_dict(safetensors.torch.load(weights))
    return members


def activation_maps(members: Sequence[Classifier], maps: Sequence[Tensor]) -> Tensor:
    """(phases, …): how much each place speaks for HCC, to first order. Each member has (1, phases, width, …) maps."""
    found = []
    for member, own in zip(members, maps, strict=True):
        pooled = own.flatten(3).mean(3).detach().requires_grad_()
        (slopes,) = torch.autograd.grad(member.logits(pooled).diff()[0], pooled)
        found.append(torch.einsum("pc,pc...->p...", slopes[0], own[0].detach()))
    return torch.stack(found).mean(0)
