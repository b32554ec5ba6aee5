"""The pyradiomics library as an engine.

It runs in a process of its own: its C code holds the GIL for longer than a job's lease, and it sets SimpleITK's
tolerances for the whole process.
"""

import json
import math
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Volume
from hepaflow.workers.imaging.masks import Mask
from hepaflow.workers.radiomics.parameters import Params


def check_installed() -> None:
    if find_spec("radiomics") is None:
        raise InputError(
            "engine-missing", "pyradiomics is not installed.", 'In a clone of hepaflow: pip install ".[pyradiomics]"'
        )


def run_pyradiomics(volume: Volume, mask: Mask, params: Params, as_stored: bool) -> dict[str, float]:
    check_installed()
    voxels = volume.read(volume.grid.box)
    if not as_stored:
        voxels = voxels.astype(np.int32 if (voxels == np.rint(voxels)).all() else np.float64)
    settings = {**(params.get("setting") or {}), "label": 1, "label_channel": 0, "additionalInfo": False}
    with tempfile.TemporaryDirectory(prefix="hepaflow-") as name:
        folder = Path(name)
        sitk.WriteImage(volume.grid.image(voxels), folder / "image.mha")
        sitk.WriteImage(volume.grid.image(mask.filled(voxels.shape)), folder / "mask.mha")
        (folder / "params.json").write_text(json.dumps({**params, "setting": settings}))
        subprocess.run([sys.executable, "-P", "-m", __name__, name], check=True, capture_output=True)
        result = json.loads((folder / "result.json").read_text())
    if isinstance(result, str):
        raise InputError("engine-refused", f"pyradiomics says: {result}", "Check the mask and the parameter file.")
    for feature, value in result.items():
        if not math.isfinite(value):
            raise InputError("engine-refused", f"pyradiomics gives no number for {feature}.", "Check the mask.")
    return dict(result)


def _main(folder: Path) -> None:
    from pykwalify.errors import PyKwalifyException
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    result: dict[str, float] | str
    try:
        extractor = RadiomicsFeatureExtractor(json.loads((folder / "params.json").read_text()))
        features = extractor.execute(str(folder / "image.mha"), str(folder / "mask.mha"))
        result = {name: float(value) for name, value in features.items()}
    except (ValueError, TypeError, IndexError, PyKwalifyException) as error:
        result = " ".join(str(error).split())
    (folder / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
