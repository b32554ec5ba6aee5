"""The segments of a DICOM SEG or RTSTRUCT."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import numpy as np
import pydicom

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.contours import Contours
from hepaflow.workers.imaging.elements import BoundedFile
from hepaflow.workers.imaging.geometry import Array, Grid
from hepaflow.workers.imaging.headers import frame_getter, numbers, parsing
from hepaflow.workers.imaging.labelmaps import not_labels
from hepaflow.workers.imaging.masks import Outline
from hepaflow.workers.imaging.roles import role_of
from hepaflow.workers.imaging.segments import Drawing, References, Segment
from hepaflow.workers.imaging.stacks import axes_of
from hepaflow.workers.limits import check_voxels

_CONTOUR_DATA = 0x30060050


def dicom_mask(path: Path) -> Drawing:
    with parsing(), BoundedFile(path) as file:
        dataset = pydicom.dcmread(file, force=True)
        return _structure_set(dataset) if dataset.Modality == "RTSTRUCT" else _segmentation(dataset)


def _references(
    dataset: pydicom.Dataset, series: Iterable[pydicom.Dataset], images: list[pydicom.Dataset]
) -> References:
    return References(
        sorted({str(item.SeriesInstanceUID) for item in series}),
        sorted({str(item.ReferencedSOPInstanceUID) for item in images}),
        *(str(dataset.get(keyword) or "") for keyword in ("FrameOfReferenceUID", "StudyInstanceUID", "PatientID")),
    )


def _within(items: Iterable[pydicom.Dataset], *keywords: str) -> list[pydicom.Dataset]:
    """The items at the end of a path of sequences, any of which may be absent."""
    for keyword in keywords:
        items = [inner for item in items for inner in item.get(keyword) or ()]
    return list(items)


def _structure_set(dataset: pydicom.Dataset) -> Drawing:
    segments = []
    for roi in dataset.StructureSetROISequence:
        drawn, observed = (
            [item for item in _within([dataset], keyword) if item.ReferencedROINumber == roi.ROINumber]
            for keyword in ("ROIContourSequence", "RTROIObservationsSequence")
        )
        closed = [item for item in _within(drawn, "ContourSequence") if item.ContourGeometricType.startswith("CLOSED")]
        codes = [item.get("RTROIInterpretedType") or "" for item in observed]
        codes += [item.CodeMeaning for item in _within(observed, "RTROIIdentificationCodeSequence")]
        if closed:
            name = str(roi.get("ROIName") or "").strip()
            segments.append(Segment(int(roi.ROINumber), name, role_of(name, *codes), partial(_contours, closed)))
    path = "ReferencedFrameOfReferenceSequence", "RTReferencedStudySequence", "RTReferencedSeriesSequence"
    images = _within([dataset], "ROIContourSequence", "ContourSequence", "ContourImageSequence")
    for frame in _within([dataset], path[0]):
        dataset.FrameOfReferenceUID = frame.get("FrameOfReferenceUID")
    return Drawing(segments, None, _references(dataset, _within([dataset], *path), images))


def _contours(items: list[pydicom.Dataset]) -> Contours:
    # From the raw text: pydicom would make an object of each of the many thousand numbers.
    with parsing():
        texts = (item.get_item(_CONTOUR_DATA).value.decode().strip("\0 ") for item in items)
        return Contours([np.reshape(numbers(text), (-1, 3)) for text in texts])


def _segmentation(dataset: pydicom.Dataset) -> Drawing:
    groups = dataset.PerFrameFunctionalGroupsSequence
    check_voxels((len(groups), dataset.Rows, dataset.Columns), "mask")
    frames = [frame_getter(dataset, group) for group in groups]
    grid, planes = _lattice(frames, dataset.Rows, dataset.Columns)
    pixels = dataset.pixel_array.reshape(len(groups), dataset.Rows, dataset.Columns)
    owners = None
    if dataset.SegmentationType != "LABELMAP":
        owners = np.array([int(get("ReferencedSegmentNumber")) for get in frames])

    def region(number: int) -> Outline | None:
        own = np.arange(len(planes)) if owners is None else np.flatnonzero(owners == number)
        if not own.size:
            return None
        drawn = pixels == number if owners is None else pixels[own]
        if drawn.max() > 1 and (values := np.unique(drawn[drawn != 0])).size > 1:
            raise not_labels(values)
        first = int(planes[own].min())
        inside = np.zeros((planes[own].max() - first + 1, *grid.shape[1:]), bool)
        for plane, picture in zip(planes[own], drawn, strict=True):
            inside[plane - first] |= picture != 0
        return Outline.around(grid, inside, (first, 0, 0))

    segments = []
    for item in dataset.SegmentSequence:
        codes = [code.CodeMeaning for code in _within([item], "SegmentedPropertyTypeCodeSequence")]
        number, name = int(item.SegmentNumber), str(item.get("SegmentLabel") or "".join(codes)).strip()
        if number and (owners is None or number in owners):
            segments.append(Segment(number, name, role_of(name, *codes), partial(region, number)))
    images = _within(groups, "DerivationImageSequence", "SourceImageSequence")
    images = images or _within([dataset], "ReferencedSeriesSequence", "ReferencedInstanceSequence")
    return Drawing(segments, grid, _references(dataset, _within([dataset], "ReferencedSeriesSequence"), images))


def _lattice(frames: list[Callable[[str], str]], rows: int, columns: int) -> tuple[Grid, Array]:
    """The grid that the frames lie on, and each frame's plane in it. Empty planes are often not stored."""
    first = frames[0]
    axes = axes_of(numbers(first("ImageOrientationPatient")))
    points = np.array([numbers(get("ImagePositionPatient")) for get in frames])
    origin = points[(points @ axes[2]).argmin()]
    offsets = (points - origin) @ axes.T
    heights, spacing = offsets[:, 2], numbers(first("PixelSpacing"))
    gaps = np.diff(np.unique(heights.round(2)))
    stated = [abs(step) for name in ("SpacingBetweenSlices", "SliceThickness") for step in numbers(first(name)) if step]
    for guess in *stated, *np.sort(gaps[gaps > 0.05])[:1]:
        planes = np.rint(heights / guess).astype(int)
        step = heights.max() / planes.max() if planes.max() else guess
        even = abs(step / guess - 1) < 0.05 and np.abs(heights - planes * step).max() <= max(0.06, 0.05 * step)
        if even and np.abs(offsets[:, :2]).max() <= 0.1 * min(spacing):
            shape = int(planes.max()) + 1, rows, columns
            check_voxels(shape, "mask")
            return Grid(shape, (float(step), *spacing), tuple(origin.tolist()), tuple(axes.T.ravel().tolist())), planes
    raise InputError("gaps-uneven", "The mask's frames lie on no regular grid.", "Draw it on evenly spaced slices.")
