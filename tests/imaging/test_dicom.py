"""Our reading of DICOM series, against the voxels that were written and against ITK."""

import random
import zlib

import gdcm
import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from hepaflow.orchestrator.demo.phantoms import ct_slices, write_series
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.files import open_volume
from hepaflow.workers.imaging.geometry import Grid, Volume
from hepaflow.workers.imaging.headers import read_header
from hepaflow.workers.imaging.stacks import Slice, sort_series
from tests.archives import datasets_in
from tests.public import DATA, read_with_itk, unpacked

VOXELS = np.random.default_rng(0).integers(-1000, 2000, (5, 64, 72)).astype(np.int16)
GRID = Grid(VOXELS.shape, (2.5, 0.7, 0.9), (-20.0, 10.0, 33.0))


def assert_same(volume, expected):
    assert volume.grid.corners() == pytest.approx(expected.grid.corners(), abs=0.01)
    assert np.array_equal(volume.read(volume.grid.box), expected.read(expected.grid.box))


def assert_true(source):
    assert_same(open_volume(source).along(), Volume(GRID, VOXELS.__getitem__))


def rewritten(folder, change):
    write_series(folder, VOXELS, GRID)
    for number, dataset in enumerate(datasets_in(folder)):
        options = change(dataset, number) or {}
        pydicom.dcmwrite(dataset.filename, dataset, **options)
    return folder


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless])
def test_compressed(tmp_path, syntax):
    assert_true(rewritten(tmp_path, lambda dataset, _: dataset.compress(syntax) and None))


def test_jpeg_lossless(tmp_path):
    write_series(tmp_path, VOXELS, GRID)
    for file in map(str, tmp_path.iterdir()):
        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(file)
        assert reader.Read()
        change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(file)
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write()
    assert_true(tmp_path)


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian, uid.DeflatedExplicitVRLittleEndian, None]
)
def test_other_encodings(tmp_path, syntax):
    def change(dataset, number):
        dataset.ReferencedImageSequence = [pydicom.Dataset.from_json({"00200032": {"vr": "DS", "Value": [9, 9, 9]}})]
        dataset["ReferencedImageSequence"].is_undefined_length = True
        if syntax is None:
            dataset.preamble, dataset.file_meta = None, pydicom.FileMetaDataset()
            return {"implicit_vr": True, "little_endian": True}
        dataset.file_meta.TransferSyntaxUID = syntax
        dataset.PixelData = VOXELS[number].astype("<i2" if syntax.is_little_endian else ">i2").tobytes()
        return {"implicit_vr": syntax.is_implicit_VR, "little_endian": syntax.is_little_endian}

    assert_true(rewritten(tmp_path, change))


def test_a_deflated_file_past_the_limit_is_refused_without_being_held(tmp_path):
    packer = zlib.compressobj(wbits=-15)
    megabyte = packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)
    meta = b"\2\0\x10\0UI\x16\0" + uid.DeflatedExplicitVRLittleEndian.encode()
    (tmp_path / "a.dcm").write_bytes(bytes(128) + b"DICM" + meta + megabyte * 1025)
    with pytest.raises(InputError, match="unpacks to over"):
        read_header(tmp_path / "a.dcm")


@pytest.mark.parametrize("signed", [False, True])
def test_twelve_bits_with_a_rescale_of_their_own(tmp_path, signed):
    def change(dataset, number):
        dataset.RescaleIntercept = number if signed else -1024 - number
        dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation = 12, 11, int(signed)
        dataset.PixelData = ((VOXELS[number] - int(dataset.RescaleIntercept)) & 0xFFF | 0x4000).tobytes()

    assert_true(rewritten(tmp_path, change))


def test_slopes_and_padding(tmp_path):
    def change(dataset, number):
        dataset.RescaleSlope = 1 / 2**number
        dataset.PixelData = (VOXELS[number] * 2**number).tobytes()

    assert_true(rewritten(tmp_path / "slopes", change))
    write_series(tmp_path / "padded", np.where(VOXELS < 0, np.int16(-2000), VOXELS), GRID, PixelPaddingValue=-2000)
    assert np.array_equal(open_volume(tmp_path / "padded").read(GRID.box), np.where(VOXELS < 0, -1024, VOXELS))


@pytest.mark.parametrize("orientation", ["RPI", "RAS", "LAI", "PRS"])
def test_feet_first_prone_or_on_the_side(tmp_path, orientation):
    image = sitk.DICOMOrient(GRID.image(VOXELS), orientation)
    write_series(tmp_path, sitk.GetArrayFromImage(image), Grid.of(image))
    assert_true(tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_enhanced_multi_frame(tmp_path):
    blank = dict.fromkeys(
        ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"), ""
    )
    write_series(tmp_path / "single", VOXELS, GRID, StudyDate="20240101", StudyTime="1200", **blank)
    made = uid.generate_uid(), 2, uid.generate_uid(), 1
    highdicom.legacy.LegacyConvertedEnhancedCTImage(datasets_in(tmp_path / "single"), *made).save_as(tmp_path / "multi")
    assert_true(tmp_path / "multi")


@pytest.mark.parametrize(
    ("axis", "moves", "code"),
    [(2, [0, 0, 0, 2.5, 2.5], "slice-missing"), (2, [0, 0, 0, 1, 2], "gaps-uneven"), (1, range(5), "gantry-tilt")],
)
def test_slices_off_a_lattice_are_refused(tmp_path, axis, moves, code):
    def change(dataset, number):
        dataset.ImagePositionPatient[axis] += moves[number]

    with pytest.raises(InputError) as caught:
        open_volume(rewritten(tmp_path, change))
    assert caught.value.code == code


def test_a_file_that_is_cut_anywhere_is_never_read_as_whole(tmp_path):
    next(ct_slices(VOXELS[:, :4, :4], GRID)).save_as(file := tmp_path / "slice", enforce_file_format=True)
    whole = file.read_bytes()
    assert read_header(file)[1]
    for length in range(132, len(whole)):
        file.write_bytes(whole[:length])
        with pytest.raises(InputError):
            read_header(file)


@pytest.mark.parametrize("acquisitions", ["by pass", "by slice", "absent"])
@pytest.mark.parametrize("seed", range(8))
def test_passes_are_split_where_positions_repeat(tmp_path, seed, acquisitions):
    generator, slices = random.Random(seed), []
    write_series(tmp_path, VOXELS[:1], GRID)
    header, (frame,) = read_header(tmp_path / "0001.dcm")
    lengths = [generator.randint(6, 12) for _ in range(generator.randint(1, 3))]
    for number, length in enumerate(lengths):
        for z in range(length)[:: generator.choice((1, -1))]:
            acquisition = {"by pass": number, "by slice": len(slices), "absent": None}[acquisitions]
            own = frame._replace(position=(0, 0, z * 2.0), acquisition=acquisition, instance=len(slices))
            slices.append(Slice(str(number), header, own._replace(time=30.0 * number)))
    generator.shuffle(slices)
    stacks, left_out = sort_series(slices)
    assert [[each.path for each in stack.slices] for stack in stacks] == [[str(n)] * k for n, k in enumerate(lengths)]
    assert left_out == []


def test_a_vast_stack_is_refused_from_its_headers(tmp_path):
    def change(dataset, _):
        dataset.Rows = dataset.Columns = 60000

    with pytest.raises(InputError, match="limit"):
        open_volume(rewritten(tmp_path, change))


def test_only_the_slices_that_are_read_are_decoded_and_each_once(tmp_path):
    write_series(tmp_path, VOXELS, GRID)
    volume, box = open_volume(tmp_path), (slice(1, 3), *GRID.box[1:])
    for name in "0001", "0004", "0005":
        (tmp_path / f"{name}.dcm").unlink()
    assert np.array_equal(volume.read(box), VOXELS[box])
    (tmp_path / "0002.dcm").unlink()
    assert np.array_equal(volume.read(box), VOXELS[box])


@pytest.mark.public_data
@pytest.mark.parametrize("name", ["dicom2nifti/mr-jpeg-lossless", "totalseg-j2k/dicom"])
def test_real_oddities_agree_with_itk(name):
    folder = unpacked("dicom-oddities.tar.xz") / name
    assert_same(open_volume(folder), Volume.of(read_with_itk(folder)))


@pytest.mark.public_data
@pytest.mark.parametrize("size", ["23x38x3", "24x38x3"])
def test_real_multi_frame_files_agree_with_their_single_frames(size):
    folder = DATA / "dcmqi-seg" / size
    assert_same(open_volume(folder / "multiframe/mf.dcm"), Volume.of(read_with_itk(folder / "image")))
