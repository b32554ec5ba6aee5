"""One study's results, as DICOM, to a PACS."""

from datetime import datetime
from functools import cache
from typing import Any

import pydicom

from hepaflow.db.installation import Installation
from hepaflow.db.jobs import Job, ResultWriter
from hepaflow.db.tables import outlines
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.geometry import Grid
from hepaflow.workers.imaging.headers import parsing
from hepaflow.workers.pacs.results import Images, Score, ScoredLesion, Search
from hepaflow.workers.tasks import Send
from hepaflow.workers.tasks.fetch import with_pacs
from hepaflow.workers.tasks.inputs import region_of, slice_files, stored_stack


def run(site: Installation, job: Job[Send]) -> ResultWriter[int]:
    made = documents_of(site, job.payload["results"])
    with_pacs(site, job.payload["pacs"], lambda peer: peer.send(made))
    return lambda _: len(made)


def documents_of(site: Installation, told: dict[str, Any]) -> list[pydicom.Dataset]:
    """`told` is what the planner has found to say."""
    from hepaflow.workers.pacs.documents import documents  # highdicom would slow every start.

    @cache
    def opened(stack_id: int) -> tuple[Images, Grid]:
        stack = stored_stack(site, stack_id)
        paths, frames = slice_files(site, stack), [each[1] for each in stack.location["slices"]]
        with parsing():
            read = {path: pydicom.dcmread(path, stop_before_pixels=True, force=True) for path in set(paths)}
        return Images([read[path] for path in paths], frames), Grid.from_json(stack.location["grid"])

    lesions = []
    for each in told["lesions"]:
        with site.engine.connect() as connection:
            outline = connection.execute(outlines.select().filter_by(id=each["outline"])).one()
        images, grid = opened(outline.stack_id)
        if outline.content != each["content"]:
            raise InputError("results-changed", "A mask changed while its results waited.", "Send again.")
        mask = region_of(site, outline, None, None).on(grid)
        scores = [Score(**own) for own in each["scores"]]
        lesions.append(ScoredLesion(each["key"], each["name"], each["automatic"], images, mask, scores))
    search = None
    if searched := told["search"]:
        images, _ = opened(searched["stack"])
        search = Search(images, Score(**searched["score"]), searched["ducts"])
    try:
        with parsing():
            return documents(told["key"], datetime.fromtimestamp(told["made_at"]), lesions, search)
    except InputError:
        reason = "The source images lack something that a SEG or a report must repeat, such as a frame of reference."
        raise InputError("source-invalid", reason, "Check them with a DICOM validator.") from None
