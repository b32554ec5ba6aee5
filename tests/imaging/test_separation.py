"""Separate tumours in one segment, Slicer's files, and the detector's region around the liver."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from hepaflow.workers.imaging.contours import Contours
from hepaflow.workers.imaging.files import open_drawing
from hepaflow.workers.imaging.geometry import Grid, Volume
from hepaflow.workers.imaging.masks import Mask, Outline
from hepaflow.workers.imaging.roles import Role
from hepaflow.workers.imaging.separation import separate
from hepaflow.workers.imaging.slicer import fingerprint_of, segmentation_of
from hepaflow.workers.imaging.slices import slices_around
from tests.public import case

GRID = Grid((20, 40, 60), (2.5, 1.5, 1.5), (-20.0, 13.3, 7.0))
BLOCKS = st.tuples(*(st.integers(0, size - 1) for size in GRID.shape), st.integers(1, 6))


def filled(*blocks):
    voxels = np.zeros(GRID.shape, bool)
    for z, y, x, size in blocks:
        voxels[z : z + size, y : y + size, x : x + size] = True
    return voxels


@given(st.lists(BLOCKS, min_size=1, max_size=8))
def test_the_parts_hold_each_voxel_once(blocks):
    parts = separate(Outline.around(GRID, voxels := filled(*blocks), (0, 0, 0)))
    assert np.array_equal(sum(part.on(GRID).filled(GRID.shape) for part in parts), voxels)


@pytest.mark.parametrize(("other", "count"), [((5, 5, 30, 5), 2), ((5, 5, 13, 5), 1), ((5, 5, 50, 1), 1)])
def test_a_near_piece_or_a_speck_is_no_second_tumour(other, count):
    assert len(separate(Outline.around(GRID, filled((5, 5, 5, 5), other), (0, 0, 0)))) == count


@pytest.mark.parametrize(("heights", "count"), [((0, 3, 6, 40, 43), 2), ((0, 15, 30, 45), 1)])
def test_contours_are_parted_by_a_gap_and_not_by_their_usual_step(heights, count):
    assert len(separate(Contours([np.array([(0, 0, z), (9, 0, z), (9, 9, z)], float) for z in heights]))) == count


@given(st.lists(BLOCKS, min_size=1, max_size=4), st.sampled_from(["LPS", "RAS", "SPL"]))
def test_slicer_s_file_holds_overlapping_lesions_and_knows_itself_after_any_turn(tmp_path_factory, blocks, axes):
    masks = {f"lesion {n}": Mask.around(filled(block)) for n, block in enumerate(blocks)}
    image, path = segmentation_of(GRID, masks, {"series": "1.2.3"}), tmp_path_factory.mktemp("slicer") / "a.seg.nrrd"
    turned = sitk.DICOMOrient(image, axes)
    for key in image.GetMetaDataKeys():
        turned.SetMetaData(key, image.GetMetaData(key))
    sitk.WriteImage(turned, path)
    drawing = open_drawing(path)
    found = {each.name: each.region() for each in drawing.segments if each.role is Role.LESION}
    assert all(
        np.array_equal(found[name].on(GRID).filled(GRID.shape), masks[name].filled(GRID.shape)) for name in masks
    )
    assert (fingerprint_of(found.items()), drawing.references.series_uids) == (drawing.fingerprint, ["1.2.3"])
    moved = replace(found["lesion 0"], mask=found["lesion 0"].mask.moved((0, 0, 1)))
    assert fingerprint_of((found | {"lesion 0": moved}).items()) != drawing.fingerprint


@pytest.mark.public_data
def test_the_detector_s_region_has_the_liver_and_hardly_any_bone():
    image, liver = case("ircadb-17/liver")
    inside, voxels = sitk.GetArrayFromImage(liver) > 0, sitk.GetArrayFromImage(image)
    slices = slices_around(Volume.of(image), (-50, 250), Mask.around(inside))
    seen = np.zeros(inside.shape, bool)
    seen[slices.box] = slices.pixels > 0
    bone = voxels[slices.box] > 300
    print(f"Of the bone in its box, {seen[slices.box][bone].mean():.1%} is seen.")
    assert seen[inside].all()
    assert seen[slices.box][bone].mean() < 0.05
