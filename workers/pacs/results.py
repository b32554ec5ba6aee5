"""A study's results as DICOM: a SEG of its lesions, and a structured report by TID 1500."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes as _codes
from pydicom.sr.coding import Code
from pydicom.uid import UID, generate_uid

from workers.imaging.headers import OWN_MODEL, OWN_SERIES
from workers.imaging.masks import Mask

codes: Any = _codes

_SCHEME = "99HEPAFLOW"
_SCORES = {
    "hcc": Code("HCC-P", _SCHEME, "Probability of hepatocellular carcinoma"),
    "bdtt": Code("BDTT-S", _SCHEME, "Share of slices with a dilated bile duct"),
}
_CALLS = {
    "hcc": Code("HCC", _SCHEME, "Call of hepatocellular carcinoma"),
    "bdtt": Code("BDTT", _SCHEME, "Call of bile duct tumour thrombus"),
}
_TITLE = Code("REPORT", _SCHEME, "Research results, not for diagnosis")
_DUCT, _CONFIDENCE = Code("DUCT", _SCHEME, "Dilated bile duct"), Code("CONFIDENCE", _SCHEME, "Detector's confidence")
_YES, _NO = Code("373066001", "SCT", "Yes"), Code("373067005", "SCT", "No")
_CT_OF_ABDOMEN, _NO_UNITS = Code("41806-1", "LN", "CT Abdomen"), Code("1", "UCUM", "no units")
_MAY_BE_EMPTY = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)


@dataclass(frozen=True)
class Score:
    """`notes` are the model's phases, whether it is unvalidated, and the prediction's flags."""

    task: str
    model: str
    version: int
    value: float
    call: bool | None
    notes: list[str]


@dataclass(frozen=True)
class Images:
    """A stack: each slice's header, and its frame within that."""

    headers: list[Dataset]
    frames: list[int]

    @property
    def is_multiframe(self) -> bool:
        return "PerFrameFunctionalGroupsSequence" in self.headers[0]


@dataclass(frozen=True)
class Lesion:
    """`key` is the same whenever it is the same lesion."""

    key: str
    name: str
    automatic: bool
    images: Images
    mask: Mask
    scores: list[Score]


@dataclass(frozen=True)
class Search:
    """The detector's. Each duct is (slice, confidence, x0, y0, x1, y1)."""

    images: Images
    score: Score
    ducts: list[Sequence[float]]


def _uid(*parts: object) -> UID:
    return generate_uid(entropy_srcs=[f"{part}/" for part in parts])


def documents(key: str, made_at: datetime, lesions: list[Lesion], search: Search | None) -> list[Dataset]:
    """`key` is a digest of all that they say, and gives their UIDs. So the same results are the same objects."""
    stacks = list({id(each.images): each.images for each in lesions}.values())
    headers = [each for images in [*stacks, *([search.images] if search else [])] for each in images.headers]
    for header in headers:
        for keyword in _MAY_BE_EMPTY:
            header.setdefault(keyword, "")
    made, groups = list[Dataset](), list[Any]()
    for number, images in enumerate(stacks, 1):
        own = [each for each in lesions if each.images is images]
        made.append(segmentation := _segmentation(f"{key}/{number}", images, own))
        groups += [_lesion_group(segmentation, n, lesion) for n, lesion in enumerate(own, 1)]
    if search:
        groups += _search_groups(key, search)
    device = hd.sr.DeviceObserverIdentifyingAttributes(_uid("hepaflow"), "hepaflow", model_name=OWN_MODEL)
    context = hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device))
    report = hd.sr.ComprehensiveSR(
        evidence=list({each.SOPInstanceUID: each for each in [*headers, *made]}.values()),
        content=hd.sr.MeasurementReport(context, _CT_OF_ABDOMEN, groups, _TITLE)[0],
        is_complete=True,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(_SCHEME, "hepaflow's research results")],
        **_identity(key, "scores", 9001),
    )
    for dataset in made, [report]:
        for each in dataset:
            each.ContentDate = each.SeriesDate = each.InstanceCreationDate = f"{made_at:%Y%m%d}"
            each.ContentTime = each.SeriesTime = each.InstanceCreationTime = f"{made_at:%H%M%S}"
            each.SpecificCharacterSet = "ISO_IR 192"
    return [*made, report]


def _identity(key: str, what: str, series_number: int) -> dict[str, Any]:
    return {
        "series_instance_uid": _uid(key, what, "series"),
        "sop_instance_uid": _uid(key, what),
        "series_number": series_number,
        "instance_number": 1,
        "series_description": f"{OWN_SERIES} {what}, not for diagnosis",
        "manufacturer": "hepaflow",
        "manufacturer_model_name": OWN_MODEL,
        "software_versions": version("hepaflow"),
        "device_serial_number": "0",
    }


def _short(name: str) -> str:
    return (
        "".join(each if each.isprintable() and each != "\\" else " " for each in name)
        .encode()[:64]
        .decode(errors="ignore")
    )


def _segmentation(key: str, images: Images, lesions: list[Lesion]) -> hd.seg.Segmentation:
    planes = sorted({z for each in lesions for z in range(each.mask.box[0].start, each.mask.box[0].stop)})
    first = images.headers[0]
    sources = [first] if images.is_multiframe else [images.headers[z] for z in planes]
    count = int(first.NumberOfFrames) if images.is_multiframe else len(planes)
    voxels = np.zeros((count, first.Rows, first.Columns, len(lesions)), np.uint8)
    for number, lesion in enumerate(lesions):
        for z, plane in enumerate(lesion.mask.inside, lesion.mask.corner[0]):
            frame = images.frames[z] if images.is_multiframe else planes.index(z)
            voxels[frame, lesion.mask.box[1], lesion.mask.box[2], number] = plane
    segmenter = hd.AlgorithmIdentificationSequence("The site's segmenter", codes.DCM.ArtificialIntelligence, "unknown")
    descriptions = [
        hd.seg.SegmentDescription(
            number,
            _short(lesion.name),
            codes.SCT.MorphologicallyAbnormalStructure,
            codes.SCT.Mass,
            "AUTOMATIC" if lesion.automatic else "MANUAL",
            segmenter if lesion.automatic else None,
            _uid(lesion.key),
            _short(lesion.name),
        )
        for number, lesion in enumerate(lesions, 1)
    ]
    made = hd.seg.Segmentation(
        sources, voxels, "BINARY", descriptions, content_label="RESEARCH", **_identity(key, "lesions", 9000)
    )
    for item in *made.DimensionOrganizationSequence, *made.DimensionIndexSequence:
        item.DimensionOrganizationUID = _uid(key, "dimensions")
    return made


def _algorithm(score: Score) -> hd.sr.AlgorithmIdentification:
    return hd.sr.AlgorithmIdentification(f"hepaflow {score.model}", str(score.version), score.notes)


def _said(scores: Sequence[Score]) -> dict[str, Any]:
    def call(score: Score) -> Code:
        name = _CALLS[score.task]
        return Code(f"{name.value}-{score.model.upper()}", _SCHEME, f"{name.meaning}, by {score.model}")

    return {
        "measurements": [
            hd.sr.Measurement(_SCORES[s.task], s.value, _NO_UNITS, algorithm_id=_algorithm(s)) for s in scores
        ],
        "qualitative_evaluations": [
            hd.sr.QualitativeEvaluation(call(each), _YES if each.call else _NO)
            for each in scores
            if each.call is not None
        ],
    }


def _lesion_group(segmentation: hd.seg.Segmentation, number: int, lesion: Lesion) -> Any:
    series = hd.sr.SourceSeriesForSegmentation(lesion.images.headers[0].SeriesInstanceUID)
    return hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(_uid(lesion.key), _short(lesion.name)),
        referenced_segment=hd.sr.ReferencedSegment(
            segmentation.SOPClassUID, segmentation.SOPInstanceUID, number, source_series=series
        ),
        finding_type=codes.SCT.Mass,
        **_said(lesion.scores),
    )


def _search_groups(key: str, search: Search) -> list[Any]:
    whole = hd.sr.TrackingIdentifier(_uid(key, "ducts"), "Bile ducts")
    groups: list[Any] = [hd.sr.MeasurementsAndQualitativeEvaluations(whole, **_said([search.score]))]
    for number, (z, confidence, x0, y0, x1, y1) in enumerate(search.ducts, 1):
        header, frames = search.images.headers[int(z)], [search.images.frames[int(z)] + 1]
        source = hd.sr.SourceImageForRegion(
            header.SOPClassUID, header.SOPInstanceUID, frames if search.images.is_multiframe else None
        )
        corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)], float)
        groups.append(
            hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
                hd.sr.TrackingIdentifier(_uid(key, "duct", number), f"Duct {number}"),
                referenced_region=hd.sr.ImageRegion("POLYLINE", corners, source),
                finding_type=_DUCT,
                measurements=[
                    hd.sr.Measurement(_CONFIDENCE, confidence, _NO_UNITS, algorithm_id=_algorithm(search.score))
                ],
            )
        )
    return groups
