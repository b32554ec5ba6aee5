"""Opening images and masks, given as paths or as SimpleITK images."""

import re
import tempfile
from dataclasses import replace
from os import PathLike
from pathlib import Path

import SimpleITK as sitk

from hepaflow.workers import fingerprints
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging import SUFFIXES
from hepaflow.workers.imaging.geometry import Volume
from hepaflow.workers.imaging.integrity import is_whole
from hepaflow.workers.imaging.labelmaps import label_map
from hepaflow.workers.imaging.segments import Drawing, References, Region, empty, lesions_among, named, unclear
from hepaflow.workers.limits import check_bytes, check_voxels

Source = sitk.Image | str | PathLike[str]

_ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


def open_volume(source: Source) -> Volume:
    if not isinstance(source, sitk.Image) and _is_dicom(Path(source)):
        from hepaflow.workers.imaging.series import open_series

        return open_series(Path(source), "image")
    image = _image(source, "image")
    if image.GetNumberOfComponentsPerPixel() > 1 or "complex" in image.GetPixelIDTypeAsString():
        raise InputError("image-unreadable", "The image has several values per voxel.", "Give one scalar volume.")
    return Volume.of(image)


def open_drawing(source: Source) -> Drawing:
    if isinstance(source, sitk.Image) or not _is_dicom(path := Path(source)):
        return label_map(_image(source, "mask"))
    from hepaflow.workers.imaging.dicom_masks import dicom_mask
    from hepaflow.workers.imaging.headers import read_header
    from hepaflow.workers.imaging.series import open_series

    first = next((header for header, _ in filter(None, map(read_header, fingerprints.members(path)))), None)
    if first and first.modality in ("SEG", "RTSTRUCT") and path.is_file():
        return dicom_mask(path)
    drawing = label_map(open_series(path, "mask").image())
    assert first
    return replace(drawing, references=References(study_uid=first.study_uid, patient_id=first.patient_id))


def open_region(
    source: Source, segment: int | str | None, channel: int | None = None, or_first: bool = False
) -> Region:
    """The segment with that number or name. Without one, the sole lesion, else with `or_first` an unnamed value 1."""
    segments = [each for each in open_drawing(source).segments if channel is None or each.layer in (None, channel)]
    if not segments:
        raise empty()
    if segment is None and len(lesions := lesions_among(segments)) == 1:
        chosen = lesions[0]
    elif segment is None and (not or_first or any(each.name for each in segments)):
        raise unclear(segments)
    else:
        chosen = named(segments, 1 if segment is None else segment)
    if (region := chosen.region()) is None:
        raise empty()
    return region


def _is_dicom(path: Path) -> bool:
    """A folder is taken for a series. A file's content decides, unless its name says that it is something else."""
    if not path.is_file() or path.name.lower().endswith(SUFFIXES):
        return path.is_dir()
    from hepaflow.workers.imaging.headers import read_header

    return read_header(path) is not None


def _image(source: Source, what: str) -> sitk.Image:
    image = source if isinstance(source, sitk.Image) else _read(Path(source), what)
    if image.GetDimension() == 4 and image.GetSize()[3] == 1:
        image = image[:, :, :, 0]
    if image.GetDimension() != 3:
        raise InputError(
            f"{what}-unreadable", f"The {what} has {image.GetDimension()} dimensions.", "Give a 3D volume."
        )
    return image


def _read(path: Path, what: str) -> sitk.Image:
    if not path.exists():
        raise InputError(f"{what}-missing", f"The {what} file does not exist.", "Correct its path.")
    check_bytes(path, f"{what} file")
    if _ESCAPED_BYTE.search(str(path)):  # ITK aborts the process at a path whose bytes are not UTF-8.
        with tempfile.TemporaryDirectory() as folder:
            (link := Path(folder, _ESCAPED_BYTE.sub("_", path.name))).symlink_to(path.absolute())
            return _read_by_itk(link, what)
    return _read_by_itk(path, what)


def _read_by_itk(path: Path, what: str) -> sitk.Image:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        layers = reader.GetNumberOfComponents()
        check_voxels(reader.GetSize()[::-1] + (layers,) * (layers > 1), what)
        if is_whole(path, reader):
            return reader.Execute()  # type: ignore[no-any-return]
        detail = "it is cut off or damaged"
    except RuntimeError as error:
        detail = _cause(error, path)
    raise InputError(
        f"{what}-unreadable", f"The {what} cannot be read: {detail}.", "Save it again as NIfTI, NRRD or MHA."
    )


def _cause(error: RuntimeError, path: Path) -> str:
    """ITK's last line, without what may name the patient: the path, and whatever it quotes from the header."""
    last = str(error).replace(str(path), "the file").strip().splitlines()[-1]
    unquoted = re.sub(r'".*"', "…", last.replace('"the file"', "the file"))
    return unquoted.split("): ")[-1].strip(" .")
