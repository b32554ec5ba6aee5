"""Reading a mask file once: its segments go to the store, and what it refers to stays on the job."""

from dataclasses import asdict
from typing import Any

from db.jobs import Job, Store
from db.paths import disk_name
from db.site import Site
from workers.errors import InputError
from workers.imaging.files import open_drawing
from workers.imaging.roles import Role
from workers.imaging.segments import empty, is_called
from workers.inputs import stored_region


def run(site: Site, job: Job) -> Store:
    path = site.local(site.root(job.payload["source"]) / disk_name(job.payload["path"]))
    path.stat()  # A node that cannot see the file fails here, and so does not call the mask bad.
    try:
        drawing, segments = open_drawing(path), []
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
            segments.append(found)
        if not segments:
            raise empty()
        grid = drawing.grid and asdict(drawing.grid)
        result: dict[str, Any] = {"segments": segments, "grid": grid, "references": asdict(drawing.references)}
    except InputError as error:
        site.check_source(job.payload["source"])
        # The orchestrator makes the problem, since it knows the file and the sheet's row.
        result = {"fault": [error.code, error.reason, error.remedy]}
    return lambda _: result
