"""The weights of the segmenter's two networks, which KU Leuven publishes inside its wheel `pyliverlesionseg`."""

import hashlib
import io
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import platformdirs
import safetensors.torch
import torch
from safetensors import SafetensorError

from hepaflow.workers.errors import InputError
from hepaflow.workers.vision.catalogue import SEGMENTER

REQUIREMENT = "pyliverlesionseg==0.3"
WHEEL_SHA256 = "ffe1576aefff5922ea8d1cfa2c50864cda97798798559542b9517689fd290cb8"

_FILES = {
    "liver": "model_unet_ct_mr_liv_seg_resize_1.5mm_med_3_resize_3mm_20201011_dice_loss_val_binary_dice_mean.hdf5",
    "lesions": "model_unet_ct_mr_lesion_seg_resize_1mm_1mm_3mm_20220207_dice_loss_val_binary_dice_mean.hdf5",
}
_WIDTHS = {
    "down0": (1, 20, 40),
    "down1": (40, 40, 80),
    "down2": (80, 80, 160),
    "down3": (160, 160, 160),
    "up2": (320, 160, 80),
    "up1": (160, 80, 40),
    "up0": (80, 40, 20),
}
"""The channels before, between and after each pair of convolutions."""
_PIP_SECONDS = 600


def segmenter_file(folder: Path | None) -> Path:
    """The checked weights in `folder`. Without one, those in the user's cache, which are fetched if need be."""
    if folder:
        file = folder / f"{SEGMENTER}.safetensors"
        if fault := _fault(file):
            raise _missing(f"read from {folder} ({fault})")
        return file
    file = Path(platformdirs.user_cache_dir("hepaflow"), f"{SEGMENTER}-{WHEEL_SHA256[:16]}.safetensors")
    if _fault(file):
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=file.parent) as scratch:
                with Path(scratch, file.name).open("wb") as part:
                    part.write(converted(_downloaded(Path(scratch))))
                    part.flush()
                    os.fsync(part.fileno())
                Path(scratch, file.name).replace(file)
        except OSError as error:
            raise _missing(f"kept in {file.parent} ({error.strerror})") from None
    return file


def converted(wheel: bytes) -> bytes:
    """Both networks as one safetensors file, with torch's order of axes."""
    if hashlib.sha256(wheel).hexdigest() != WHEEL_SHA256:
        raise _missing(f"taken from the package index, whose {REQUIREMENT} is not the makers' file")
    import h5py

    tensors = {}
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        for network, name in _FILES.items():
            with h5py.File(io.BytesIO(archive.read(f"pyliverlesionseg/trained_models/{name}"))) as keras:
                for number, (key, _) in enumerate(_layers(network), 1):
                    layer = keras[f"conv3d_{number}/conv3d_{number}"]
                    tensors[f"{key}.weight"] = torch.from_numpy(layer["kernel:0"][()].T.copy())
                    tensors[f"{key}.bias"] = torch.from_numpy(layer["bias:0"][()])
    return safetensors.torch.save(tensors)


def check_weights(tensors: Mapping[str, torch.Tensor]) -> None:
    if not _fit(tensors):
        raise _missing("read (the file holds other weights)")


def _fit(tensors: Mapping[str, torch.Tensor]) -> bool:
    layers = [layer for network in _FILES for layer in _layers(network)]
    shapes = {f"{key}.weight": shape for key, shape in layers} | {f"{key}.bias": shape[:1] for key, shape in layers}
    return shapes == {key: tuple(tensor.shape) for key, tensor in tensors.items()}


def _layers(network: str) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each convolution's name and shape, in the order in which the makers number them."""
    flat, cube, point = (1, 3, 3), (3, 3, 3), (1, 1, 1)
    for pair, (before, between, after) in _WIDTHS.items():
        first, second = (flat, cube) if pair.startswith("down") else (cube, flat)
        yield f"{network}.{pair}.first", (between, before, *(cube if (network, pair) == ("liver", "down3") else first))
        yield f"{network}.{pair}.second", (after, between, *second)
        if network == "lesions" and before != after:
            yield f"{network}.{pair}.shortcut", (after, before, *point)
    yield f"{network}.last", (1, 20, *point)


def _fault(file: Path) -> str | None:
    try:
        return None if _fit(safetensors.torch.load(file.read_bytes())) else f"{file.name} holds other weights"
    except OSError as error:
        return f"{file.name}: {error.strerror}"
    except SafetensorError:
        return f"{file.name} is damaged"


def _downloaded(folder: Path) -> bytes:
    """The wheel is only read. It is never installed, and none of its code runs."""
    options = "--no-deps", "--ignore-requires-python", "--only-binary=:all:", "--no-input"
    command = [sys.executable, "-m", "pip", "download", *options, "--dest", str(folder), REQUIREMENT]
    try:
        pip = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PIP_SECONDS)
    except subprocess.TimeoutExpired:
        raise _missing(f"downloaded (pip did not get {REQUIREMENT} in {_PIP_SECONDS} s)") from None
    if b"No module named pip" in pip.stderr:
        raise _missing("downloaded (this environment has no pip, which `python -m ensurepip` adds)")
    # pip's own words are left out: they may hold the index's address with its password.
    if pip.returncode or not (wheels := list(folder.glob("*.whl"))):
        raise _missing(f"downloaded (pip could not get {REQUIREMENT} from its index)")
    return wheels[0].read_bytes()


def _missing(how: str) -> InputError:
    return InputError(
        "weights-missing",
        f"The weights of the segmenter cannot be {how}.",
        f"Where there is a network, run `hepaflow weights FOLDER {SEGMENTER}`; then set `weights` to that folder.",
    )
