"""The commands that use pretrained networks, and need no workspace."""

from pathlib import Path

import click

from hepaflow.db.errors import SetupError
from hepaflow.orchestrator.cli.common import FOLDER, cli


@cli.command()
@click.argument("folder", type=FOLDER)
@click.argument("backbones", nargs=-1)
def weights(folder: Path, backbones: tuple[str, ...]) -> None:
    """Download ImageNet weights into FOLDER, for a site with no network. The default backbone is resnet50."""
    from hepaflow.workers.vision.catalogue import WITH_WEIGHTS, check_torch

    if unknown := set(backbones) - set(WITH_WEIGHTS):
        raise SetupError(f"{min(unknown)} is not among the backbones with weights: {', '.join(WITH_WEIGHTS)}.")
    check_torch()
    from hepaflow.workers.vision.weights import weights_of

    folder.mkdir(parents=True, exist_ok=True)
    for name in backbones or ["resnet50"]:
        (path := folder / f"{name}.safetensors").write_bytes(weights_of(name, None))
        print(path)
