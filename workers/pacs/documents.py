"""A study's results as DICOM: a SEG of its lesions for each stack, and one report."""

from datetime import datetime
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes as _codes

from hepaflow.workers.pacs.report import structured_report
from hepaflow.workers.pacs.results import Images, ScoredLesion, Search, identity, short, uid_of

codes: Any = _codes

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


def documents(key: str, made_at: datetime, lesions: list[ScoredLesion], search: Search | None) -> list[Dataset]:
    """`key` is a digest of all that they say, and gives their UIDs. So the same results are the same objects."""
    stacks = list({id(each.images): each.images for each in lesions}.values())
    headers = [each for images in stacks for each in images.headers]
    if search:
        headers += search.images.headers
    for header in headers:
        for keyword in _MAY_BE_EMPTY:
            header.setdefault(keyword, "")
    outlined = []
    for number, images in enumerate(stacks, 1):
        own = [each for each in lesions if each.images is images]
        outlined.append((_segmentation(f"{key}/{number}", images, own), own))
    made = [*(seg for seg, _ in outlined), structured_report(key, headers, outlined, search)]
    for each in made:
        each.ContentDate = each.SeriesDate = each.InstanceCreationDate = f"{made_at:%Y%m%d}"
        each.ContentTime = each.SeriesTime = each.InstanceCreationTime = f"{made_at:%H%M%S}"
        each.SpecificCharacterSet = "ISO_IR 192"
    return made


def _segmentation(key: str, images: Images, lesions: list[ScoredLesion]) -> hd.seg.Segmentation:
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
            short(lesion.name),
            codes.SCT.MorphologicallyAbnormalStructure,
            codes.SCT.Mass,
            "AUTOMATIC" if lesion.automatic else "MANUAL",
            segmenter if lesion.automatic else None,
            uid_of(lesion.key),
            short(lesion.name),
        )
        for number, lesion in enumerate(lesions, 1)
    ]
    made = hd.seg.Segmentation(
        sources, voxels, "BINARY", descriptions, content_label="RESEARCH", **identity(key, "lesions", 9000)
    )
    for item in *made.DimensionOrganizationSequence, *made.DimensionIndexSequence:
        item.DimensionOrganizationUID = uid_of(key, "dimensions")
    return made
