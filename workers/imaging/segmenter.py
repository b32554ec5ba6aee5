"""Outlining lesions with the user's own program."""

import contextlib
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import SimpleITK as sitk
from scipy import ndimage

from hepaflow.workers.errors import InputError, TransientError
from hepaflow.workers.imaging.files import open_drawing
from hepaflow.workers.imaging.geometry import Volume
from hepaflow.workers.imaging.masks import Mask, Outline
from hepaflow.workers.imaging.roles import Role
from hepaflow.workers.imaging.segments import lesions_among, unclear
from hepaflow.workers.imaging.separation import LEAST_VOLUME
from hepaflow.workers.threads import ONE_THREAD

MOST_LESIONS = 100

_RETRY = "then `hepaflow jobs retry`."


class Segmented(NamedTuple):
    """The mask `has_liver` if it holds just 1 and 2, and then 2 marks the lesions.

    If it holds just 1, `only_ones` is that volume in cubic millimetres: it may be a liver with no lesion.
    """

    lesions: list[Outline]
    has_liver: bool
    only_ones: float


def segment(volume: Volume, command: list[str], seconds: float) -> Segmented:
    """Each island of the program's mask is a lesion. The largest comes first."""
    with tempfile.TemporaryDirectory(prefix="hepaflow-") as name:
        image, mask = Path(name, "image.nii.gz"), Path(name, "mask.nii.gz")
        sitk.WriteImage(volume.image(), image, compressionLevel=1)
        _run([part.replace("{image}", str(image)).replace("{mask}", str(mask)) for part in command], name, seconds)
        if not mask.is_file():
            raise InputError("segmenter-failed", "The segmenter wrote no mask file.", f"Check its command, {_RETRY}")
        segments = open_drawing(mask).segments
    values = [each.number for each in segments if each.role is Role.UNNAMED]
    has_liver = values == [1, 2] and len(segments) == 2
    lesions = segments[1:] if has_liver else lesions_among(segments)
    if segments and not lesions:
        raise InputError("segmenter-failed", unclear(segments).reason, f"Have it write lesions only, {_RETRY}")
    masks = [region.on(volume.grid) for each in lesions if (region := each.region())]
    found = [island for mask in masks for island in _islands(mask, volume)]
    if len(found) > MOST_LESIONS:
        reason = f"The segmenter found {len(found):,} lesions; the limit is {MOST_LESIONS}."
        raise InputError("segmenter-failed", reason, f"Check its command, {_RETRY}")
    is_ones = values == [1] and len(segments) == 1
    ones = float(np.count_nonzero(masks[0].inside) * np.prod(volume.grid.spacing)) if is_ones else 0
    return Segmented(sorted(found, key=lambda outline: -np.count_nonzero(outline.mask.inside)), has_liver, ones)


def _islands(mask: Mask, volume: Volume) -> list[Outline]:
    labels, _ = ndimage.label(mask.inside, np.ones((3, 3, 3)))
    boxes = ndimage.find_objects(labels)
    large = np.bincount(labels.ravel())[1:] * np.prod(volume.grid.spacing) >= LEAST_VOLUME
    return [
        Outline(volume.grid, Mask(tuple(part.start for part in boxes[n]), labels[boxes[n]] == n + 1).moved(mask.corner))
        for n in np.flatnonzero(large)
    ]


def _run(arguments: list[str], folder: str, seconds: float) -> None:
    # It gets neither the database's password nor the worker's limit of one thread.
    env = {
        name: value for name, value in os.environ.items() if not name.startswith("HEPAFLOW_") and name not in ONE_THREAD
    }
    with tempfile.TemporaryFile(dir=folder) as log:
        try:
            process = psutil.Popen(arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        except OSError as error:
            raise TransientError(f"This node cannot start the segmenter: {error.strerror}.") from None
        try:
            status = process.wait(seconds)
        except psutil.TimeoutExpired:
            for each in process, *process.children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()
            reason = f"The segmenter was stopped after {seconds:g} s."
            raise InputError("segmenter-timed-out", reason, f"Raise segmenter_seconds, {_RETRY}") from None
        if status:
            log.seek(max(log.tell() - 300, 0))
            last = " ".join(log.read().decode(errors="replace").replace("\0", "").strip().splitlines()[-1:])
            raise InputError(
                "segmenter-failed", f"The segmenter ended with status {status}. {last}", f"Mend it, {_RETRY}"
            )
