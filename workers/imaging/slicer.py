"""Writing lesions as 3D Slicer's .seg.nrrd, with tags by which hepaflow knows the file when it comes back."""

import colorsys
import hashlib
import re
from collections.abc import Iterable, Mapping

import numpy as np
import SimpleITK as sitk

from hepaflow.workers.imaging.geometry import Array, Grid, Volume
from hepaflow.workers.imaging.masks import Mask, Outline

_MASS = (
    "TerminologyEntry:Segmentation category and type - DICOM master list"
    "~SCT^49755003^Morphologically Altered Structure~SCT^4147007^Mass~^^~Anatomic codes - DICOM master list~^^~^^"
)


def segmentation_of(grid: Grid, lesions: Mapping[str, Mask], references: Mapping[str, str]) -> sitk.Image:
    """Lesions that overlap lie in different layers. Slicer keeps a segment's tags, so each carries the `references`."""
    layers: list[Array] = []
    fields = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    masks = [(" ".join(name.split()), mask) for name, mask in lesions.items()]  # A line break would end the field.
    tags = {**references, "fingerprint": fingerprint_of((name, Outline(grid, mask)) for name, mask in masks)}
    for index, (name, mask) in enumerate(masks):
        free = (n for n, own in enumerate(layers) if own.max() < 255 and not own[mask.box][mask.inside].any())
        if (layer := next(free, len(layers))) == len(layers):
            layers.append(np.zeros(grid.shape, np.uint8))
        layers[layer][mask.box][mask.inside] = value = layers[layer].max() + 1
        own = {
            "ID": f"Segment_{index + 1}",
            "Name": name,
            "Layer": layer,
            "LabelValue": value,
            "Color": " ".join(f"{each:.3f}" for each in colorsys.hsv_to_rgb(index * 0.382 % 1, 0.7, 0.95)),
            "Extent": " ".join(f"{part.start} {part.stop - 1}" for part in mask.box[::-1]),
            "Tags": "|".join([_MASS, *(f"hepaflow.{key}:{text}" for key, text in tags.items()), ""]),
        }
        fields |= {f"Segment{index}_{key}": str(text) for key, text in own.items()}
    image = grid.image(layers[0] if len(layers) == 1 else np.stack(layers, axis=-1))
    for key, text in fields.items():
        image.SetMetaData(key, text)
    return image


def own_tags(image: sitk.Image) -> dict[str, str]:
    texts = (image.GetMetaData(key) for key in image.GetMetaDataKeys() if re.fullmatch(r"Segment\d+_Tags", key))
    return dict(re.findall(r"hepaflow\.(\w+):([\w.]+)", "|".join(texts)))


def fingerprint_of(segments: Iterable[tuple[str, Outline]]) -> str:
    """It changes with a name or a voxel, but not if the file is saved again, even cropped or with other axes."""
    parts = []
    for name, outline in segments:
        volume = Volume(outline.grid.crop(outline.mask.box), outline.mask.inside.__getitem__).along()
        place = np.rint(np.add(volume.grid.origin, 0.01) * 4).astype(int).tolist()
        parts.append(f"{name}{place}{volume.grid.shape}".encode() + np.packbits(volume.read(volume.grid.box)).tobytes())
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest()[:32]
