"""The commands that use pretrained networks, and need no workspace."""

import gc
import os
import tempfile
from pathlib import Path

import click

from hepaflow.db.errors import SetupError
from hepaflow.orchestrator.cli.common import FILE, FOLDER, PATH, cli


@cli.command()
@click.argument("image", type=PATH)
@click.option("--out", type=FILE, required=True, metavar="MASK", help="A .nii.gz, .nii, .nrrd or .mha file.")
@click.option(
    "--weights", type=FOLDER, envvar="HEPAFLOW_WEIGHTS", help="A folder from `hepaflow weights`. [default: download]"
)
def segment(image: Path, out: Path, weights: Path | None) -> None:
    """Outline the liver and its lesions in one CT scan. In the mask, 1 is liver and 2 is lesion.

    IMAGE is NIfTI, NRRD, MHA, or a folder that holds one DICOM series. No workspace is needed.
    """
    gc.disable()  # The process is short, and collecting during torch's import would slow it.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # On a busy machine, threads that spin take twice as long.
    from hepaflow.workers.vision.catalogue import check_torch

    _check_mask_path(out, image)
    check_torch()
    import numpy as np
    import SimpleITK as sitk

    from hepaflow.workers.imaging.files import open_volume
    from hepaflow.workers.imaging.hounsfield import check_not_a_mask

    check_not_a_mask(volume := open_volume(image))
    from hepaflow.workers.vision.segmentation import segment_study
    from hepaflow.workers.vision.unet_weights import segmenter_file

    findings, grid = segment_study([volume], segmenter_file(weights)), volume.grid
    del volume
    labels = findings.liver.mask.filled(grid.shape)
    for _, lesion in findings.lesions:
        labels[lesion.mask.box][lesion.mask.inside] = 2
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:  # An interruption leaves no half of a mask.
        try:
            sitk.WriteImage(grid.image(labels), Path(scratch, out.name), useCompression=True, compressionLevel=1)
        except RuntimeError:
            raise SetupError(f"{out} could not be written. Check that its disk has room.") from None
        Path(scratch, out.name).replace(out)

    voxel = np.prod(grid.spacing) / 1000
    print(f"Liver: {np.count_nonzero(labels) * voxel:,.0f} mL")
    for number, (_, lesion) in enumerate(findings.lesions, 1):
        print(f"Lesion {number}: {np.count_nonzero(lesion.mask.inside) * voxel:,.1f} mL")
    if not findings.lesions:
        print("No lesion found.")


def _check_mask_path(out: Path, image: Path) -> None:
    from hepaflow.workers.imaging import SUFFIXES

    if not out.name.endswith(SUFFIXES):
        raise SetupError(f"{out.name} names no known format. End it in {' or '.join(SUFFIXES)}.")
    if not out.parent.is_dir():
        raise SetupError(f"The folder {out.parent} does not exist. Make it first.")
    if not os.access(out.parent, os.W_OK):
        raise SetupError(f"The folder {out.parent} cannot be written to. Choose another.")
    if out.exists() and image.exists() and out.samefile(image):
        raise SetupError(f"{out.name} is the image itself, so it is not replaced. Choose another name.")


@cli.command()
@click.argument("folder", type=FOLDER)
@click.argument("names", nargs=-1)
def weights(folder: Path, names: tuple[str, ...]) -> None:
    """Download pretrained weights into FOLDER, for a site with no network.

    NAMES are backbones, or `segmenter`. The default is resnet50 and segmenter.
    """
    from hepaflow.workers.vision.catalogue import SEGMENTER, WITH_WEIGHTS, check_torch

    if unknown := set(names) - set(WITH_WEIGHTS):
        raise SetupError(f"{min(unknown)} is not among the networks with weights: {', '.join(WITH_WEIGHTS)}.")
    check_torch()
    from hepaflow.workers.vision.weights import weights_of

    folder.mkdir(parents=True, exist_ok=True)
    for name in names or ["resnet50", SEGMENTER]:
        (path := folder / f"{name}.safetensors").write_bytes(weights_of(name, None))
        print(path)
