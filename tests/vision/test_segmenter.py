import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch.nn import functional

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.files import open_volume
from hepaflow.workers.imaging.geometry import Grid, Volume
from hepaflow.workers.imaging.masks import Outline
from hepaflow.workers.imaging.pairing import PassOutlines, each_once, millilitres
from hepaflow.workers.imaging.registration import carry
from hepaflow.workers.imaging.tumours import SPACING, LiverView, tumours_in
from hepaflow.workers.vision import unets
from hepaflow.workers.vision.segmentation import find_liver, segment_study
from hepaflow.workers.vision.unet_weights import segmenter_file
from hepaflow.workers.vision.weights import weights_of
from tests import scans
from tests.livers import abdomen, ellipsoid
from tests.public import DATA, read_with_itk, unpacked
from tests.scans import dice


@pytest.fixture(scope="module")
def weights():
    return segmenter_file(None)


def volume_of(patient):
    return scans.in_memory(patient.grid, patient.voxels)


def voxels_of(outline):
    return outline.mask.filled(outline.grid.shape) > 0


def is_solid(inside):
    return ndimage.label(inside)[1] == 1 and np.array_equal(ndimage.binary_fill_holes(inside), inside)


def refusal(volume, weights):
    with pytest.raises(InputError) as caught:
        segment_study([volume], weights)
    return caught.value


def plain_unet(tensors, network, image):
    """The makers' layers one after another on the whole window, with none of our shortcuts."""
    padded, factor = (True, 3) if network == "liver" else (False, 2)

    def centre(features, like):
        excess = np.subtract(features.shape[2:], like.shape[2:])[::-1] // 2
        return functional.pad(features, (-excess).repeat(2).tolist())

    def layer(name, features, norm=True):
        features = functional.leaky_relu(functional.instance_norm(features, eps=1e-12)) if norm else features
        weight, bias = (tensors[f"{network}.{name}.{part}"] for part in ("weight", "bias"))
        return functional.conv3d(features, weight, bias, padding=[size // 2 * padded for size in weight.shape[2:]])

    def pair(name, features):
        out = layer(f"{name}.second", layer(f"{name}.first", features, name != "down0"))
        if padded:
            return out
        direct = centre(features, out)
        return out + (direct if name == "down3" else layer(f"{name}.shortcut", direct, norm=False))

    features, skips = torch.from_numpy(image).float()[None, None].clamp(-200, 200) / 400, []
    for level in range(3):
        skips.append(features := pair(f"down{level}", features))
        features = functional.max_pool3d(features, factor)
    features = pair("down3", features)
    for level in 2, 1, 0:
        features = functional.interpolate(features, scale_factor=factor)
        features = functional.avg_pool3d(features, 3, 1) if padded else features
        features = pair(f"up{level}", torch.cat([centre(skips.pop(), features), features], 1))
    return layer("last", features).sigmoid()[0, 0].numpy()


def test_the_fast_lesion_network_equals_the_plain_one(weights, device):
    patient = abdomen(0)
    image = np.where(patient.liver, patient.voxels, -200)[6:32, 12:72, 2:62]
    expected = plain_unet(safetensors.torch.load_file(weights), "lesions", np.pad(image, [[22], [44], [44]]))
    assert (expected > 0.5).sum() > 300
    for dtype in {torch.float32, unets.computing_type()}:
        found = unets.lesion_probability(unets.load_networks(weights.read_bytes(), dtype).lesions, image)
        assert dice(found > 0.5, expected > 0.5) > 0.98


def test_the_fast_liver_network_equals_the_plain_one(weights, device):
    image = ndimage.zoom(abdomen(0).voxels, (1, 2 / 3, 2 / 3), order=1)[:, :0:-1, ::-1].copy()
    margins = (np.subtract(unets.LIVER_VIEW, image.shape) // 2).tolist()
    window = np.pad(image, [[margin + 13] for margin in margins])
    expected = plain_unet(safetensors.torch.load_file(weights), "liver", window)
    expected = expected[tuple(slice(margin, -margin) for margin in margins)]
    for dtype in {torch.float32, unets.computing_type()}:
        found = unets.liver_probability(unets.load_networks(weights.read_bytes(), dtype).liver, image)
        assert dice(found > 0.5, expected > 0.5) > 0.99
        assert np.abs(found - expected).mean() < 0.005


def test_outlines_are_the_same_however_a_scan_is_stored(weights):
    patient = abdomen(1, malignancy=1)
    labels = scans.labels_on(patient.grid, segment_study([volume_of(patient)], weights))
    assert dice(labels > 0, patient.liver) > 0.95
    assert dice(labels == 2, patient.lesion) > 0.75
    for orientation in "RAI", "PIL":
        volume = scans.stored_as(volume_of(patient), orientation)
        findings = segment_study([volume], weights)
        assert findings.liver.grid == findings.lesions[0][1].grid == volume.grid
        assert np.count_nonzero(scans.labels_on(patient.grid, findings) != labels) < 10


def test_a_healthy_liver_has_no_lesion_and_a_cut_off_arterial_pass_is_left_out(weights):
    findings = segment_study([volume_of(abdomen(2, lesions=[])), scans.planes(volume_of(abdomen(2)), 0, 27)], weights)
    assert findings.lesions == []
    assert findings.arterial_fault.code == "liver-cut-off"


def test_the_arterial_pass_adds_what_only_it_shows_although_the_liver_moved(weights):
    in_both, arterial_only = ((-72, -20, 0), 15), ((-32, 14, 0), 10)
    arterial = abdomen(3, lesions=[(in_both[0], 11), arterial_only])
    moved = replace(arterial.grid, origin=tuple(np.add(arterial.grid.origin, (4, -9, 27))))
    volumes = volume_of(abdomen(3, lesions=[in_both])), scans.stored_as(scans.in_memory(moved, arterial.voxels), "LPI")
    (first, larger), (second, smaller) = segment_study(volumes, weights).lesions
    assert (first, second, smaller.grid) == (0, 1, volumes[1].grid)
    assert dice(voxels_of(larger), ellipsoid(in_both[0], [15] * 3)) > 0.7
    assert dice(voxels_of(smaller)[::-1], ellipsoid(arterial_only[0], [10] * 3)) > 0.7


LATTICE = Grid((40, 120, 160), SPACING, (-80.0, -60.0, -60.0))


def ball(x, radius, y=0, z=0):
    return ellipsoid((x, y, z), [radius] * 3, LATTICE)


def cleaned(marked, dark, liver_probability=0.95, density=50):
    everywhere = np.ones(LATTICE.shape, bool)
    hounsfield = np.where(dark, density, 110).astype(np.float32)
    view = LiverView(hounsfield, everywhere, everywhere * liver_probability, marked.astype(np.float32))
    return [mask.filled(LATTICE.shape) > 0 for mask in tumours_in(view)]


def test_a_split_hollow_tumour_becomes_one_solid_outline_and_specks_go():
    tumour = ball(0, 28)
    marked = tumour & ~ball(0, 12) | ball(60, 3) | ball(-60, 3.5)
    marked[:, :, 78:83] = False
    (found,) = cleaned(marked, marked)
    assert is_solid(found)
    assert dice(found, tumour) > 0.95


@pytest.mark.parametrize("radii", [(15, 15), (35, 8)])
def test_tumours_five_millimetres_apart_stay_separate(radii):
    tumours = ball(-radii[0], radii[0]), ball(radii[1] + 5, radii[1])
    found = cleaned(tumours[0] | tumours[1], tumours[0] | tumours[1])
    assert sorted(np.argmax([dice(each, tumour) for tumour in tumours]) for each in found) == [0, 1]
    assert all(max(dice(each, tumour) for tumour in tumours) > 0.85 for each in found)


def test_an_outline_grows_into_a_rim_only_if_that_is_unlike_the_liver():
    assert dice(cleaned(ball(0, 20), ball(0, 24))[0], ball(0, 24)) > 0.9
    assert dice(cleaned(ball(0, 20), ball(0, 20))[0], ball(0, 20)) > 0.9


def test_fluid_is_a_lesion_only_if_it_is_surely_within_the_liver():
    assert len(cleaned(ball(0, 15), ball(0, 15), density=10)) == 1
    assert cleaned(ball(0, 15), ball(0, 15), density=10, liver_probability=0.6) == []


def test_two_passes_give_each_tumour_once_with_its_larger_outline():
    def outlines(shift, *balls):
        first, *others = (Outline.around(LATTICE, inside, (0, 0, 0)).moved(np.array(shift)) for inside in balls)
        return PassOutlines(first, others)

    liver = ellipsoid((-10, 0, 0), (68, 55, 50), LATTICE)
    venous = outlines((0, 0, 0), liver, ball(-45, 10, y=-12), ball(-45, 10, y=12), ball(25, 9))
    gallbladder, vein = ball(68, 10), ball(0, 5.5, z=30)
    arterial = outlines((3, -8, 30), liver, ball(-45, 24), ball(25, 8, z=6), gallbladder, vein)
    kept = each_once(venous, arterial)
    assert [index for index, _ in kept] == [1, 0]
    assert kept[0][1] is arterial.lesions[0]
    assert kept[1][1] is venous.lesions[2]


def test_scans_that_are_no_ct_of_a_trunk_are_refused(weights):
    patient = abdomen(0)
    assert "denser" in refusal(scans.changed(volume_of(patient), lambda hu: hu * 0 - 1000), weights).reason
    assert refusal(scans.changed(volume_of(patient), lambda hu: hu + 1024), weights).code == "no-liver"
    in_microns = replace(patient.grid, spacing=(3000.0, 2000.0, 2000.0))
    assert "limit" in refusal(scans.in_memory(in_microns, patient.voxels), weights).reason
    no_lungs = np.where(ellipsoid((0, 0, 0), (114, 82, 1000)), patient.voxels.clip(-90), patient.voxels)
    assert "lung" in refusal(scans.in_memory(patient.grid, no_lungs), weights).reason


def test_the_command_writes_a_mask_with_weights_from_a_folder(hepaflow, tmp_path, weights):
    patient, image, mask = abdomen(4), tmp_path / "scan.nii.gz", tmp_path / "mask.nrrd"
    sitk.WriteImage(patient.grid.image(patient.voxels), image)
    hepaflow("weights", tmp_path / "weights", "segmenter")
    offline = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PIP_NO_INDEX": "1"}
    hepaflow.env |= offline
    assert "Lesion 1:" in hepaflow("segment", image, "--out", mask, weights=tmp_path / "weights").stdout
    written = open_volume(mask)
    assert written.grid == patient.grid
    assert np.array_equal(
        written.read(patient.grid.box), scans.labels_on(patient.grid, segment_study([volume_of(patient)], weights))
    )
    assert not hepaflow.workspace.exists()

    before = image.read_bytes()
    (link := tmp_path / "link.nii.gz").symlink_to(image)
    for source, out, words in [
        (image, link, "the image itself"),
        (image, tmp_path / "mask.png", "no known format"),
        (image, tmp_path / "absent" / "mask.nii", "does not exist"),
        (tmp_path / "absent.nii", mask, "does not exist"),
        (mask, tmp_path / "other.nii", "only labels"),
    ]:
        assert words in hepaflow("segment", source, "--out", out, ok=False).stderr
    assert image.read_bytes() == before


def test_absent_damaged_or_foreign_weights_are_an_error(tmp_path, weights):
    file = tmp_path / "segmenter.safetensors"
    foreign = safetensors.torch.save({"liver.last.bias": torch.zeros(1)})
    for content, words in (None, "No such file"), (weights.read_bytes()[:-9], "damaged"), (foreign, "other weights"):
        if content:
            file.write_bytes(content)
        with pytest.raises(InputError, match=f"{words}.*hepaflow weights") as caught:
            weights_of("segmenter", tmp_path)
        assert caught.value.code == "weights-missing"


def test_a_wheel_that_is_not_the_makers_is_refused_and_not_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(InputError, match="pip could not get"):
        weights_of("segmenter", None)
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("pyliverlesionseg-0.3.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        metadata = "Metadata-Version: 2.1\nName: pyliverlesionseg\nVersion: 0.3\n"
        archive.writestr("pyliverlesionseg-0.3.dist-info/METADATA", metadata)
    (tmp_path / "pyliverlesionseg-0.3-py3-none-any.whl").write_bytes(wheel.getvalue())
    with pytest.raises(InputError, match="not the makers' file"):
        weights_of("segmenter", None)
    assert not list((tmp_path / "cache" / "hepaflow").iterdir())


@pytest.mark.public_data
def test_ircadb_17_agrees_with_its_experts(weights):
    (volume,), truth = scans.passes_of("ircadb-17"), scans.experts_labels()
    findings = segment_study([volume], weights)
    labels = scans.labels_on(volume.grid, findings)
    assert dice(labels > 0, truth > 0) >= 0.95
    assert dice(labels > 0, scans.makers_labels("ircadb-17") > 0) >= 0.95
    assert dice(labels == 2, truth == 2) >= 0.70
    assert len(findings.lesions) == 2


@pytest.mark.public_data
@pytest.mark.parametrize("study", ["hcc-007", "HCC_009-1998-02-15"])
def test_a_large_hcc_is_one_solid_outline_that_can_be_carried(study, weights):
    volumes, theirs = scans.passes_of(study), scans.makers_labels(study)
    findings = segment_study(volumes, weights)
    assert dice(voxels_of(findings.liver), theirs > 0) >= 0.95
    (index, main), *others = findings.lesions
    assert is_solid(main.mask.inside)
    assert len(others) <= 2
    assert all(millilitres(other) < 4.9 for _, other in others)
    carried, _ = carry(main, volumes[index], volumes[1 - index])
    venous = (carried if index else main).on(volumes[0].grid)
    assert dice(venous.filled(theirs.shape) > 0, theirs == 2) > 0.8


@pytest.mark.public_data
def test_a_clipped_dome_or_tip_passes_and_a_cut_through_the_liver_does_not(weights):
    (volume,), theirs = scans.passes_of("CRLM-CT-1006"), scans.makers_labels("CRLM-CT-1006") > 0
    assert dice(voxels_of(find_liver(volume, weights)), theirs) >= 0.95
    tip, *_, dome = np.flatnonzero(theirs.any(axis=(1, 2))).tolist()
    clipped = find_liver(scans.planes(volume, tip + 4, dome - 1), weights)
    assert dice(voxels_of(clipped), theirs[tip + 4 : dome - 1]) >= 0.93
    for start, stop, side in (0, dome - 8, "upper"), (dome - 12, len(theirs), "lower"):
        error = refusal(scans.planes(volume, start, stop), weights)
        assert (error.code, side in error.reason) == ("liver-cut-off", True)


@pytest.mark.public_data
def test_the_liver_is_found_between_chest_and_pelvis_and_neither_is_taken_for_one(weights):
    volume = scans.chest_to_pelvis((233, 256, 256))
    liver = find_liver(volume, weights)
    assert 1800 < millilitres(liver) < 2100
    assert 85 < liver.mask.box[0].start < liver.mask.box[0].stop < 156
    for start, stop in (0, 75), (156, 233):
        assert refusal(scans.planes(volume, start, stop), weights).code == "no-liver"


@pytest.mark.public_data
def test_a_head_limbs_and_a_wrong_header_are_refused(weights):
    head = sitk.GetArrayFromImage(read_with_itk(unpacked("dicom-oddities.tar.xz") / "ge-tilt-uneven"))
    assert "body is" in refusal(scans.in_memory(Grid(head.shape, (5.5, 0.49, 0.49)), head), weights).reason
    for patient in "STS_008", "STS_019":
        assert refusal(open_volume(DATA / "sts-rtstruct" / patient / "CT" / "image"), weights).code == "no-liver"
    (volume,) = scans.passes_of("ircadb-17")
    prone = Volume(replace(volume.grid, direction=(-1, 0, 0, 0, -1, 0, 0, 0, 1)), volume.read)
    assert refusal(prone, weights).code == "liver-implausible"
