"""`hepaflow export masks`: every stack's lesions as one .seg.nrrd."""

from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote

import SimpleITK as sitk
from sqlalchemy import select

from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.db.queries import LIVE_OUTLINES, REJECTED
from hepaflow.db.tables import features, lesions, outlines, patients, stacks, studies
from hepaflow.orchestrator.progress import counted, progress, say
from hepaflow.workers.errors import InputError, TransientError
from hepaflow.workers.imaging.slicer import segmentation_of
from hepaflow.workers.tasks.inputs import open_stack, region_of, stored_stack


def export_masks(site: Installation, folder: Path) -> None:
    """A mask from another phase is among them once it has been carried over. A rejected one is not."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SetupError(f"{folder} is not an empty folder, and may hold edited masks. Choose a new one.")
    query = (
        select(outlines, *features.c["recipe_id", "carried"], *lesions.c["code", "study_id"])
        .add_columns(*stacks.c["phase", "series_uid"], patients.c.code.label("patient"))
        .select_from(LIVE_OUTLINES.join(lesions, lesions.c.id == outlines.c.lesion_id))
        .join(studies.join(patients), studies.c.id == lesions.c.study_id)
        .outerjoin(features, features.c.job_id == outlines.c.job_id)
        .where(~REJECTED, outlines.c.drawn_on_id.is_(None) | features.c.carried.is_not(None))
    )
    with site.engine.connect() as connection:
        rows = connection.execute(query.order_by(outlines.c.stack_id, lesions.c.code)).all()
    by_stack, faults = [list(own) for _, own in groupby(rows, lambda row: row.stack_id)], []
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with progress("Writing masks", len(by_stack)) as show:
        for done, own in enumerate(by_stack, 1):
            try:
                _write(site, folder, own)
            except (InputError, TransientError) as error:
                faults.append(f"Study {own[0].study_id}: {error}")
            show(done)
    say(f"Wrote {counted(len(by_stack) - len(faults), 'file')} into {folder}.")
    if faults:
        raise SetupError(f"{counted(len(faults), 'file was', 'files were')} not written. {faults[0]}")


def _write(site: Installation, folder: Path, rows: list[Any]) -> None:
    first = rows[0]
    grid = open_stack(site, stack := stored_stack(site, first.stack_id)).grid
    masks = {row.code: region_of(site, row, row.recipe_id, row.carried).on(grid) for row in rows}
    references = {"series": first.series_uid, "instance": stack.location["sop_uids"][0]} if first.series_uid else {}
    patient = quote(first.patient, safe=" ").replace(".", "%2E")[:200] or "no id"  # An id is text, and no path.
    path = folder / patient / f"study-{first.study_id}" / f"{first.phase}-{first.stack_id}.seg.nrrd"
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(segmentation_of(grid, masks, references), path, useCompression=True, compressionLevel=1)
