"""The paper's four augmentations, applied to a slice and its boxes alike."""

import numpy as np
import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

_LEAST_KEPT = 0.3
"""A box that keeps less of its area is dropped."""


def tile_of(plane: Tensor, boxes: Tensor, size: int, chance: np.random.Generator) -> tuple[Tensor, Tensor]:
    """A square that mostly holds one of the boxes. The others teach what the rest of a slice looks like."""
    _, height, width = plane.shape
    room = np.maximum(np.array((width, height)) - size, 0)
    corner = chance.uniform(0, room)
    if len(boxes) and chance.random() < 0.8:
        centre = boxes[chance.integers(len(boxes))].view(2, 2).mean(0).numpy()
        corner = (centre - chance.uniform(0.15, 0.85, 2) * size).clip(0, room)
    x, y = corner.astype(int).tolist()
    plane = plane[:, y : y + size, x : x + size]
    return plane, _clipped(boxes - torch.tensor([x, y, x, y]), plane)


def augmented(plane: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Neither brightness nor noise is changed: densities mean something, and ducts are small."""
    size, black = tuple(plane.shape[1:]), plane.min()
    smooth, aspect = v2.InterpolationMode.BILINEAR, size[1] / size[0]
    change = v2.Compose(
        [
            v2.RandomApply([v2.RandomAffine(0, translate=(0.1, 0.1))], 0.4),
            v2.RandomApply([v2.RandomResizedCrop(size, (0.6, 1), (aspect, aspect))], 0.4),
            v2.RandomApply([v2.RandomRotation(10, smooth)], 0.4),
            v2.RandomApply([v2.RandomChoice([v2.RandomHorizontalFlip(1), v2.RandomVerticalFlip(1)])], 0.5),
        ]
    )
    marked = tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size, clamping_mode=None)
    plane, marked = change(tv_tensors.Image(plane - black), marked)
    return plane + black, _clipped(marked.as_subclass(Tensor), plane)


def _clipped(boxes: Tensor, plane: Tensor) -> Tensor:
    _, height, width = plane.shape
    inside = torch.minimum(boxes.clamp_min(0), torch.tensor((width, height, width, height)))
    areas, kept = ((each[:, 2:] - each[:, :2]).prod(1) for each in (boxes, inside))
    return inside[kept > _LEAST_KEPT * areas]
