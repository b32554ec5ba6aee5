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
from hepaflow.db.tables import findings, lesions, models, outlines, patients, predictions, stacks, studies
from hepaflow.orchestrator.datasets.scans import load_scans
from hepaflow.orchestrator.progress import counted, progress, say
from hepaflow.orchestrator.runs.pipeline import open_pipeline
from hepaflow.orchestrator.settings import Settings
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import CLEAREST_FIRST
from hepaflow.workers.learning.detection import CONFIDENT
from hepaflow.workers.pacs.peer import access_to, checked
from hepaflow.workers.tasks.send import documents_of


def send(settings: Settings, patient_ids: Sequence[str], to: str | None, out: Path | None, again: bool) -> None:
    if not out and not (to or settings.send_to):
        raise SetupError("Nothing says where to. Give --to or --out, or set send_to.")
    with open_pipeline(settings) as pipeline:
        site = pipeline.site
        with site.engine.connect() as connection:
            told = dict(_results(connection, site.installation(), patient_ids))
        if not told:
            raise SetupError(
                "No such study of an archive or a PACS has a prediction. See `hepaflow export predictions`."
            )
        if out:
            return _write(site, told, out)
        url, round_ = checked(to or settings.send_to or ""), pipeline.dispatcher.run_id if again else 0
        plans = [
            jobs.Plan(digest("send", url, each["key"], round_), {"pacs": url, "results": each})
            for each in told.values()
        ]
        same_pacs = tables.jobs.c.payload["pacs"].as_string() == url
        sent = pipeline.dispatcher.rationed("send", "Sending", plans, same_pacs, access_to(url, site.pacs).connections)
        if failed := list(sent.values()).count(None):
            raise SetupError(
                f"{counted(failed, 'study was', 'studies were')} not sent. {pipeline.dispatcher.reason_for('send')}"
            )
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
    about = *models.c["task", "kind", "phases", "validated"], tables.jobs.c.finished_at
    trained = models.join(tables.jobs)
    scores, times = defaultdict(list), defaultdict(list)
    query = select(
        predictions.c.probability.label("score"), *predictions.c["lesion_id", "model_id", "call", "flags"], *about
    )
    query = query.add_columns(lesions.c.study_id).select_from(
        predictions.join(lesions).join(trained, models.c.id == predictions.c.model_id)
    )
    for row in connection.execute(
        query.where(predictions.c.current, lesions.c.study_id.in_(chosen)).order_by(models.c.kind.desc())
    ):
        scores[row.lesion_id].append(_score(row))
        times[row.study_id].append(row.finished_at)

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

    searches, searched = {}, {scan.id: scan.stack_id for scan in load_scans(connection)}
    query = select(
        findings.c.share.label("score"), *findings.c["study_id", "model_id", "call", "flags", "detections"], *about
    )
    query = query.select_from(findings.join(trained, models.c.id == findings.c.model_id))
    for row in connection.execute(query.where(findings.c.current, findings.c.study_id.in_(chosen))):
        ducts = [each[:6] for each in row.detections if each[1] >= CONFIDENT]
        searches[row.study_id] = {"stack": searched[row.study_id], "score": _score(row), "ducts": ducts}
        times[row.study_id].append(row.finished_at)
    for study_id in sorted(times):
        told = {"lesions": outlined[study_id], "search": searches.get(study_id), "made_at": max(times[study_id])}
        yield study_id, told | {"key": digest(installation, study_id, told)}
