"""The networks that turn a crop into a map of features."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.transforms.v2.functional import InterpolationMode, normalize, rotate

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.crops import PICTURE
from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.vision.catalogue import ANGLES
from hepaflow.workers.vision.devices import device, in_batches, mixed_precision

_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def untrained(name: str) -> nn.Module:
    options = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
    model: nn.Module = torchvision.models.get_model(name, **options)
    return model


def trunk(name: str, weights: dict[str, Tensor]) -> nn.Sequential:
    """An ImageNet network up to its last map, with those weights. Every one of them must be there."""
    with torch.device("meta"):  # VGG's classifier alone would take half a gigabyte.
        model = untrained(name)
    layers = dict(model.named_children())
    kept = ["features"] if "features" in layers else list(layers)[: list(layers).index("avgpool")]
    network = nn.Sequential(OrderedDict((key, layers[key]) for key in kept if not key.startswith("aux")))
    try:
        wanted = {key: value for key, value in network.state_dict().items() if not key.endswith("num_batches_tracked")}
        network.load_state_dict({key: weights[key].float() for key in wanted}, assign=True)
    except (KeyError, RuntimeError):
        reason = f"The weights are not those of torchvision's {name}."
        raise InputError("weights-missing", reason, "Fetch them again with `hepaflow weights`.") from None
    return network.append(nn.ReLU()).eval()  # DenseNet's last map alone comes without one.


def fold_batch_norms(network: nn.Module) -> None:
    """Each into the convolution before it. In these networks a module's children run in the order of their listing."""
    for module in list(network.modules()):
        for (name, first), (next_name, second) in pairwise(list(module.named_children())):
            if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                setattr(module, name, fuse_conv_bn_eval(first, second))
                setattr(module, next_name, nn.Identity())


@lru_cache(maxsize=2)
def frozen(name: str, file: Path) -> nn.Module:
    """Kept on the device between jobs, with its batch norms folded in."""
    network = trunk(name, safetensors.torch.load_file(file))
    fold_batch_norms(network)
    return network.requires_grad_(False).to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload,no-any-return]


def whole_3d() -> nn.Module:
    """ResNet-18 in three dimensions: torchvision's video blocks, under the usual stem of two halvings."""
    video = torchvision.models.video.r3d_18()
    stem = nn.Conv3d(1, 64, 7, 2, 3, bias=False), nn.BatchNorm3d(64), nn.ReLU(), nn.MaxPool3d(3, 2, 1)
    return nn.Sequential(*stem, video.layer1, video.layer2, video.layer3, video.layer4)


def windowed(crop: Array, window: Sequence[float]) -> Tensor:
    """From 0 to 1, on the device."""
    low, high = window
    return ((torch.from_numpy(crop).to(device()).float() - low) / (high - low)).clamp(0, 1)


def rotated(slices: Tensor, angle: float) -> Tensor:
    """Bilinear, so that no value leaves its former range; the corners are filled with the least."""
    least = slices.min()
    return rotate(slices - least, angle, InterpolationMode.BILINEAR) + least if angle else slices


def pictures(crop: Array, window: Sequence[float], name: str, angles: Sequence[float]) -> Tensor:
    """(angles, 3, 224, 224), scaled as that backbone was trained."""
    large = functional.interpolate(windowed(crop, window)[None], PICTURE, mode="bilinear")[0]
    turned = torch.stack([rotated(large, angle) for angle in angles])
    return 2 * turned - 1 if name == "googlenet" else normalize(turned, *_IMAGENET)


@torch.inference_mode()
def embed(network: nn.Module, name: str, crops: Sequence[Array], window: Sequence[float]) -> Array:
    """(crops, 7, width): the mean of the last map, for each of the ANGLES."""

    def work(batch: Sequence[Array]) -> Array:
        inputs = torch.cat([pictures(crop, window, name, ANGLES) for crop in batch])
        with mixed_precision():
            maps = network(inputs.contiguous(memory_format=torch.channels_last))
        return np.asarray(maps.float().mean((2, 3)).view(len(batch), len(ANGLES), -1).half().cpu())

    # A CPU is quickest on what fits its cache.
    return np.concatenate(list(in_batches(work, crops, 32 if device().type == "cuda" else 1)))
