"""The networks on offer, and what decides their inputs. It needs no torch."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import NamedTuple

from hepaflow.workers.errors import InputError

WHOLE_3D = "resnet18_3d"
ANGLES = 0, 5, -5, 10, -10, 20, -20
"""In degrees. Training draws one of the last six for each sample and phase."""


class Backbone(NamedTuple):
    """With no `repository` on the Hugging Face hub, the weights are torchvision's own download."""

    width: int
    repository: str | None


BACKBONES = {
    "resnet50": Backbone(2048, "timm/resnet50.tv_in1k"),
    "densenet121": Backbone(1024, "timm/densenet121.tv_in1k"),
    "googlenet": Backbone(1024, None),
    "vgg11_bn": Backbone(512, None),
    "resnet18": Backbone(512, "timm/resnet18.a1_in1k"),
    WHOLE_3D: Backbone(512, None),
}


@dataclass(frozen=True)
class CNNDesign:
    """All that a CNN is trained under. `weights` is the frozen backbone's artifact."""

    backbone: str
    window: tuple[float, float]
    epochs: int
    folds: int
    weights: str | None = None

    @property
    def frozen(self) -> bool:
        return self.backbone != WHOLE_3D


COCO = "coco"
"""The weights of torchvision's whole Faster R-CNN."""
SEGMENTER = "segmenter"
"""The weights of the built-in segmenter's liver and lesion networks."""
WITH_WEIGHTS = (*(name for name in BACKBONES if name != WHOLE_3D), COCO, SEGMENTER)


class Preset(NamedTuple):
    """With a `tile`, training sees squares of that many pixels rather than whole slices."""

    backbone: str
    stages: int
    channels: int
    head: int
    magnification: int
    tile: int | None
    batch: int
    regions: int


PRESETS = {
    "paper": Preset("resnet50", 4, 256, 1024, 2, None, 2, 512),
    "cpu": Preset("resnet18", 3, 64, 256, 1, 192, 8, 48),
}
EPOCHS = {"paper": 120, "later": 24, "quick": 60}
"""By recipe."""


@dataclass(frozen=True)
class DetectorDesign:
    """With no `window`, it was trained on pictures whose window nobody gave, and so reads no CT."""

    preset: str
    recipe: str
    epochs: int
    window: tuple[float, float] | None
    weights: str
    region: str = "body"
    """Where it looks: in the `body` below the lung bases, or in and around the `liver`."""


def check_torch() -> None:
    if find_spec("torchvision") is None:
        raise InputError("torch-missing", "torch is not installed.", 'In a clone of hepaflow: pip install ".[gpu]"')
