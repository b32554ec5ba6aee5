from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.ndimage import binary_erosion

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.files import open_region
from hepaflow.workers.imaging.geometry import Volume
from hepaflow.workers.imaging.registration import register
from tests.public import case

pytestmark = pytest.mark.public_data


def moved(image, shift):
    """The anatomy moves, and is sampled anew on the same grid."""
    return Volume.of(sitk.Resample(image, sitk.TranslationTransform(3, (-shift).tolist()), sitk.sitkLinear, -1000))


def shifts(count):
    directions = np.random.default_rng(0).normal(size=(count, 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * np.linspace(3, 20, count)[:, None]


@pytest.mark.parametrize(
    ("drawn_on", "other"),
    [("hcc-007/acquisition-3", "hcc-007/acquisition-2"), *((f"ircadb-17/livertumor{n}",) * 2 for n in (1, 2))],
)
def test_known_shifts_are_recovered(drawn_on, other):
    (image, mask), other = case(drawn_on), case(other)[0]
    volume, corners = Volume.of(image), open_region(mask, None).corners()
    breath = register(volume, Volume.of(other), corners).shift
    errors = [np.linalg.norm(register(volume, moved(other, s), corners).shift - breath - s) for s in shifts(8)]
    print(breath.round(1), np.round(errors, 2))
    assert np.linalg.norm(breath) < (5 if other is not image else 0.5)
    assert max(errors) < 1.5


def test_a_small_lesion_follows_the_liver_and_not_the_body_wall():
    image, mask = case("ircadb-17/liver")
    whole, liver, generator = Volume.of(image), sitk.GetArrayFromImage(mask) > 0, np.random.default_rng(0)
    deep, errors = np.argwhere(binary_erosion(liver[::2, ::4, ::4], iterations=3)) * (2, 4, 4), []
    for centre in whole.grid.points(generator.choice(deep, 30)):
        volume = whole.crop(box := whole.grid.box_around(np.array([centre - 85, centre + 85])))
        voxels, radius = volume.read(volume.grid.box), generator.uniform(6, 14)
        offsets = (np.ogrid[box][n] - whole.grid.indices(centre)[n] for n in range(3))
        lesion = sum((offset * step) ** 2 for offset, step in zip(offsets, whole.grid.spacing, strict=True)) < radius**2
        move = generator.integers((4, -5, -2), (12, 6, 3)) * generator.choice((-1, 1))
        organ = np.roll(
            np.where(liver[box], voxels - 30 + lesion * generator.choice((0, 25, 40)), np.nan), move, (0, 1, 2)
        )
        other = np.where(np.isnan(organ), np.where(liver[box], -60, voxels), organ) + generator.normal(
            0, 20, voxels.shape
        )
        pair = (Volume(volume.grid, each.__getitem__) for each in (voxels - 35 * lesion, other))
        found = register(*pair, np.array([centre - radius, centre + radius])).shift
        errors.append(np.linalg.norm(found - move @ whole.grid.steps))
    print(np.sort(errors).round(1))
    assert max(errors) < 2


def test_another_patient_does_not_fit():
    (image, mask), (stranger, liver) = case("hcc-007/acquisition-3"), case("ircadb-17/liver")
    corners, stranger = open_region(mask, None).corners(), Volume.of(stranger)
    for shift in shifts(8):
        origin = stranger.grid.origin + corners.mean(axis=0) - open_region(liver, None).corners().mean(axis=0) + shift
        with pytest.raises(InputError, match="cannot be carried"):
            register(Volume.of(image), replace(stranger, grid=replace(stranger.grid, origin=tuple(origin))), corners)
