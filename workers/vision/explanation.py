"""A picture of where the CNN looked."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch.nn import functional

from hepaflow.workers.imaging.crops import PICTURE
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.vision.backbones import frozen, pictures, windowed
from hepaflow.workers.vision.catalogue import CNNDesign
from hepaflow.workers.vision.classifier import Classifier, activation_maps

_FOR, _AGAINST = (1.0, 0.25, 0.0), (0.0, 0.45, 1.0)


def heat_maps(
    design: CNNDesign, members: Sequence[Classifier], backbone: Path | None, crops: Sequence[Array]
) -> torch.Tensor:
    """(phases, 224, 224) on each crop's middle slice, from −1 to 1."""
    with torch.no_grad():
        if backbone:
            inputs = torch.cat([pictures(crop, design.window, design.backbone, [0]) for crop in crops])
            maps = [frozen(design.backbone, backbone)(inputs)[None]] * len(members)
        else:
            inputs = 2 * torch.stack([windowed(crop, design.window) for crop in crops])[None, :, None] - 1
            maps = [member.maps(inputs).mean(3) for member in members]
    heat = functional.interpolate(activation_maps(members, maps)[None], PICTURE, mode="bilinear")[0].cpu()
    return heat / heat.abs().max().clamp_min(1e-12)


def sheet(crops: Sequence[Array], heat: torch.Tensor, window: Sequence[float], phases: Sequence[str]) -> Image.Image:
    """A column for each phase: the slice, and below it the same with red for HCC and blue against."""
    middles = [windowed(crop[len(crop) // 2], window).cpu()[None, None] for crop in crops]
    grey = torch.cat([functional.interpolate(each, PICTURE, mode="bilinear")[0, 0] for each in middles], 1)[..., None]
    strength = torch.cat(list(heat), 1)[..., None]
    tinted = torch.lerp(
        grey, torch.where(strength > 0, torch.tensor(_FOR), torch.tensor(_AGAINST)), 0.6 * strength.abs()
    )
    picture = Image.fromarray((torch.cat([grey.expand_as(tinted), tinted]) * 255).byte().numpy())
    for column, phase in enumerate(phases):
        ImageDraw.Draw(picture).text(
            (column * PICTURE + 6, 4), phase, fill="white", stroke_width=2, stroke_fill="black"
        )
    return picture
