"""Synthetic three-phase liver CT, written as DICOM."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

from hepaflow.workers.imaging.geometry import Array, Grid
from hepaflow.workers.imaging.phases import Phase

GRID = Grid((22, 96, 112), (3.0, 1.5, 1.5), (-84.0, -72.0, -31.5))

# Per phase, in Hounsfield units: liver, aorta, veins, and what an HCC and another lesion add to the liver.
_CONTRAST = {
    Phase.ARTERIAL: (70, 320, 90, 30, 8),
    Phase.VENOUS: (110, 150, 170, -15, -18),
    Phase.DELAYED: (90, 110, 115, -22, 0),
}
_BILE = 15
PHASES = tuple(_CONTRAST)


@dataclass(frozen=True)
class Phantom:
    """An HCC tends to enhance and then wash out. Each lesion's own traits blur that, so the classes overlap."""

    seed: int
    hcc: bool
    ducts: int = 0

    def render(self, phase: Phase, shift: tuple[float, ...] = (0, 0, 0)) -> tuple[Array, Array]:
        """The voxels and the lesion's mask, with the patient moved by `shift` (x, y, z) millimetres."""
        return self.render_all(phase, shift)[:2]

    def render_all(self, phase: Phase, shift: tuple[float, ...] = (0, 0, 0)) -> tuple[Array, Array, Array]:
        """Also the mask of the dilated ducts."""
        traits, noise = np.random.default_rng(self.seed), np.random.default_rng([self.seed, PHASES.index(phase)])
        axes = zip(GRID.origin[::-1], GRID.spacing, np.ogrid[GRID.box], shift[::-1], strict=True)
        z, y, x = (np.float32(origin - moved) + step * index.astype(np.float32) for origin, step, index, moved in axes)

        def ball(centre: Any, radii: Any) -> Array:
            return np.asarray(
                sum(((axis - c) / r) ** 2 for axis, c, r in zip((x, y, z), centre, radii, strict=True)) < 1
            )

        liver, aorta, vein, *lesion_adds = _CONTRAST[phase]
        voxels = np.full(GRID.shape, -1000.0)
        voxels[ball((0, 0, 0), (76, 62, 400))] = -90
        organ = ball((-14, -6, 0), (52, 44, 42))
        voxels[organ] = liver + traits.normal(0, 6)
        for _ in range(7):
            voxels[organ & ball(traits.uniform((-55, -40, -25), (25, 30, 25)), traits.permutation((3, 4, 14)))] = vein
        voxels[ball((30, 34, 0), (7, 7, 400))] = aorta
        voxels[ball((8, 48, 0), (11, 9, 400))] = 450
        lesion = ball(traits.uniform((-30, -18, -5), (2, 6, 5)), traits.uniform(8, 14) * traits.uniform(0.8, 1.2, 3))
        own = traits.normal(0, 16, len(PHASES))[PHASES.index(phase)]
        voxels[lesion] = liver + lesion_adds[not self.hcc] + own
        spread, ducts = traits.uniform(8, 13), np.zeros(GRID.shape, bool)
        for _ in range(self.ducts):
            ducts |= ball(traits.uniform((-45, -30, -15), (15, 20, 15)), (*traits.permutation((4.5, 10)), 5))
        voxels[ducts := ducts & organ & ~lesion] = _BILE
        return np.rint(voxels + noise.normal(0, spread, GRID.shape)).astype(np.int16), lesion, ducts


def ct_slices(voxels: Array, grid: Grid, **tags: Any) -> Iterator[pydicom.Dataset]:
    """One dataset, changed in place for each slice in turn. `tags` are DICOM keywords, and decide the UIDs."""
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    study = generate_uid(entropy_srcs=[str(tags.get(name)) for name in ("PatientID", "StudyDate")])
    series = generate_uid(entropy_srcs=[study, str(tags.get("SeriesNumber"))])
    standard: dict[Any, Any] = {
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "Manufacturer": "hepaflow",
        "ManufacturerModelName": "phantom",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "StudyInstanceUID": study,
        "SeriesInstanceUID": series,
        "FrameOfReferenceUID": generate_uid(entropy_srcs=[study]),
        "ImageOrientationPatient": grid.axes[:0:-1].round(10).ravel().tolist(),
        "PixelSpacing": list(grid.spacing[1:]),
        "SliceThickness": grid.spacing[0],
        "RescaleSlope": 1,
        "RescaleIntercept": 0,
    }
    standard.update(tags)
    dataset.update(standard)
    dataset.set_pixel_data(voxels[0], "MONOCHROME2", 16, generate_instance_uid=False)
    for z, plane in enumerate(voxels):
        dataset.SOPInstanceUID = generate_uid(entropy_srcs=[series, str(tags.get("AcquisitionNumber")), f"/{z}"])
        dataset.InstanceNumber = z + 1
        dataset.ImagePositionPatient = grid.points((z, 0, 0)).round(6).tolist()
        dataset.PixelData = plane.tobytes()
        yield dataset


def write_series(folder: Path, voxels: Array, grid: Grid, **tags: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for dataset in ct_slices(voxels, grid, **tags):
        dataset.save_as(folder / f"{dataset.InstanceNumber:04}.dcm", enforce_file_format=True)
