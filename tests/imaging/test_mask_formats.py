import numpy as np
import pytest
import SimpleITK as sitk

from hepaflow.orchestrator.demo.phantoms import write_series
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.contours import Contours
from hepaflow.workers.imaging.files import open_region, open_volume
from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.roles import role_of
from hepaflow.workers.imaging.segments import packed, unpacked
from tests.archives import datasets_in, write_seg
from tests.public import DATA

GRID = Grid((9, 21, 23), (2.5, 0.7, 0.9), (-20.0, 10.0, 33.0))


def voxels_of(region, grid):
    return unpacked(packed(region)).on(grid).filled(grid.shape)


def both(images, mask, segment, reference):
    grid = open_volume(images).grid
    return voxels_of(open_region(mask, segment), grid), voxels_of(open_region(reference, None), grid)


@pytest.mark.public_data
@pytest.mark.parametrize("patient", ["STS_008", "STS_019"])
def test_real_structure_sets(patient):
    folder = DATA / "sts-rtstruct" / patient
    ours, theirs = both(folder / "CT/image", folder / "CT/mask/RS.dcm", None, folder / "CT_mask.nii.gz")
    assert 2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()) >= 0.99


@pytest.mark.public_data
@pytest.mark.parametrize(
    ("images", "mask", "segment", "reference"),
    [
        ("ct-3slice", "liver.dcm", "liver", "liver_seg.nrrd"),
        *(("ct-3slice", f"reencoded/liver_{how}.dcm", 1, "liver_seg.nrrd") for how in ("expb", "j2k")),
        *((f"{n}x38x3/image", f"{n}x38x3/seg/label.seg", "Liver", f"{n}x38x3/nrrd/label.nrrd") for n in (23, 24)),
    ],
)
def test_real_segmentations(images, mask, segment, reference):
    folder = DATA / "dcmqi-seg"
    assert np.array_equal(*both(folder / images, folder / mask, segment, folder / reference))


@pytest.mark.public_data
def test_real_overlapping_segments_and_frames_that_end_inside_a_byte():
    folder = DATA / "dcmqi-seg"
    grid = open_volume(folder / "ct-3slice").grid
    references = [sitk.GetArrayFromImage(sitk.ReadImage(folder / f"partial_overlaps-{n}.nrrd")) for n in (1, 2, 3)]
    expected = {int(value): layer == value for layer in references for value in np.unique(layer)[1:]}
    assert len(expected) == 5
    for number, voxels in expected.items():
        assert np.array_equal(voxels_of(open_region(folder / "partial_overlaps.dcm", number), grid), voxels)
    cut, whole = (open_region(folder / name, 1).mask for name in ("reencoded/liver_nonbyte_aligned.dcm", "liver.dcm"))
    assert cut.corner == whole.corner
    assert np.array_equal(cut.inside, whole.inside)


@pytest.mark.public_data
@pytest.mark.parametrize(
    ("name", "text"),
    [("liver.dcm", '1 "Liver"'), ("reencoded/liver_rle.dcm", "decoded"), ("reencoded/liver_deflate.dcm", "decoded")],
)
def test_an_organ_or_an_undecodable_seg_is_refused(name, text):
    with pytest.raises(InputError, match=text):
        open_region(DATA / "dcmqi-seg" / name, None)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
@pytest.mark.parametrize("planes", [[3], [1, 3, 7], [0, 1, 2, 8]])
def test_a_seg_that_stores_only_some_frames(tmp_path, kind, planes):
    write_series(tmp_path / "ct", np.zeros(GRID.shape, np.int16), GRID, StudyDate="20240101")
    inside = np.zeros(GRID.shape, bool)
    inside[planes] = np.random.default_rng(0).random((len(planes), 21, 23)) < 0.4
    seg = write_seg(tmp_path / "seg", datasets_in(tmp_path / "ct"), {"x": inside}, kind)
    assert np.array_equal(voxels_of(open_region(seg, None), GRID), inside)


def test_contours_with_a_hole_an_island_and_skipped_slices():
    def square(z, low, high):
        return GRID.points(
            [
                (z, low - 0.5, low - 0.5),
                (z, low - 0.5, high + 0.5),
                (z, high + 0.5, high + 0.5),
                (z, high + 0.5, low - 0.5),
            ]
        )

    expected = np.zeros(GRID.shape, np.uint8)
    expected[1, :13, :13] = expected[1, 16:19, 16:19] = expected[4, 2:5, 2:5] = 1
    expected[1, 4:8, 4:8] = 0
    contours = Contours([square(1, 0, 12), square(1, 4, 7), square(1, 16, 18), square(4, 2, 4)])
    assert np.array_equal(voxels_of(contours, GRID), expected)
    for z, code in (1.5, "mask-misplaced"), (9, "lesion-not-covered"):
        with pytest.raises(InputError) as caught:
            Contours([square(1, 2, 4), square(z, 2, 4)]).on(GRID)
        assert caught.value.code == code


@pytest.mark.parametrize("seed", range(10))
def test_any_polygon_is_filled_by_its_winding(seed):
    corners = np.random.default_rng(seed).uniform(0, 20, (9, 2))
    to_corners = (corners @ [1, 1j])[:, None, None] - np.tensordot([1, 1j], np.indices(GRID.shape[1:]), 1)
    winding = np.angle(np.roll(to_corners, 1, axis=0) / to_corners).sum(axis=0) / (2 * np.pi)
    found = voxels_of(Contours([GRID.points(np.insert(corners, 0, 2, axis=1))]), GRID)
    assert np.array_equal(found[2], winding.round() % 2)


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("lesion", "Tumor_1, livertumor2, GTV_Mass_CT, GTV1, HCC, liver lesion, perihilar mass, cyst"),
        (
            "other",
            "Liver, portalvein, Liver-GTV, liver_minus_tumor, PTV, GTV+5mm, peritumoral, tumor thrombus, necrosis",
        ),
        ("unclear", "HCC_liver, liver and tumor"),
        ("unnamed", "Segment_1, mask, venous, arterial, portal, GREEN"),
    ],
)
def test_what_names_say(role, names):
    assert {name: role_of(name) for name in names.split(", ")} == dict.fromkeys(names.split(", "), role)
