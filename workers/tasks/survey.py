"""Reading a mask file once: its segments go to the store, and what it refers to stays on the job."""

from dataclasses import asdict
from typing import Any

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.paths import disk_name
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.files import open_drawing
from hepaflow.workers.imaging.masks import Outline
from hepaflow.workers.imaging.roles import Role
from hepaflow.workers.imaging.segments import empty, is_called
from hepaflow.workers.imaging.separation import separate
from hepaflow.workers.imaging.slicer import fingerprint_of
from hepaflow.workers.tasks import MaskContents, Survey
from hepaflow.workers.tasks.inputs import stored_region


def run(site: Installation, job: Job[Survey]) -> ResultWriter[MaskContents]:
    path = site.local(site.root(job.payload["source"]) / disk_name(job.payload["path"]))
    path.stat()  # A node that cannot see the file fails here, and so does not call the mask bad.
    try:
        drawing, segments, outlines = open_drawing(path), [], []
        for segment in drawing.segments:
            found: dict[str, Any] = {"number": segment.number, "name": segment.name, "role": segment.role}
            if (
                segment.role is not Role.OTHER
                or job.payload["organs"]
                or any(is_called(segment, name) for name in job.payload["segments"])
            ):
                if (region := segment.region()) is None:
                    continue
                found |= stored_region(site, region)
                if not job.payload["organs"] and len(parts := separate(region)) > 1:
                    found["parts"] = [stored_region(site, part) for part in parts]
                outlines += [(segment.name, region)] if drawing.fingerprint and isinstance(region, Outline) else []
            segments.append(found)
        if not segments:
            raise empty()
        grid = asdict(drawing.grid) if drawing.grid else None
        result: MaskContents = {"segments": segments, "grid": grid, "references": asdict(drawing.references)}
        result["is_own"] = len(outlines) == len(segments) and fingerprint_of(outlines) == drawing.fingerprint
    except InputError as error:
        site.check_source(job.payload["source"])
        # The orchestrator makes the problem, since it knows the file and the sheet's row.
        result = {"fault": [error.code, error.reason, error.remedy]}
    return lambda _: result
