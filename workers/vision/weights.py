"""Getting pretrained weights, from a hub or from a folder."""

from pathlib import Path

import safetensors.torch
from huggingface_hub import hf_hub_download
from torchvision.models import get_model_weights, get_weight

from hepaflow.workers.errors import InputError
from hepaflow.workers.vision.backbones import trunk
from hepaflow.workers.vision.catalogue import BACKBONES, COCO, SEGMENTER
from hepaflow.workers.vision.unet_weights import segmenter_file

_COCO_WEIGHTS = "FasterRCNN_ResNet50_FPN_Weights.COCO_V1"


def weights_of(name: str, folder: Path | None) -> bytes:
    """As safetensors, and a backbone's without its classifier. With a `folder`, nothing is downloaded."""
    if name == SEGMENTER:
        return segmenter_file(folder).read_bytes()
    try:
        if folder:
            weights = safetensors.torch.load_file(folder / f"{name}.safetensors")
        elif name == COCO:
            weights = get_weight(_COCO_WEIGHTS).get_state_dict(progress=False, check_hash=True)
        elif repository := BACKBONES[name].repository:
            weights = safetensors.torch.load_file(hf_hub_download(repository, "model.safetensors"))
        else:
            weights = get_model_weights(name).IMAGENET1K_V1.get_state_dict(progress=False, check_hash=True)
    except Exception as error:  # Each of these libraries has its own kinds, and so has each HTTP client under them.
        where = f"read from {folder}" if folder else "downloaded"
        raise InputError(
            "weights-missing",
            f"The weights of {name} cannot be {where} ({type(error).__name__}).",
            f"Where there is a network, run `hepaflow weights FOLDER {name}`; then set `weights` to that folder.",
        ) from None
    if name == COCO:  # Its backbone's weights are stored under their own names, like any other's.
        weights = {key.removeprefix("backbone.body."): value for key, value in weights.items()}
        trunk("resnet50", weights)  # Only as a check: the pyramid's and the heads' are kept too.
    else:
        weights = trunk(name, weights).state_dict()
    return safetensors.torch.save({key: value.contiguous() for key, value in weights.items()})
