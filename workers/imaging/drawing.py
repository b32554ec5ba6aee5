"""A slice as a picture for people."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from hepaflow.workers.imaging.geometry import Volume
from hepaflow.workers.imaging.hounsfield import greys
from hepaflow.workers.imaging.masks import Mask

_SIDE = 512
"""The longer side. A smaller slice is enlarged to it, so that outlines stay thin."""
_DUCT, _FAINT_DUCT = (0, 229, 255), (0, 130, 150)


def draw_slice(
    volume: Volume,
    z: int,
    window: Sequence[float],
    masks: Sequence[tuple[Mask, tuple[int, int, int]]],
    boxes: Sequence[Sequence[float]],
) -> Image.Image:
    """With square pixels. A box is (x0, y0, x1, y1, confidence), in the slice's own pixels."""
    grid = volume.grid
    plane = np.nan_to_num(volume.read((slice(z, z + 1), *grid.box[1:]))[0].astype(np.float32), nan=window[0])
    extent = np.multiply(grid.shape[1:], grid.spacing[1:])
    height, width = np.rint(extent * _SIDE / extent.max()).clip(1).astype(int).tolist()
    grey = Image.fromarray(greys(plane, window))
    pixels = np.array(grey.resize((width, height), Image.Resampling.BILINEAR).convert("RGB"))
    for mask, colour in masks:
        if 0 <= z - mask.corner[0] < len(mask.inside):
            inside = np.zeros(grid.shape[1:], bool)
            inside[mask.box[1:]] = mask.inside[z - mask.corner[0]]
            inside = np.array(Image.fromarray(inside).resize((width, height), Image.Resampling.NEAREST))
            pixels[ndimage.binary_dilation(inside, iterations=2) & ~inside] = colour  # Outside, so it hides none of it.
    return draw_boxes(Image.fromarray(pixels), boxes, (width / grid.shape[2], height / grid.shape[1]))


def draw_boxes(picture: Image.Image, boxes: Sequence[Sequence[float]], scale: tuple[float, float]) -> Image.Image:
    """Of boxes that lie on each other, the most confident is bold and has its figure."""
    pen, bold = ImageDraw.Draw(picture), list[list[float]]()
    for *edges, confidence in sorted(boxes, key=lambda box: -box[4]):
        left, top, right, bottom = own = np.multiply(edges, scale * 2).tolist()
        first = not any(a < right and left < c and b < bottom and top < d for a, b, c, d in bold)
        pen.rectangle(own, outline=_DUCT if first else _FAINT_DUCT, width=1 + first)
        if first:
            bold.append(own)
            pen.text((right + 4, top), f"{confidence:.2f}", _DUCT, font_size=14, stroke_width=2, stroke_fill="black")
    return picture
