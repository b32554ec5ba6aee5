"""KU Leuven's liver and lesion networks (Tang et al., 2020), for inference.

Both are U-Nets of four levels with instance norms. What they answer therefore depends on how much padding surrounds
the image, and they get as much as in training. The padding is one value throughout, so at the finest level, which
costs the most, it is counted in the norms without being convolved.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from hepaflow.workers.imaging.geometry import Array, Box
from hepaflow.workers.vision.devices import device
from hepaflow.workers.vision.unet_layers import (
    STORED,
    Layer,
    Moments,
    activated,
    add_doubled,
    assembled,
    before_doubling,
    centre,
    convolved,
    doubled,
    halves,
    placed,
    pooled,
    slabs,
    tripled,
    widened,
)
from hepaflow.workers.vision.unet_weights import check_weights

Network = dict[str, Layer]

LIVER_VIEW = 136, 136, 163
"""The most voxels (z, y, x) that the liver network answers for."""
_LIVER_MARGIN = 13
_LESION_MARGINS = 22, 44, 44
_SAMPLED_PLANES = 7
"""One plane in so many stands for the padding in the liver network's last norms."""


class Networks(NamedTuple):
    liver: Network
    lesions: Network


class _Embedded(NamedTuple):
    """Features that lie from `corner` on, in a space that is `background` everywhere else."""

    features: Tensor
    corner: Sequence[int]
    background: Tensor

    def within(self, box: Box) -> Tensor:
        return placed(self.features, self.corner, self.background, box)


def computing_type() -> torch.dtype:
    if device().type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float32
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def load_networks(weights: bytes, dtype: torch.dtype) -> Networks:
    tensors = safetensors.torch.load(weights)
    check_weights(tensors)
    networks = Networks({}, {})
    for key in (key.removesuffix(".bias") for key in tensors if key.endswith(".bias")):
        network, name = key.split(".", 1)
        weight = tensors[f"{key}.weight"].to(device(), dtype, memory_format=torch.channels_last_3d)
        getattr(networks, network)[name] = Layer(weight, tensors[f"{key}.bias"].to(device(), dtype))
    return networks


def networks_in(file: Path) -> Networks:
    """Loaded once, for as long as the file stays the same."""
    return _kept(file, file.stat().st_mtime_ns, device())


@lru_cache(maxsize=1)
def _kept(file: Path, _modified: int, _device: torch.device) -> Networks:
    return load_networks(file.read_bytes(), computing_type())


@torch.inference_mode()
def liver_probability(network: Network, hounsfield: Array) -> Array:
    """For an image of 3 mm voxels that runs to the head, the front and the right, and fits in LIVER_VIEW."""
    window = [size + 2 * _LIVER_MARGIN for size in LIVER_VIEW]
    corner = [(whole - size) // 2 for whole, size in zip(window, hounsfield.shape, strict=True)]
    finest, features = _first_level(network, _scaled(hounsfield), corner, window, pooling=3)
    skips = []
    for level in 1, 2:
        skips.append(features := _padded_pair(network, f"down{level}", features))
        features = pooled(features, 3)
    features = _padded_pair(network, "down3", features)
    for level in 2, 1:
        finer = tripled(features, [slice(0, 3 * size - 2) for size in features.shape[:3]])
        features = _padded_pair(network, f"up{level}", torch.cat([centre(skips.pop(), finer.shape), finer], -1))
    finest = finest._replace(corner=[start - _LIVER_MARGIN for start in finest.corner])
    box = tuple(
        slice(start - _LIVER_MARGIN, start - _LIVER_MARGIN + size)
        for start, size in zip(corner, hounsfield.shape, strict=True)
    )
    return _last_liver_level(network, finest, features, box).cpu().numpy()


@torch.inference_mode()
def lesion_probability(network: Network, hounsfield: Array) -> Array:
    """For the liver's box in voxels of 3 × 1 × 1 mm, with the same axes, and at most −200 HU outside the liver."""
    # Only these sizes can be halved three times on the way down.
    view = [size + (rest - size) % 8 for size, rest in zip(hounsfield.shape, (2, 4, 4), strict=True)]
    window = [size + 2 * margin for size, margin in zip(view, _LESION_MARGINS, strict=True)]
    image = torch.zeros((*view, 1), device=device())
    centre(image, hounsfield.shape).copy_(_scaled(hounsfield))
    finest, features = _first_level(network, image, _LESION_MARGINS, window, pooling=2)
    skips = []
    for level in 1, 2:
        skips.append(features := _residual_pair(network, f"down{level}", features))
        features = pooled(features, 2)
    features = _residual_pair(network, "down3", features)
    for level in 2, 1:
        features = _rising_pair(network, f"up{level}", skips.pop(), features)
    features = _rising_pair(network, "up0", finest.features, features)
    del finest
    moments = Moments.of(features)
    parts = [_probability(network, features[slab], moments) for slab in slabs(view, features.device)]
    return centre(torch.cat(parts), hounsfield.shape).cpu().numpy()


def _scaled(hounsfield: Array) -> Tensor:
    return torch.from_numpy(hounsfield).to(device(), torch.float32).clamp(-200, 200)[..., None] / 400


def _probability(network: Network, features: Tensor, moments: Moments) -> Tensor:
    return convolved(activated(features, moments), network["last"])[..., 0].float().sigmoid()


def _first_level(
    network: Network, image: Tensor, corner: Sequence[int], window: Sequence[int], pooling: int
) -> tuple[_Embedded, Tensor]:
    """The level's features in the window's coordinates, and all of them pooled. The image lies from `corner` on."""
    first, second, shortcut = network["down0.first"], network["down0.second"], network.get("down0.shortcut")
    # The lesion network, which alone has shortcuts, does not pad its convolutions. So its features lose a rim.
    rims = (1, 2, 2) if shortcut else (0, 0, 0)
    # The image changes the features up to two voxels beyond itself. These are the pooling's cells that hold them.
    cells = [
        slice((start - 2 - rim) // pooling, math.ceil((start + size + 2 - rim) / pooling))
        for start, size, rim in zip(corner, image.shape[:3], rims, strict=True)
    ]
    box = [slice(rim + pooling * part.start, rim + pooling * part.stop) for part, rim in zip(cells, rims, strict=True)]
    shape = [part.stop - part.start for part in box]
    needed = tuple(slice(part.start - reach, part.stop + reach) for part, reach in zip(box, (1, 2, 2), strict=True))
    image = placed(image, corner, image.new_zeros(1), needed)

    inner = assembled(lambda planes: convolved(image[planes], first), [size + 2 for size in shape], first)
    voxels = window[0] * (window[1] - rims[1]) * (window[2] - rims[2])
    moments = Moments.of(inner)
    moments = Moments.pooled([moments, Moments.constant(first.bias, voxels - moments.voxels)])

    def outer(inner: Tensor, image: Tensor) -> Tensor:
        out = convolved(activated(inner, moments), second)
        return out.add_(convolved(centre(image, out.shape), shortcut)) if shortcut else out

    features = assembled(lambda planes: outer(inner[widened(planes, 2)], image[widened(planes, 2)]), shape, second)
    background = outer(first.bias.to(STORED).expand(3, 3, 3, -1), image.new_zeros(1, 1, 1, 1)).flatten().to(STORED)
    coarse_window = [slice(0, (size - 2 * rim) // pooling) for size, rim in zip(window, rims, strict=True)]
    whole = placed(pooled(features, pooling), [part.start for part in cells], background, coarse_window)
    return _Embedded(features, [part.start for part in box], background), whole


def _padded_pair(network: Network, name: str, features: Tensor) -> Tensor:
    for layer in network[f"{name}.first"], network[f"{name}.second"]:
        features = convolved(activated(features, Moments.of(features)), layer, same=True).to(STORED)
    return features


def _last_liver_level(network: Network, skip: _Embedded, coarse: Tensor, box: Box) -> Tensor:
    """Convolves only the image's box, and the few planes of the whole view that give the norms their figures."""
    first, second = network["up0.first"], network["up0.second"]

    def joined(box: Box) -> Tensor:
        return torch.cat([skip.within(box), tripled(coarse, box)], -1)

    def inner(box: Box, moments: Moments) -> Tensor:
        needed = tuple(slice(part.start - 1, part.stop + 1) for part in box)
        seen = tuple(
            slice(max(part.start, 0), min(part.stop, size)) for part, size in zip(needed, LIVER_VIEW, strict=True)
        )
        features = activated(joined(seen), moments)
        return convolved(placed(features, [part.start for part in seen], features.new_zeros(1), needed), first)

    whole_plane = [slice(0, size) for size in LIVER_VIEW[1:]]
    sample = [(slice(z, z + 1), *whole_plane) for z in range(_SAMPLED_PLANES // 2, LIVER_VIEW[0], _SAMPLED_PLANES)]
    of_joined = Moments.pooled(Moments.of(joined(plane)) for plane in sample)
    sampled = torch.cat([inner(plane, of_joined) for plane in sample])
    of_inner = Moments.of(sampled)
    of_outer = Moments.of(convolved(activated(sampled, of_inner), second, same=True))

    rows = [slice(max(part.start - 1, 0), min(part.stop + 1, size)) for part, size in zip(box, LIVER_VIEW, strict=True)]
    parts = []
    for planes in slabs([part.stop - part.start for part in box], coarse.device):
        features = inner((slice(box[0].start + planes.start, box[0].start + planes.stop), *rows[1:]), of_joined)
        parts.append(_probability(network, convolved(activated(features, of_inner), second, same=True), of_outer))
    own = [slice(part.start - wide.start, part.stop - wide.start) for part, wide in zip(box, rows, strict=True)]
    return torch.cat(parts)[:, own[1], own[2]]


def _residual_pair(network: Network, name: str, features: Tensor) -> Tensor:
    first, second, shortcut = network[f"{name}.first"], network[f"{name}.second"], network.get(f"{name}.shortcut")
    depth, height, width = features.shape[:3]
    of_features = Moments.of(features)
    inner = assembled(
        lambda planes: convolved(activated(features[planes], of_features), first), (depth, height - 2, width - 2), first
    )
    of_inner = Moments.of(inner)

    def outer(planes: slice) -> Tensor:
        out = convolved(activated(inner[widened(planes, 2)], of_inner), second)
        direct = centre(features[widened(planes, 2)], out.shape)
        return out.add_(convolved(direct, shortcut) if shortcut else direct)

    return assembled(outer, (depth - 2, height - 4, width - 4), second)


def _rising_pair(network: Network, name: str, skip: Tensor, coarse: Tensor) -> Tensor:
    """The makers double `coarse` and put it beside `skip`. Convolving it before it is doubled gives the same sums."""
    first, second, shortcut = (network[f"{name}.{part}"] for part in ("first", "second", "shortcut"))
    depth, height, width = shape = [2 * size for size in coarse.shape[:3]]
    skip = centre(skip, shape)
    of_skip, of_coarse = Moments.of(skip), Moments.of(coarse)
    (first_of_skip, first_of_coarse), (shortcut_of_skip, shortcut_of_coarse) = halves(first), halves(shortcut)
    first_of_coarse = before_doubling(first_of_coarse)

    def inner_planes(planes: slice) -> Tensor:
        out = convolved(activated(skip[widened(planes, 2)], of_skip), first_of_skip)
        lower = activated(coarse[planes.start // 2 : planes.stop // 2 + 1], of_coarse)
        return add_doubled(out, convolved(lower, first_of_coarse))

    inner = assembled(inner_planes, (depth - 2, height - 2, width - 2), first, multiple=2)
    of_inner = Moments.of(inner)

    # Each slab of the output is smaller than the slab of `inner` that it comes from, and so can take its memory.
    shape = [depth - 2, height - 4, width - 4, len(second.bias)]
    outer = inner.flatten()[: math.prod(shape)].view(shape)
    for planes in slabs(shape, outer.device, multiple=2):
        out = convolved(activated(inner[planes], of_inner), second)
        out += convolved(skip[planes.start + 1 : planes.stop + 1, 2:-2, 2:-2], shortcut_of_skip)
        lower = convolved(coarse[planes.start // 2 : planes.stop // 2 + 1, 1:-1, 1:-1], shortcut_of_coarse)
        outer[planes] = out.add_(doubled(lower)[1:-1])
    return outer
