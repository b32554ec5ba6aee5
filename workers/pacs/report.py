"""A study's scores as a structured report, by TID 1500."""

from collections.abc import Sequence
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes as _codes
from pydicom.sr.coding import Code

from hepaflow.workers.imaging.headers import OWN_MODEL
from hepaflow.workers.pacs.results import Score, ScoredLesion, Search, identity, short, uid_of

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


def structured_report(
    key: str,
    headers: list[Dataset],
    outlined: list[tuple[hd.seg.Segmentation, list[ScoredLesion]]],
    search: Search | None,
) -> Dataset:
    """`headers` are those of all source images. `outlined` has each SEG, with its lesions in the segments' order."""
    groups = [_lesion_group(seg, n, lesion) for seg, lesions in outlined for n, lesion in enumerate(lesions, 1)]
    if search:
        groups += _search_groups(key, search)
    evidence = [*headers, *(seg for seg, _ in outlined)]
    device = hd.sr.DeviceObserverIdentifyingAttributes(uid_of("hepaflow"), "hepaflow", model_name=OWN_MODEL)
    context = hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device))
    return hd.sr.ComprehensiveSR(
        evidence=list({each.SOPInstanceUID: each for each in evidence}.values()),
        content=hd.sr.MeasurementReport(context, _CT_OF_ABDOMEN, groups, _TITLE)[0],
        is_complete=True,
        coding_schemes=[hd.coding_schemes.CodingSchemeIdentificationItem(_SCHEME, "hepaflow's research results")],
        **identity(key, "scores", 9001),
    )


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


def _lesion_group(segmentation: hd.seg.Segmentation, number: int, lesion: ScoredLesion) -> Any:
    series = hd.sr.SourceSeriesForSegmentation(lesion.images.headers[0].SeriesInstanceUID)
    return hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(uid_of(lesion.key), short(lesion.name)),
        referenced_segment=hd.sr.ReferencedSegment(
            segmentation.SOPClassUID, segmentation.SOPInstanceUID, number, source_series=series
        ),
        finding_type=codes.SCT.Mass,
        **_said(lesion.scores),
    )


def _search_groups(key: str, search: Search) -> list[Any]:
    whole = hd.sr.TrackingIdentifier(uid_of(key, "ducts"), "Bile ducts")
    groups: list[Any] = [hd.sr.MeasurementsAndQualitativeEvaluations(whole, **_said([search.score]))]
    for number, (z, confidence, x0, y0, x1, y1) in enumerate(search.ducts, 1):
        header, frames = search.images.headers[int(z)], [search.images.frames[int(z)] + 1]
        source = hd.sr.SourceImageForRegion(
            header.SOPClassUID, header.SOPInstanceUID, frames if search.images.is_multiframe else None
        )
        corners = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1), (x0, y0)], float)
        groups.append(
            hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
                hd.sr.TrackingIdentifier(uid_of(key, "duct", number), f"Duct {number}"),
                referenced_region=hd.sr.ImageRegion("POLYLINE", corners, source),
                finding_type=_DUCT,
                measurements=[
                    hd.sr.Measurement(_CONFIDENCE, confidence, _NO_UNITS, algorithm_id=_algorithm(search.score))
                ],
            )
        )
    return groups
