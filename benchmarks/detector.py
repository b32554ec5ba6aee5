"""The detector on real liver tumours that it never saw, and its speed beside stock torchvision.

Run with `python -m benchmarks.detector [WORKSPACE]`. A workspace that is given keeps the trained model.
"""

import csv
import io
import json
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torchvision.models.detection.transform import GeneralizedRCNNTransform

from benchmarks.timing import command, duration, header, row, verdict
from hepaflow.db.store import ArtifactStore
from hepaflow.workers.imaging.geometry import Volume
from hepaflow.workers.imaging.slices import slices_of
from hepaflow.workers.learning.detection import FALSE_RATES, compare, froc
from hepaflow.workers.learning.model import DetectorModel
from hepaflow.workers.vision.catalogue import PRESETS
from hepaflow.workers.vision.detector import build, detect, for_inference, standardised
from hepaflow.workers.vision.devices import device
from tests.public import DATA, case
from tests.users import write_table

FOLDER = DATA / "lits-slices"
HELD_OUT = {f"lits{number:03}" for number in (3, 9, 16, 30, 36, 43)}
EDGES = "x0", "y0", "x1", "y1"
WINDOW = -50, 250


def table():
    rows = [
        r for name in ("boxes", "slices") for r in csv.DictReader((FOLDER / f"{name}.csv").read_text().splitlines())
    ]
    return [
        r | {"image": FOLDER / "images" / r["image"], "split": "test" if r["patient"] in HELD_OUT else "train"}
        for r in rows
    ]


def recall(detections, truth):
    """Of boxes with a side of 16 px or more. A detection of a smaller one is neither a hit nor false."""
    found, false = [], []
    for image, boxes in truth.items():
        boxes = np.reshape(boxes, (-1, 4))
        hits, misses = compare(np.reshape(detections[image], (-1, 5)), boxes)
        found += np.compress((boxes[:, 2:] - boxes[:, :2]).max(axis=1, initial=0) >= 16, hits).tolist()
        false += misses
    return len(found), [f"{share:.0%}" for share in froc(found, false, len(truth))]


def stock(network, magnification):
    """The same network through torchvision's own entry, with its default proposals, a whole slice at a time."""
    network.transform = GeneralizedRCNNTransform(512 * magnification, 512 * magnification, [0] * 3, [1] * 3)
    network.rpn._pre_nms_top_n["testing"] = network.rpn._post_nms_top_n["testing"] = 1000
    network.eval().to(device())

    @torch.inference_mode()
    def read(pixels):
        (found,) = network([standardised(pixels).expand(3, -1, -1)])
        return torch.column_stack([found["boxes"], found["scores"]]).cpu().numpy()

    return read


def seconds_each(function, items):
    function(items[:1])
    began = time.perf_counter()
    function(items)
    return (time.perf_counter() - began) / len(items)


def speed(anchors, trained):
    volume = Volume.of(case("hcc-007/acquisition-3")[0])
    whole = np.rint((volume.read(volume.grid.box).clip(*WINDOW) - WINDOW[0]) * (255 / 300)).astype(np.uint8)
    region = slices_of(volume, WINDOW, ()).pixels
    header("Preset", "hepaflow", "Stock torchvision", "Ratio")
    for name, preset in PRESETS.items():
        networks = [trained() if name == "cpu" else build(preset, anchors) for _ in range(2)]
        ours, theirs = for_inference(networks[0]), stock(networks[1], preset.magnification)
        every = 1 if name == "cpu" or device().type == "cuda" else 15
        fast = len(region) * seconds_each(lambda p, n=ours, m=preset.magnification: detect(n, p, m), region[::every])
        slow = len(whole) * seconds_each(lambda pixels, read=theirs: list(map(read, pixels)), whole[::every])
        row(name, duration(fast), duration(slow), verdict(slow / fast, 2))


def main(workspace):
    settings = {"HEPAFLOW_WORKSPACE": workspace, "HEPAFLOW_DETECTOR": json.dumps({"preset": "cpu", "folds": 0})}

    def export(what):
        return list(csv.DictReader(io.StringIO(command("hepaflow", "export", what, **settings)().stdout.decode())))

    Path(workspace).mkdir(exist_ok=True)
    command(
        "hepaflow",
        "run",
        write_table(Path(workspace, "boxes.csv"), rows := table()),
        "--models",
        "detector",
        **settings,
    )()
    (job,) = (job for job in export("jobs") if job["kind"] == "train_detector")
    print(f"Trained on the {device()} in {(float(job['finished_at']) - float(job['started_at'])) / 60:.0f} minutes.\n")
    truth, ours = {str(r["image"]): [] for r in rows if r["split"] == "test"}, defaultdict(list)
    for r in rows:
        if r.get("x0") and r["split"] == "test":
            truth[str(r["image"])].append([float(r[edge]) for edge in EDGES])
    for found in export("detections"):
        ours[found["image"]].append([float(found[column]) for column in (*EDGES, "confidence")])

    store = ArtifactStore(Path(workspace, "store"))
    model = DetectorModel.from_bytes(store.get(export("models")[-1]["artifact"]))

    def trained():
        network = build(PRESETS["cpu"], model.anchors)
        network.load_state_dict(safetensors.torch.load(store.get(model.weights)))
        return network

    read = stock(trained(), 1)
    header("Boxes found, at so many false ones a slice", "Boxes", *FALSE_RATES)
    for name, detections in (
        ("hepaflow", ours),
        ("Stock torchvision", {i: read(np.array(Image.open(i))) for i in truth}),
    ):
        count, shares = recall(detections, truth)
        row(name, count, *shares)
    print()
    speed(model.anchors, trained)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1] if sys.argv[1:] else temporary)
