"""One case, through Python and the command line."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.ndimage import map_coordinates

from hepaflow import InputError, extract
from tests.public import ROOT
from tests.radiomics.agreement import disagreements
from tests.users import image_of, small_case

IMAGE, MASK = small_case(0)


def refusal(*arguments, **options):
    with pytest.raises(InputError) as caught:
        extract(*arguments, **options)
    return caught.value


def mask_of(voxels):
    return image_of(np.asarray(voxels))


def saved(folder, suffix=".nii.gz"):
    paths = folder / f"image{suffix}", folder / f"mask{suffix}"
    for image, path in zip((IMAGE, MASK), paths, strict=True):
        sitk.WriteImage(image, path)
    return paths


@pytest.mark.parametrize("orientation", ["RAS", "LAI", "PSL", "IRP"])
@pytest.mark.parametrize("pixel", [sitk.sitkInt32, sitk.sitkFloat32, sitk.sitkFloat64])
def test_storage_changes_no_default_feature(orientation, pixel):
    image = sitk.Cast(sitk.DICOMOrient(IMAGE, orientation), pixel)
    assert disagreements(extract(image, sitk.DICOMOrient(MASK, "RPI")), extract(IMAGE, MASK), mesh=1e-9) == {}


@pytest.mark.parametrize("mask", [MASK[2:-2, 1:-1, 1:], MASK * 255, sitk.Cast(MASK, sitk.sitkFloat32) * (1 / 255)])
def test_a_cropped_or_rescaled_mask_is_the_same_lesion(mask):
    assert extract(IMAGE, mask) == extract(IMAGE, MASK)


def test_bad_masks_are_named():
    inside, far = sitk.GetArrayFromImage(MASK), sitk.Image(MASK)
    far.SetOrigin((300, 0, 0))
    dot, line = np.zeros((2, *inside.shape), np.uint8)
    dot[4, 4, 4] = line[4, 4, 4:9] = 1
    assert refusal(IMAGE, MASK * 0).code == "mask-empty"
    assert refusal(IMAGE, mask_of(inside * np.random.default_rng(0).random(inside.shape))).code == "mask-not-labels"
    assert refusal(IMAGE, mask_of(inside + dot * 2)).code == "segment-unclear"
    assert refusal(IMAGE, MASK, segment=7).code == "segment-missing"
    assert refusal(IMAGE, mask_of(dot)).code == refusal(IMAGE, mask_of(line)).code == "lesion-too-small"
    assert refusal(IMAGE[:, :, :5], MASK).code == "lesion-not-covered"
    assert refusal(IMAGE, far).reason.count(" mm)") == 2


def test_a_nan_near_the_lesion_is_refused():
    voxels = sitk.GetArrayFromImage(IMAGE).astype(np.float32)
    voxels[5, 9, 10] = np.nan
    assert refusal(image_of(voxels), MASK).code == "image-not-finite"


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_a_cut_off_image_is_refused(tmp_path, suffix):
    image, mask = saved(tmp_path, suffix)
    image.write_bytes(image.read_bytes()[: image.stat().st_size * 2 // 3])
    assert refusal(image, mask).code == "image-unreadable"


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_damaged_compressed_image_is_refused(tmp_path, suffix):
    sitk.WriteImage(IMAGE, path := tmp_path / f"image{suffix}", useCompression=True)
    assert extract(path, MASK)
    data = bytearray(path.read_bytes())
    data[-500] ^= 4
    path.write_bytes(data)
    assert refusal(path, MASK).code == "image-unreadable"


def test_an_nrrd_too_short_for_its_header_is_refused_unread_and_a_nearly_empty_one_is_not(tmp_path):
    sitk.WriteImage(IMAGE, path := tmp_path / "image.nrrd")
    path.write_bytes(path.read_bytes().replace(b"sizes: 20 18 10", b"sizes: 1000 1000 1000"))
    assert "cut off or damaged" in refusal(path, MASK).reason
    sitk.WriteImage(sitk.ConstantPad(MASK, (0, 0, 0), (500, 500, 100)), path, useCompression=True, compressionLevel=9)
    assert extract(IMAGE, path) == extract(IMAGE, MASK)


def test_an_unreadable_image_s_message_names_no_file(tmp_path):
    odd, detached = tmp_path / "scan (1): SECRET.nii", tmp_path / "SECRET.nhdr"
    odd.write_text("junk")
    sitk.WriteImage(IMAGE, detached)
    detached.with_suffix(".raw").unlink()
    for path in odd, detached:
        error = refusal(path, MASK)
        assert error.code == "image-unreadable"
        assert "SECRET" not in str(error)


def test_a_vast_image_is_refused_from_its_header(tmp_path):
    header = "NRRD0004\ntype: short\ndimension: 3\nsizes: 9000 9000 9000\nencoding: raw\nendian: little\n\n"
    (tmp_path / "vast.nrrd").write_text(header)
    assert refusal(tmp_path / "vast.nrrd", MASK).code == "too-large"


def test_layers_count_as_voxels_and_no_imaginary_part_is_dropped(tmp_path):
    fields = "type: uchar", "dimension: 4", "sizes: 3000 128 128 64", "kinds: list domain domain domain"
    (tmp_path / "layers.nrrd").write_text("\n".join(["NRRD0004", *fields, "encoding: raw", "", ""]))
    assert refusal(tmp_path / "layers.nrrd", MASK).code == "too-large"
    assert refusal(sitk.Cast(IMAGE, sitk.sitkComplexFloat32), MASK).code == "image-unreadable"
    assert refusal(IMAGE, MASK, {"setting": {"interpolator": True}}).code == "params-unsupported"


def test_two_slices_are_interpolated_as_a_mirrored_spline():
    """ITK reads beyond such an image, so SciPy is the reference."""
    voxels = np.random.default_rng(0).normal(0, 100, (2, 6, 6))
    image, mask = (image_of(each, (1, 1, 3)) for each in (voxels, np.ones(voxels.shape, np.uint8)))
    expected = map_coordinates(voxels, np.meshgrid((np.arange(6) - 1) / 3, range(6), range(6)), mode="mirror")
    found = extract(image, mask)
    assert found["original_firstorder_Variance"] == pytest.approx(expected.var(), rel=1e-9)


@pytest.mark.parametrize(
    ("params", "named"),
    [
        ({"setting": {"force2D": True}}, "force2D"),
        ({"setting": {"distances": [1, 2]}}, "distances"),
        ({"setting": {"gldm_a": 1}}, "gldm_a"),
        ({"setting": {"interpolator": "sitkGaussian"}}, "interpolator"),
        ({"setting": {"binwidth": 10}}, "binwidth"),
        ({"imageType": {"Wavelet": {"level": 2}}}, "level"),
        ({"imageType": {"LBP3D": {}}}, "LBP3D"),
        ({"featureClass": {"shape2D": None}}, "shape2D"),
    ],
)
def test_a_setting_that_is_not_implemented_is_refused_by_name(params, named):
    error = refusal(IMAGE, MASK, params)
    assert named in error.reason
    assert "pyradiomics" in error.remedy


def test_parameters_may_hold_numpy_s_numbers():
    plain = {"binCount": 8, "resampledPixelSpacing": [1, 1, 1]}
    given = {"binCount": np.int64(8), "resampledPixelSpacing": np.ones(3, int)}
    assert extract(IMAGE, MASK, {"setting": given}) == extract(IMAGE, MASK, {"setting": plain})


def test_parameters_of_a_strange_type_are_refused(tmp_path):
    (tmp_path / "p.yaml").write_text("setting:\n  binWidth: 2024-13-45\n")
    for params in tmp_path / "p.yaml", {"setting": {"binWidth": object()}}:
        assert refusal(IMAGE, MASK, params).code == "params-invalid"


def test_a_damaged_slicer_header_is_refused():
    mask = sitk.Image(MASK)
    mask.SetMetaData("Segment0_Name", "tumour")
    mask.SetMetaData("Segment0_LabelValue", "")
    assert refusal(IMAGE, mask).code == "mask-unreadable"


def test_the_command_prints_what_python_returns(hepaflow, tmp_path):
    files, params = saved(tmp_path, ".mha"), {"setting": {"binCount": 8}}
    assert json.loads(hepaflow("extract", *files).stdout) == extract(IMAGE, MASK)
    for name, text in ("p.yaml", "setting:\n  binCount: 8\n"), ("p.json", json.dumps(params, indent=2)):
        (tmp_path / name).write_text(text)
        assert json.loads(hepaflow("extract", *files, "--params", tmp_path / name).stdout) == extract(*files, params)
    assert "does not exist" in hepaflow("extract", tmp_path / "absent.nii", files[1], ok=False).stderr
    assert not hepaflow.workspace.exists()


def test_kernels_are_compiled_once_and_outside_the_package(tmp_path):
    package = tmp_path / "package"
    shutil.copytree(ROOT / "src/hepaflow", package / "hepaflow", ignore=shutil.ignore_patterns("__pycache__"))
    before = sorted(package.rglob("*"))
    command = [
        sys.executable,
        "-B",
        "-c",
        "from hepaflow.workers.learning.solver import ensure_compiled; ensure_compiled()",
    ]
    options = {"cwd": package, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}, "text": True}
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, **options) for _ in range(3)]
    assert "".join(process.communicate()[1] for process in processes).count("Compiling") == 1
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert sorted(package.rglob("*")) == before


def test_the_process_that_compiles_gives_the_same_bits_as_later_ones(hepaflow, tmp_path):
    hepaflow.env["NUMBA_CACHE_DIR"] = str(tmp_path / "cache")
    first = hepaflow("extract", *saved(tmp_path, ".mha"))
    assert "Compiling" in first.stderr
    assert json.loads(first.stdout) == extract(IMAGE, MASK)
