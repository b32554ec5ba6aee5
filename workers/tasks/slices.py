"""The detector's input for one study, made on a CPU worker so that no GPU waits on DICOM."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from hepaflow.db.arrays import put_array
from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.paths import disk_name
from hepaflow.workers.imaging.boxes import boxes_of
from hepaflow.workers.imaging.segments import unpacked
from hepaflow.workers.imaging.slices import shows, slices_around, slices_from, slices_of
from hepaflow.workers.tasks import Slices
from hepaflow.workers.tasks.inputs import open_stack, stored_stack


def run(site: Installation, job: Job[Slices]) -> ResultWriter[dict[str, Any]]:
    marks, grid = job.payload["marks"], None
    boxes = {int(z): own for z, own in marks["slices"].items()}
    if job.payload["stack"]:
        volume = open_stack(site, stored_stack(site, job.payload["stack"]))
        for artifact in marks["regions"]:
            for z, own in boxes_of(unpacked(site.store.get(artifact)).on(volume.grid)).items():
                boxes[z] = boxes.get(z, []) + own
        window, liver, grid = job.payload["window"], job.payload.get("liver"), asdict(volume.grid)
        if liver:
            slices = slices_around(volume, window, unpacked(site.store.get(liver)).on(volume.grid))
        else:
            slices = slices_of(volume, window, boxes)
    else:
        paths = [site.local(Path(disk_name(path))) for path, _ in job.payload["pictures"]]
        paths[0].stat()  # A node that cannot see the pictures fails here, and so does not call them bad.
        slices = slices_from(paths)
    first, top, left = corner = [part.start for part in slices.box]
    result: dict[str, Any] = {
        "artifact": put_array(site.store, slices.pixels),
        "corner": corner,
        "region": [slices.region.start - first, slices.region.stop - first],
        "boxes": {
            z - first: [[a - left, b - top, c - left, d - top] for a, b, c, d in own] for z, own in boxes.items()
        },
        "grid": grid,
        "doubtful": [z - first for z in marks.get("doubtful", ())],
    }
    if "liver" in job.payload:
        marked = result["boxes"]
        seen = {z: own for z, own in marked.items() if 0 <= z < len(slices.pixels)}
        result["boxes"] = {z: [box for box in own if shows(slices.pixels[z], box)] for z, own in seen.items()}
        result["boxes_outside"] = sum(map(len, marked.values())) - sum(map(len, result["boxes"].values()))
    return lambda _: result
