"""The steps of the segmenter's U-Nets, on tensors of (z, y, x, channel).

A whole level would take gigabytes, and most of its time would go on faulting pages in. So each convolution takes a few
planes at a time, and normalises them while they are in the processor's cache.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

STORED = torch.bfloat16
"""Features are kept in this type even where they are computed in float32, which halves the memory."""

_SLAB_VOXELS = {"cpu": 100_000, "cuda": 4_000_000}
_LEAST_PLANES = 4
_LEAK = 0.01


class Layer(NamedTuple):
    weight: Tensor
    bias: Tensor


class Moments(NamedTuple):
    """Each channel's mean and variance over so many voxels: what an instance norm divides out."""

    mean: Tensor
    variance: Tensor
    voxels: int

    @classmethod
    def of(cls, features: Tensor) -> "Moments":
        return cls.pooled(cls._of_slab(features[planes]) for planes in slabs(features.shape, features.device))

    @classmethod
    def _of_slab(cls, features: Tensor) -> "Moments":
        rows = features.reshape(-1, features.shape[-1])
        # Twenty times as fast as var_mean. Given running figures in float32, it answers in float32.
        running = torch.zeros(2, rows.shape[1], device=rows.device)
        mean, variance = torch.batch_norm_update_stats(rows, running[0], running[1], 0.0)
        return cls(mean, variance, len(rows))

    @classmethod
    def constant(cls, values: Tensor, voxels: int) -> "Moments":
        return cls(values.float(), torch.zeros_like(values, dtype=torch.float32), voxels)

    @classmethod
    def pooled(cls, regions: Iterable["Moments"]) -> "Moments":
        parts = list(regions)
        voxels = sum(part.voxels for part in parts)
        mean = torch.stack([part.mean * (part.voxels / voxels) for part in parts]).sum(0)
        spreads = [(part.variance + (part.mean - mean) ** 2) * (part.voxels / voxels) for part in parts]
        return cls(mean, torch.stack(spreads).sum(0), voxels)


def slabs(shape: Sequence[int], device: torch.device, multiple: int = 1) -> Iterator[slice]:
    """Runs of planes of about equal length, each a `multiple` of planes long."""
    planes = max(_SLAB_VOXELS[device.type] // (shape[1] * shape[2]), _LEAST_PLANES, multiple)
    count = max(shape[0] // planes, 1)
    ends = [shape[0] // multiple * index // count * multiple for index in range(count + 1)]
    return (slice(start, stop) for start, stop in pairwise(ends))


def _empty(shape: Sequence[int], device: torch.device) -> Tensor:
    if device.type == "cpu":  # NumPy asks for huge pages, which spares most of the faults.
        return torch.from_numpy(np.empty(shape, np.int16)).view(STORED)
    return torch.empty(shape, dtype=STORED, device=device)


def assembled(planes: Callable[[slice], Tensor], shape: Sequence[int], layer: Layer, multiple: int = 1) -> Tensor:
    """The output of `layer`, of which `planes` makes one slab at a time."""
    whole = _empty((*shape[:3], len(layer.bias)), layer.bias.device)
    for slab in slabs(shape, whole.device, multiple):
        whole[slab] = planes(slab)
    return whole


def activated(features: Tensor, moments: Moments) -> Tensor:
    rows = features.reshape(-1, features.shape[-1])
    normal = functional.batch_norm(rows, moments.mean, moments.variance, eps=1e-12)
    return functional.leaky_relu_(normal, _LEAK).view(features.shape)


def convolved(features: Tensor, layer: Layer, same: bool = False) -> Tensor:
    features = features.to(layer.weight.dtype)
    kernel = layer.weight.shape[2:]
    if kernel == (1, 1, 1):
        return functional.linear(features, layer.weight.flatten(1), layer.bias)
    padding = [size // 2 * same for size in kernel]
    return functional.conv3d(features[None].movedim(-1, 1), *layer, padding=padding)[0].movedim(0, -1)


def widened(planes: slice, by: int) -> slice:
    """The planes that a convolution with no padding needs in order to make these."""
    return slice(planes.start, planes.stop + by)


def centre(features: Tensor, shape: Sequence[int]) -> Tensor:
    starts = [(have - want) // 2 for have, want in zip(features.shape[:3], shape[:3], strict=True)]
    return features[tuple(slice(start, start + size) for start, size in zip(starts, shape[:3], strict=True))]


def pooled(features: Tensor, by: int) -> Tensor:
    """The largest of each cube. max_pool3d would also make indices, four times as large as its answer."""
    out = _empty((*(size // by for size in features.shape[:3]), features.shape[3]), features.device)
    out.copy_(features[::by, ::by, ::by])
    for z, y, x in product(range(by), repeat=3):
        torch.maximum(out, features[z::by, y::by, x::by], out=out)
    return out


def doubled(features: Tensor) -> Tensor:
    """Each voxel becomes eight."""
    return functional.interpolate(features[None].movedim(-1, 1), scale_factor=2.0)[0].movedim(0, -1)


def halves(layer: Layer) -> tuple[Layer, Layer]:
    """For the first and the second half of its input channels. Their outputs add up to the layer's."""
    first, second = (half.contiguous(memory_format=torch.channels_last_3d) for half in layer.weight.chunk(2, 1))
    return Layer(first, layer.bias), Layer(second, torch.zeros_like(layer.bias))


def before_doubling(layer: Layer) -> Layer:
    """From a 3 × 3 × 3 convolution of doubled features, eight of 2 × 2 × 2 that do 8/27 of its work on the originals.

    Three neighbours along an axis are copies of only two voxels: (a, a, b) at an even place, (a, b, b) at an odd one.
    """
    copies = torch.tensor([[[1.0, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], device=layer.bias.device)
    weight = layer.weight.float()
    weight = torch.einsum("oizyx,raz->roiayx", weight, copies)
    weight = torch.einsum("roiayx,sby->rsoiabx", weight, copies)
    weight = torch.einsum("rsoiabx,tcx->rstoiabc", weight, copies).flatten(0, 3)
    return Layer(weight.to(layer.weight.dtype).contiguous(memory_format=torch.channels_last_3d), layer.bias.repeat(8))


def add_doubled(features: Tensor, eights: Tensor) -> Tensor:
    """Adds, in place, the output of a layer from `before_doubling`."""
    depth, height, width = eights.shape[:3]
    interleaved = eights.reshape(depth, height, width, 2, 2, 2, -1).permute(0, 3, 1, 4, 2, 5, 6)
    features.view(depth, 2, height, 2, width, 2, -1).add_(interleaved)
    return features


def tripled(features: Tensor, box: Sequence[slice]) -> Tensor:
    """A box of the features at three times the resolution, with two interpolated voxels between neighbours."""
    features = features[tuple(slice(part.start // 3, (part.stop + 1) // 3 + 1) for part in box)]
    for axis in 2, 0, 1:
        low = features.movedim(axis, 0)
        sizes = list(features.shape)
        sizes[axis] = 3 * len(low) - 2
        fine = features.new_empty(sizes)
        along = fine.movedim(axis, 0)
        along[::3] = low
        for step in 1, 2:
            torch.lerp(low[:-1], low[1:], step / 3, out=along[step::3])
        features = fine.narrow(axis, box[axis].start % 3, box[axis].stop - box[axis].start)
    return features


def placed(features: Tensor, corner: Sequence[int], background: Tensor, box: Sequence[slice]) -> Tensor:
    """A box of a space that holds `features` from `corner` on, and `background` everywhere else."""
    out = background.expand(*(part.stop - part.start for part in box), features.shape[3]).clone()
    source, target = [], []
    for part, start, size in zip(box, corner, features.shape[:3], strict=True):
        low = max(part.start, start)
        high = max(min(part.stop, start + size), low)
        source.append(slice(low - start, high - start))
        target.append(slice(low - part.start, high - part.start))
    out[tuple(target)] = features[tuple(source)]
    return out
