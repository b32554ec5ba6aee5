"""What the report tells, as plain data. Nothing here is a patient's id, a path, or a cell of a user's sheet."""

import json
from collections import Counter
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

from sqlalchemy import Connection, func, select

from hepaflow.db import runs, tables
from hepaflow.db.enums import Command, Level, ModelStatus, Split, State
from hepaflow.db.queries import listed_problems, served_counts, trusted
from hepaflow.db.rows import setting
from hepaflow.db.store import ArtifactStore
from hepaflow.db.tables import decisions, lesions, models, outlines, predictions, recipes, stacks, studies
from hepaflow.orchestrator.datasets.cohort import Cohort, Sample, labelled
from hepaflow.orchestrator.export.status import file_counts, model_warnings, phase_check, stage_counts
from hepaflow.orchestrator.models.kind import Dataset, datasets
from hepaflow.orchestrator.report.performance import performance
from hepaflow.workers import versions
from hepaflow.workers.radiomics.recipe import load_recipe

_LATEST_DECISIONS = 60


def gather(connection: Connection, store: ArtifactStore, cohort: Cohort) -> dict[str, Any]:
    recipe = connection.execute(recipes.select().filter_by(id=setting(connection, "recipe"))).first()
    codes = listed_problems().subquery().c.code
    live = studies.c.id.in_(select(stacks.c.study_id).where(~stacks.c.missing))
    scanners = select(studies.c.scanner, func.count()).where(live).group_by(studies.c.scanner)
    history = select(decisions, *models.c["task", "kind", "phases"]).join(models).order_by(decisions.c.id)
    made = [row._asdict() for row in connection.execute(history)]
    promoted = {each["model_id"] for each in made if each["standing"] == ModelStatus.CHAMPION}
    served, first = served_counts(connection), cohort.samples(connection, cohort.targets[0])
    sections = [_section(connection, store, dataset, served) for dataset in datasets(connection, cohort)]
    return {
        "hepaflow": version("hepaflow"),
        "counts": (counts := stage_counts(connection)),
        "flow": _flow(connection, first, counts),
        "splits": [_split(first, split) for split in Split],
        "automatic": sum(each.automatic for each in first),
        "phase_check": phase_check(connection),
        "files": file_counts(connection),
        "problems": dict(connection.execute(select(codes, func.count()).group_by(codes).order_by(codes)).all()),
        "scanners": sorted(
            (list(row) for row in connection.execute(scanners)), key=lambda row: (-row[1], row[0] or "")
        ),
        "settings": list(_settings(connection, recipe)),
        "warnings": list(model_warnings(connection)),
        "sections": [section for section in sections if section],
        "comparison": setting(connection, "comparison"),
        "decisions": made[-_LATEST_DECISIONS:],
        "judged": [
            [f"{each['task']}, {each['kind']}", each["model_id"], each["model_id"] in promoted, auc]
            for each in made
            if (auc := each["figures"].get("auc"))
        ],
    }


def _section(connection: Connection, store: ArtifactStore, dataset: Dataset, served: dict[int, int]) -> dict[str, Any]:
    """Empty if no model of it serves."""
    if not (serving := [model for model in dataset.champions(connection) if model.id in served]):
        return {}
    own = predictions.c.current, predictions.c.model_id.in_([model.id for model in serving]), predictions.c.flags != ""
    flags = Counter(
        flag for text in connection.scalars(select(predictions.c.flags).where(*own)) for flag in text.split()
    )
    shown = "id", "phases", "validated", "patients", "figures", "provenance", "settings", "artifact"
    return performance(connection, dataset, serving) | {
        "title": dataset.title,
        "positive": dataset.target.title,
        "subjects": "Lesions" if dataset.target.level is Level.LESION else "Studies",
        "share_of": dataset.kind.share_of,
        "flags": dict(flags),
        "models": [
            {name: getattr(model, name) for name in shown}
            | {"content": json.loads(store.get(model.artifact)), "served": served[model.id]}
            for model in serving
        ],
    }


def _flow(connection: Connection, samples: list[Sample], counts: dict[str, int]) -> list[dict[str, Any]]:
    """Each step has its count, and how many were lost on the way to it, and why."""
    live = lesions.c.id.in_(select(outlines.c.lesion_id).where(~outlines.c.missing))
    found = connection.execute(select(func.count()).select_from(studies)).scalar_one()
    outlined = len(connection.execute(select(lesions.c.study_id).where(live).distinct()).all())
    automatic = set(connection.scalars(select(lesions.c.id).where(live, ~trusted(connection))))
    drawn = [lesion for lesion in samples if lesion.id not in automatic]
    steps = [
        (found, "studies found", None),
        (counts["studies"], "studies with usable images", "have no usable stack, or have vanished"),
        (outlined, "studies with a lesion mask", "have no lesion, or no usable mask"),
        (counts["lesions"], "lesions outlined in them", None),
        (counts["extracted"], "lesions with features", "could not be measured"),
        (len(samples), "lesions in a named phase", "have no named phase, or a rejected mask"),
        (len(drawn), "lesions whose mask may be learned from", "have an automatic mask that nobody has accepted"),
        (sum(lesion.label is not None for lesion in drawn), "lesions with a diagnosis", "have no usable label"),
    ]
    return [
        {"count": count, "what": what, "lost": before - count if why else 0, "why": why}
        for (before, _, _), (count, what, why) in zip([steps[0], *steps], steps, strict=False)
    ]


def _split(samples: list[Sample], split: Split) -> dict[str, Any]:
    members = labelled(samples, split)
    patients, positive = len({each.patient_id for each in members}), sum(bool(each.label) for each in members)
    return {"name": split, "patients": patients, "lesions": len(members), "positive": positive}


def _settings(connection: Connection, recipe: Any) -> Iterator[tuple[str, str]]:
    yield "method version", str(versions.METHODS)
    if recipe:
        yield (
            "features",
            f"{len(recipe.names or ())} for each phase, by the {recipe.engine} engine; recipe {recipe.digest[:12]}",
        )
        yield "parameter file", json.dumps(recipe.params)
        if method := load_recipe(recipe.params, recipe.engine).method:
            yield from ((f"image: {view.kind}", json.dumps(vars(view))) for view in method.views)
            rest = {name: value for name, value in vars(method).items() if name not in ("views", "features", "layout")}
            yield "preparation", json.dumps(rest)
    done = tables.runs.c.state != State.FAILED, tables.runs.c.orders["method"].as_string().is_not(None)
    latest = [run for command in (Command.RUN, Command.NIGHTLY) if (run := runs.latest(connection, command, *done))]
    for run in sorted(latest, key=lambda run: run.id)[-1:]:
        yield from ((name, json.dumps(value)) for name, value in run.orders["method"].items() if name != "weights")
