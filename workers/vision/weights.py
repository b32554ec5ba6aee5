"""Getting a backbone's ImageNet weights, from a hub or from a folder."""

from pathlib import Path

import safetensors.torch
import torchvision
from huggingface_hub import hf_hub_download

from workers.errors import InputError
from workers.vision.backbones import trunk
from workers.vision.catalogue import BACKBONES


def weights_of(name: str, folder: Path | None) -> bytes:
    """As safetensors, without the classifier. With a `folder`, no hub is asked."""
    try:
        if folder:
            weights = safetensors.torch.load_file(folder / f"{name}.safetensors")
        elif repository := BACKBONES[name].repository:
            weights = safetensors.torch.load_file(hf_hub_download(repository, "model.safetensors"))
        else:
            weights = torchvision.models.get_model_weights(name).IMAGENET1K_V1.get_state_dict(
                progress=False, check_hash=True
            )
    except Exception as error:  # Each of these libraries has its own kinds, and so has each HTTP client under them.
        where = f"read from {folder}" if folder else "downloaded"
        raise InputError(
            "weights-missing",
            f"The ImageNet weights of {name} cannot be {where} ({type(error).__name__}).",
            f"Where there is a network, run `hepaflow weights FOLDER {name}`; then set `weights` to that folder.",
        ) from None
    return safetensors.torch.save({key: value.contiguous() for key, value in trunk(name, weights).state_dict().items()})
