"""Opening images and masks, given as paths or as SimpleITK images."""

from os import PathLike
from pathlib import Path

import SimpleITK as sitk

from workers.errors import InputError
from workers.imaging.geometry import Volume
from workers.imaging.integrity import is_whole
from workers.imaging.labelmaps import outline_in
from workers.imaging.masks import Outline
from workers.limits import check_bytes, check_voxels

Source = sitk.Image | str | PathLike[str]

SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha")


def open_volume(source: Source) -> Volume:
    if not isinstance(source, sitk.Image) and Path(source).is_dir():
        from workers.imaging.series import open_series

        return open_series(Path(source), "image")
    image = _image(source, "image")
    if image.GetNumberOfComponentsPerPixel() > 1:
        raise InputError("image-unreadable", "The image has several values per voxel.", "Give one scalar volume.")
    return Volume.of(image)


def open_outline(
    source: Source, segment: int | str | None, channel: int | None = None, fallback: int | None = None
) -> Outline:
    if isinstance(segment, str):
        segment = int(segment) if segment.strip().isdecimal() else segment.strip()
    if not isinstance(source, sitk.Image) and Path(source).is_dir():
        from workers.imaging.series import open_series

        source = open_series(Path(source), "mask").image()
    return outline_in(_image(source, "mask"), segment, channel, fallback)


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
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        check_voxels(reader.GetSize()[::-1], what)
        if is_whole(path, reader):
            return reader.Execute()  # type: ignore[no-any-return]
        detail = "it is cut off or damaged"
    except RuntimeError as error:
        # ITK's message repeats the path, which may name the patient.
        detail = str(error).strip().splitlines()[-1].split("): ")[-1].replace(str(path), "the file").strip(" .")
    raise InputError(
        f"{what}-unreadable", f"The {what} cannot be read: {detail}.", "Save it again as NIfTI, NRRD or MHA."
    )
