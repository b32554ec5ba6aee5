"""`hepaflow send`: the current results as DICOM, to a PACS or into a folder."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, select

from hepaflow.db import jobs, tables
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.db.rows import digest
from hepaflow.db.store import write_atomically
from hepaflow.db.tables import lesions, models, outlines, patients, predictions, stacks, studies
from hepaflow.orchestrator.datasets.scans import load_scans
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.orchestrator.progress import counted, progress, say
from hepaflow.orchestrator.targets import BUILT_IN
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import CLEAREST_FIRST
from hepaflow.workers.learning.detection import CONFIDENT
from hepaflow.workers.pacs.peer import access_to, checked
from hepaflow.workers.tasks import SEND, Send
from hepaflow.workers.tasks.send import documents_of


def send(run: RunContext, patient_ids: Sequence[str], to: str | Path, again: bool) -> None:
    """`to` is a PACS's address, or a folder."""
    with run.site.engine.connect() as connection:
        told = dict(_results(connection, run.site.installation(), patient_ids))
    if not told:
        raise SetupError("No such study of an archive or a PACS has a prediction. See `hepaflow export predictions`.")
    if isinstance(to, Path):
        return _write(run.site, told, to)
    url, round_ = checked(to), run.dispatcher.run_id if again else 0
    plans = [
        jobs.Plan(digest("send", url, each["key"], round_), Send(pacs=url, results=each)) for each in told.values()
    ]
    same_pacs = tables.jobs.c.payload["pacs"].as_string() == url
    sent = run.dispatcher.rationed(SEND, plans, same_pacs, access_to(url, run.site.pacs).connections)
    if failed := [job_id for job_id, result in sent.items() if result is None]:
        why = run.dispatcher.failure(failed[0])
        raise SetupError(f"{counted(len(failed), 'study was', 'studies were')} not sent. {why}")
    return say(f"The PACS has been sent the current results of {counted(len(sent), 'study', 'studies')}.")


def _write(site: Installation, told: dict[int, Any], folder: Path) -> None:
    faults = []
    with progress("Writing", len(told)) as show:
        for done, (study_id, each) in enumerate(told.items(), 1):
            try:
                for dataset in documents_of(site, each):
                    dataset.save_as(data := io.BytesIO())
                    write_atomically(folder / f"study-{study_id}" / f"{dataset.SOPInstanceUID}.dcm", data.getvalue())
            except InputError as error:
                faults.append(f"Study {study_id}: {error}")
            show(done)
    if faults:
        raise SetupError(f"{counted(len(faults), 'study was', 'studies were')} not written. {faults[0]}")


def _score(row: Any) -> dict[str, Any]:
    notes = [
        f"phases {row.phases}",
        "research use only",
        *([] if row.validated else ["unvalidated"]),
        *row.flags.split(),
    ]
    return {
        "task": row.task,
        "model": row.kind,
        "version": row.model_id,
        "value": row.score,
        "call": row.call,
        "notes": notes,
    }


def _results(
    connection: Connection, installation: str, patient_ids: Sequence[str]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """For each study that came as DICOM, all that its documents say. A key changes only if that does."""
    chosen = select(studies.c.id).join(patients).where(studies.c.protocol.is_not(None))
    if patient_ids:
        chosen = chosen.where(patients.c.code.in_(patient_ids))
        if unknown := len(set(patient_ids) - set(connection.scalars(chosen.with_only_columns(patients.c.code)))):
            raise SetupError(
                f"{counted(unknown, 'patient id')} matched no study of an archive or a PACS. Nothing was sent."
            )
    query = select(predictions, *models.c["task", "kind", "phases", "validated", "made_at"]).join(models)
    query = query.where(predictions.c.current, predictions.c.study_id.in_(chosen), models.c.task.in_(BUILT_IN))
    scores, times, searches = defaultdict(list), defaultdict(list), {}
    searched = {scan.id: scan.stack_id for scan in load_scans(connection, {})}
    for row in connection.execute(query.order_by(models.c.kind.desc())):
        if row.lesion_id:
            scores[row.lesion_id].append(_score(row))
        elif row.boxes is not None:
            ducts = [each[:6] for each in row.boxes if each[1] >= CONFIDENT]
            searches[row.study_id] = {"stack": searched[row.study_id], "score": _score(row), "ducts": ducts}
        else:
            continue
        times[row.study_id].append(row.made_at)

    drawn = select(
        *outlines.c["id", "lesion_id", "content"], *lesions.c["study_id", "code", "automatic"], stacks.c.phase
    )
    drawn = drawn.add_columns(stacks.c.content.label("images")).select_from(
        outlines.join(lesions).join(stacks, stacks.c.id == outlines.c.stack_id)
    )
    rows = connection.execute(
        drawn.where(~outlines.c.missing, outlines.c.drawn_on_id.is_(None), lesions.c.study_id.in_(chosen))
    )
    outlined = defaultdict(list)
    for row in sorted(
        (row for row in rows if row.lesion_id in scores),
        key=lambda row: (row.lesion_id, CLEAREST_FIRST.index(row.phase)),
    ):
        if own := scores.pop(row.lesion_id, None):
            known = {
                "key": digest(installation, row.lesion_id),
                "name": row.code,
                "automatic": row.automatic,
                "scores": own,
            }
            outlined[row.study_id].append(known | {"outline": row.id, "content": row.content, "images": row.images})

    for study_id in sorted(times):
        told = {"lesions": outlined[study_id], "search": searches.get(study_id), "made_at": max(times[study_id])}
        yield study_id, told | {"key": digest(installation, study_id, told)}
