"""What we read from a DICOM file's header. Names and birth dates are not among it."""

import logging
import os
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pydicom
from pydicom.datadict import DicomDictionary, keyword_dict
from pydicom.dataelem import RawDataElement
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.elements import PIXEL_DATA, BoundedFile, CutOffError, walk
from hepaflow.workers.limits import check_bytes, check_voxels

logging.getLogger("pydicom").propagate = False  # It logs the values that it dislikes, and those may be identifiers.


OWN_MODEL, OWN_SERIES = "hepaflow results", "hepaflow RESEARCH"
"""How the objects that we write name their maker and begin their description. They are never taken in again."""


@dataclass(frozen=True)
class Header:
    """What the files of a series mostly share. `spacing` is (row, column), as PixelSpacing has it."""

    sop_class: str
    modality: str
    patient_id: str
    sex: str
    study_uid: str
    accession: str
    date: str
    scanner: str
    series_uid: str
    series_number: int | None
    description: str
    frame_of_reference: str
    image_type: str
    kernel: str
    contrast_agent: str
    contrast_time: float | None
    thickness: float | None
    rows: int
    columns: int
    samples: int
    padding: int | None
    has_lookup_table: bool
    spacing: tuple[float, ...]
    orientation: tuple[float, ...]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Header":
        header = cls(**fields)
        return replace(header, spacing=tuple(header.spacing), orientation=tuple(header.orientation))


class Frame(NamedTuple):
    """One picture in a file. `time` is in seconds from midnight."""

    sop_uid: str
    number: int
    position: tuple[float, ...]
    acquisition: int | None
    time: float | None
    instance: int | None
    slope: float
    intercept: float


def _tags(keywords: str) -> dict[str, int]:
    return {keyword: keyword_dict[keyword] for keyword in keywords.split()}


_OWN = _tags(
    "SOPInstanceUID ImagePositionPatient AcquisitionNumber AcquisitionTime AcquisitionDateTime InstanceNumber "
    "RescaleSlope RescaleIntercept"
)
_SHARED = _tags(
    "SpecificCharacterSet SOPClassUID Modality PatientID PatientSex StudyInstanceUID AccessionNumber StudyDate "
    "Manufacturer ManufacturerModelName SeriesInstanceUID SeriesNumber SeriesDescription FrameOfReferenceUID ImageType "
    "ConvolutionKernel ContrastBolusAgent ContrastBolusStartTime SliceThickness Rows Columns SamplesPerPixel "
    "PixelRepresentation PixelPaddingValue PixelSpacing ImageOrientationPatient NumberOfFrames"
)
_WANTED = frozenset({*_OWN.values(), *_SHARED.values(), keyword_dict["ModalityLUTSequence"]})
_TIME = re.compile(r"(\d\d):?(\d\d)(?::?(\d\d(?:\.\d+)?))?")


def read_header(path: str | Path) -> tuple[Header, list[Frame]] | None:
    """None if the file is not DICOM. An object without pictures has no frames."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        with _naming_damage():
            try:
                raw = walk(descriptor, os.fstat(descriptor).st_size, _WANTED)
            except CutOffError as error:
                raise CutOffFileError(_shared(tuple(map(error.args[0].get, _SHARED.values())))) from None
            if raw is not None and raw.get(_SHARED["NumberOfFrames"]) is None and _simple(raw):
                header = _shared(tuple(map(raw.get, _SHARED.values())))
                return header, [_frame(lambda keyword: raw.get(_OWN[keyword], b"").decode("latin-1").strip("\0 "), 0)]
            if raw is None and not _looks_like_dicom(os.pread(descriptor, 132, 0)):
                return None
            return _parsed(Path(path), has_pixels=None if raw is None else PIXEL_DATA in raw)
    finally:
        os.close(descriptor)


@contextmanager
def parsing() -> Iterator[None]:
    """For calls into pydicom, whose warnings quote a file's contents."""
    with _naming_damage(), warnings.catch_warnings(action="ignore"):
        yield


@contextmanager
def _naming_damage() -> Iterator[None]:
    """No library's own message is passed on, since it may quote the file."""
    try:
        yield
    except (CutOffError, EOFError):
        raise CutOffFileError(None) from None
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise  # The disk's fault, not the file's.
        reason = f"A DICOM file is damaged, or in an encoding that cannot be decoded ({type(error).__name__})."
        raise InputError("file-unreadable", reason, "Export it again, uncompressed.") from None


class CutOffFileError(InputError):
    """`header` is as much as could be read, which often tells the series."""

    def __init__(self, header: Header | None) -> None:
        super().__init__("file-cut-off", "A DICOM file ends early.", "Let the copy finish, or export it again.")
        self.header = header


def _looks_like_dicom(start: bytes) -> bool:
    """With the standard's preamble, or, as old scanners write it, starting straight with a low tag of group 8."""
    return start[128:132] == b"DICM" or (start[:2] == b"\x08\0" and start[3:4] == b"\0" and len(start) == 132)


def _simple(raw: dict[int, bytes]) -> bool:
    return PIXEL_DATA in raw and keyword_dict["ModalityLUTSequence"] not in raw


@lru_cache(maxsize=256)
@parsing()
def _shared(values: tuple[bytes | None, ...]) -> Header:
    elements: dict[BaseTag, Any] = {
        BaseTag(tag): RawDataElement(BaseTag(tag), DicomDictionary[tag][0][:2], len(value), value, 0, False, True)
        for tag, value in zip(_SHARED.values(), values, strict=True)
        if value is not None
    }
    return _header(_getter(pydicom.Dataset(elements)))


@parsing()
def _parsed(path: Path, has_pixels: bool | None) -> tuple[Header, list[Frame]]:
    check_bytes(path, "DICOM file")
    with BoundedFile(path) as file:
        dataset = pydicom.dcmread(file, force=True, stop_before_pixels=has_pixels is not None, defer_size=4096)
    header = _header(_getter(dataset))
    header = replace(header, sop_class=header.sop_class or dataset.file_meta.get("MediaStorageSOPClassUID", ""))
    if not (has_pixels or PIXEL_DATA in dataset):
        if not header.sop_class or "Image Storage" in pydicom.uid.UID(header.sop_class).name:
            raise CutOffFileError(header)
        return header, []
    groups = dataset.get("PerFrameFunctionalGroupsSequence")
    if not groups:
        # Without a position for each, several frames are no volume.
        return header, [] if int(dataset.get("NumberOfFrames") or 1) > 1 else [_frame(_getter(dataset), 0)]
    check_voxels((len(groups), header.rows, header.columns), "DICOM file")
    getters = [frame_getter(dataset, group) for group in groups]
    header = _header(getters[0])
    frames = [
        _frame(get, number)._replace(instance=number)
        for number, get in enumerate(getters)
        if (numbers(get("ImageOrientationPatient")), numbers(get("PixelSpacing")))
        == (header.orientation, header.spacing)
    ]
    return header, frames


def frame_getter(dataset: pydicom.Dataset, own: pydicom.Dataset) -> Callable[[str], str]:
    """Look a keyword up as a multi-frame object means it: in the frame's groups, the shared ones, then at the top."""
    groups = [own, *dataset.get("SharedFunctionalGroupsSequence", [])]
    macros = [item for group in groups for element in group if element.VR == "SQ" for item in element.value[:1]]
    get = _getter(*macros, dataset)
    aliases = {"AcquisitionNumber": "FrameAcquisitionNumber", "AcquisitionDateTime": "FrameAcquisitionDateTime"}
    return lambda keyword: (keyword in aliases and get(aliases[keyword])) or get(keyword)


def _getter(*datasets: pydicom.Dataset) -> Callable[[str], str]:
    def get(keyword: str) -> str:
        tag = keyword_dict[keyword]
        value = next((dataset[tag].value for dataset in datasets if tag in dataset), None)
        if keyword.endswith("Sequence"):
            return "present" if value else ""
        parts = value if isinstance(value, MultiValue | list) else [] if value is None else [value]
        return "\\".join(map(str, parts)).replace("\0", "").strip()

    return get


def _header(get: Callable[[str], str]) -> Header:
    padding = _whole(get("PixelPaddingValue")) if get("PixelPaddingValue").lstrip("-").isdecimal() else None
    if padding is not None and padding >= 1 << 15 and get("PixelRepresentation") == "1":
        padding -= 1 << 16
    return Header(
        sop_class=get("SOPClassUID"),
        modality=get("Modality"),
        patient_id=get("PatientID"),
        sex=get("PatientSex"),
        study_uid=get("StudyInstanceUID"),
        accession=get("AccessionNumber"),
        date=get("StudyDate"),
        scanner=f"{get('Manufacturer')} {get('ManufacturerModelName')}".strip(),
        series_uid=get("SeriesInstanceUID"),
        series_number=_whole(get("SeriesNumber")),
        description=get("SeriesDescription"),
        frame_of_reference=get("FrameOfReferenceUID"),
        image_type=get("ImageType"),
        kernel=get("ConvolutionKernel"),
        contrast_agent=get("ContrastBolusAgent"),
        contrast_time=_seconds(get("ContrastBolusStartTime")),
        thickness=next(iter(numbers(get("SliceThickness"))), None),
        rows=_whole(get("Rows")) or 0,
        columns=_whole(get("Columns")) or 0,
        samples=_whole(get("SamplesPerPixel")) or 1,
        padding=padding,
        has_lookup_table=bool(get("ModalityLUTSequence")),
        spacing=numbers(get("PixelSpacing")),
        orientation=numbers(get("ImageOrientationPatient")),
    )


def _frame(get: Callable[[str], str], number: int) -> Frame:
    return Frame(
        get("SOPInstanceUID"),
        number,
        numbers(get("ImagePositionPatient")),
        _whole(get("AcquisitionNumber")),
        _seconds(get("AcquisitionDateTime")[8:] or get("AcquisitionTime")),
        _whole(get("InstanceNumber")),
        *numbers(get("RescaleSlope") or "1"),
        *numbers(get("RescaleIntercept") or "0"),
    )


def numbers(text: str) -> tuple[float, ...]:
    values = tuple(map(float, text.split("\\"))) if text else ()
    if not sum(map(abs, values)) < 1e12:  # Beyond that, later sums would overflow. NaN fails too.
        raise ValueError("not a plausible number")
    return values


def _whole(text: str) -> int | None:
    if text and not abs(float(text)) < 1 << 63:
        raise ValueError("not a plausible number")
    return int(float(text)) if text else None


def _seconds(text: str) -> float | None:
    match = _TIME.match(text)
    return None if match is None else int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3] or 0)
