"""One fit of the detector: a fold, which reads the studies that it held out, or the last fit on all of `train`."""

from typing import Any

import numpy as np

from hepaflow.db.arrays import get_array
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.workers.learning.detection import compare, fit_anchors, share_of
from hepaflow.workers.tasks import FitDetector
from hepaflow.workers.tasks.long_jobs import trained
from hepaflow.workers.vision.catalogue import DetectorDesign
from hepaflow.workers.vision.detector import ducts_in, for_inference
from hepaflow.workers.vision.detector_training import DetectorTraining, Example


def run(site: Installation, job: Job[FitDetector]) -> ResultWriter[Any]:
    design = DetectorDesign(**job.payload["settings"])
    examples = [
        Example(site.store.path(study["artifact"]), z, boxes)
        for study in job.payload["taught"]
        for z, boxes in _known(study).items()
    ]
    anchors = fit_anchors(np.array([box for example in examples for box in example.boxes], float))
    training = DetectorTraining(design, anchors, site.store.path(design.weights), examples)
    with trained(site, job, training) as curve:
        if held_out := job.payload["held_out"]:
            network = for_inference(training.network)
            result: Any = [_reading(site, network, design, study) for study in held_out]
        else:
            result = {"weights": site.store.put(training.weights(), ".safetensors"), "anchors": anchors, "curve": curve}
    return lambda _: result


def _known(study: dict[str, Any]) -> dict[int, list[list[float]]]:
    """The slices whose ducts are all marked. An unmarked slice of another study may well show some."""
    empty: dict[int, list[list[float]]] = {z: [] for z in range(*study["region"]) if study["complete"]}
    marked = empty | {int(z): boxes for z, boxes in study["boxes"].items()}
    return {z: boxes for z, boxes in marked.items() if z not in study["doubtful"]}


def _reading(site: Installation, network: Any, design: DetectorDesign, study: dict[str, Any]) -> dict[str, Any]:
    detections = ducts_in(network, design, get_array(site.store, study["artifact"]))
    pairs = [compare(detections[z], np.reshape(boxes, (-1, 4))) for z, boxes in _known(study).items()]
    return {
        "share": share_of(detections[slice(*study["region"])]),
        "found": [confidence for found, _ in pairs for confidence in found],
        "false": [confidence for _, false in pairs for confidence in false],
        "slices": len(pairs),
    }
