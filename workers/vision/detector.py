"""Faster R-CNN with a feature pyramid, built from torchvision's parts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.image_list import ImageList
from torchvision.ops import MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import ExtraFPNBlock

from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.imaging.slices import shows
from hepaflow.workers.vision.backbones import fold_batch_norms, untrained
from hepaflow.workers.vision.catalogue import BACKBONES, PRESETS, DetectorDesign, Preset
from hepaflow.workers.vision.devices import device, in_batches, mixed_precision

_LEAST_ANCHOR = 8
_PROPOSALS = 100
_STRIDE = 32
"""Of the backbone's coarsest map. Slices are padded to a multiple of it."""


class _NoFurtherLevel(ExtraFPNBlock):  # type: ignore[misc]
    def forward(self, results: list[Tensor], _: list[Tensor], names: list[str]) -> tuple[list[Tensor], list[str]]:
        return results, names


def build(preset: Preset, anchors: dict[str, Any]) -> Any:
    """The paper's pyramid has five levels, with a size for each. The small one has three, with two each."""
    sizes = [max(size * preset.magnification, _LEAST_ANCHOR) for size in anchors["sizes"]]
    levels, ratios = [[size] for size in sizes], anchors["ratios"]
    if small := preset.stages < 4:
        sizes.insert(4, (sizes[3] * sizes[4]) ** 0.5)
        levels, ratios = [sizes[0:2], sizes[2:4], sizes[4:6]], ratios[1:4]
    names = {f"layer{stage + 1}": str(stage) for stage in range(preset.stages)}
    widths = [BACKBONES[preset.backbone].width >> (3 - stage) for stage in range(preset.stages)]
    return FasterRCNN(
        BackboneWithFPN(
            untrained(preset.backbone), names, widths, preset.channels, _NoFurtherLevel() if small else None
        ),
        rpn_anchor_generator=AnchorGenerator(tuple(map(tuple, levels)), (tuple(ratios),) * len(levels)),
        rpn_fg_iou_thresh=0.7,
        rpn_nms_thresh=0.6,
        rpn_pre_nms_top_n_train=4 * preset.regions,
        rpn_post_nms_top_n_train=4 * preset.regions,
        rpn_pre_nms_top_n_test=2 * _PROPOSALS,
        rpn_post_nms_top_n_test=_PROPOSALS,
        box_roi_pool=MultiScaleRoIAlign(
            list(names.values()), 7, 1 if small else 2, canonical_scale=96 if small else 224
        ),
        box_head=TwoMLPHead(preset.channels * 49, preset.head),
        box_predictor=FastRCNNPredictor(preset.head, 2),
        box_batch_size_per_image=preset.regions,
        box_nms_thresh=0.6,
        box_score_thresh=0.01,
        box_detections_per_img=30,
    )


def start_from(network: Any, weights: dict[str, Tensor]) -> None:
    """The backbone's weights, and any others of the right shape, as COCO's have for the pyramid and the heads."""
    own = network.state_dict()
    # The published file is older than some of torchvision's names.
    given = {key: weights.get(key.removeprefix("backbone.body."), weights.get(_older(key))) for key in own}
    network.load_state_dict(
        own | {key: value for key, value in given.items() if value is not None and value.shape == own[key].shape}
    )


def _older(key: str) -> str:
    return key.replace("head.conv.0.0.", "head.conv.").replace(".0.weight", ".weight").replace(".0.bias", ".bias")


def for_inference(network: Any) -> Any:
    fold_batch_norms(network.eval().backbone.body)
    return network.to(device(), memory_format=torch.channels_last)


def standardised(pixels: Array) -> Tensor:
    """(1, height, width) on the device, with mean 0 and deviation 1."""
    plane = torch.tensor(pixels, device=device(), dtype=torch.float32)[None]
    return (plane - plane.mean()) / plane.std().clamp_min(1)


def forward(network: Any, planes: Sequence[Tensor], magnification: int, boxes: Sequence[Tensor] | None = None) -> Any:
    """The detections, or with `boxes` the summed loss. torchvision's own entry would scale every image to one size."""
    large = [functional.interpolate(plane[None], scale_factor=magnification, mode="bilinear")[0] for plane in planes]
    sizes = [(plane.shape[1], plane.shape[2]) for plane in large]
    height, width = (math.ceil(max(lengths) / _STRIDE) * _STRIDE for lengths in zip(*sizes, strict=True))
    padded = torch.stack(
        [functional.pad(plane, (0, width - w, 0, height - h)) for plane, (h, w) in zip(large, sizes, strict=True)]
    )
    images = ImageList(padded.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last), sizes)
    with mixed_precision(on_cpu=boxes is not None):
        maps = network.backbone(images.tensors)
    maps = {name: level.float() for name, level in maps.items()}  # Coordinates need all of float32's digits.
    targets = None
    if boxes:
        targets = [{"boxes": own * magnification, "labels": own.new_ones(len(own), dtype=torch.long)} for own in boxes]
    proposals, first_losses = network.rpn(images, maps, targets)
    found, second_losses = network.roi_heads(maps, proposals, sizes, targets)
    return sum((first_losses | second_losses).values()) if targets else found


@torch.inference_mode()
def detect(network: Any, pixels: Array, magnification: int) -> list[Array]:
    """For each slice, (n, 5): a box in its pixels, and the confidence."""

    def work(batch: Sequence[int]) -> list[Array]:
        found = forward(network, [standardised(pixels[z]) for z in batch], magnification)
        return [np.asarray(torch.column_stack([each["boxes"] / magnification, each["scores"]]).cpu()) for each in found]

    size = 16 if device().type == "cuda" else max(250_000 // (pixels[0].size * magnification**2), 1)
    return [each for batch in in_batches(work, range(len(pixels)), size) for each in batch]


def ducts_in(network: Any, design: DetectorDesign, pixels: Array) -> list[Array]:
    """As `detect`, without the boxes whose centres lie outside the design's region."""
    found = detect(network, pixels, PRESETS[design.preset].magnification)
    if design.region != "liver":
        return found
    return [own[np.array([shows(plane, box) for box in own], bool)] for plane, own in zip(pixels, found, strict=True)]
