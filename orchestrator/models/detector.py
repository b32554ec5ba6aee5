"""Training the detector by folds, and applying it."""

from collections.abc import Container
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
from sqlalchemy import Connection

from hepaflow.db import jobs
from hepaflow.db.enums import ModelKind, Split, Task
from hepaflow.db.installation import Installation
from hepaflow.db.problems import Problem, link_to_study, replace_problems
from hepaflow.db.queries import champions, imported
from hepaflow.db.rows import batches, digest
from hepaflow.db.tables import findings
from hepaflow.orchestrator.datasets.scans import Scan, load_scans
from hepaflow.orchestrator.dispatch.dispatcher import Dispatcher
from hepaflow.orchestrator.models.cnn import fetch_weights
from hepaflow.orchestrator.models.promotion import Judge
from hepaflow.orchestrator.models.serving import make_current, stored_scores
from hepaflow.orchestrator.settings import Settings
from hepaflow.workers import versions
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import Phase
from hepaflow.workers.learning.folds import grouped_folds
from hepaflow.workers.learning.verdict import Evidence
from hepaflow.workers.vision.catalogue import COCO, EPOCHS, PRESETS, DetectorDesign

LEAST_MARKED = 4
"""`train` patients with a duct: one for each fold."""

_STUDIES_PER_JOB = 8


@dataclass(frozen=True)
class Detection:
    settings: Settings
    site: Installation
    dispatcher: Dispatcher

    def train(self, challenge: bool) -> list[int]:
        """Returns the new versions. Without `challenge`, only if there is no champion."""
        with self.site.engine.connect() as connection:
            scans = load_scans(connection)
        evidence, approval = partial(self._evidence, scans), self.settings.require_approval
        judge = Judge(self.site, self.dispatcher.run_id, ModelKind.DETECTOR, evidence, approval)
        judged = judge.judge()
        with self.site.engine.connect() as connection:
            if champions(connection, ModelKind.DETECTOR) and not challenge:
                return judged
        members = [
            s for s in scans if s.split == Split.TRAIN and (s.marks["slices"] or s.has_ducts or s.label is not None)
        ]
        _check_enough(members)
        design = self._design(members)
        prepared = self._prepared(members, design.window)
        _check_enough(members := [scan for scan in members if scan.id in prepared])
        return judged + judge.judge(self._fit(design, members, prepared))

    def _design(self, members: list[Scan]) -> DetectorDesign:
        own = self.settings.detector
        preset = own.preset or ("paper" if own.start == COCO or self.dispatcher.queues["gpu"].has_hardware() else "cpu")
        recipe = own.recipe or ("later" if preset == "paper" else "quick")
        window = own.picture_window if any(scan.pictures for scan in members) else own.window
        if window is None and any(scan.stack_id for scan in members):
            raise _no_window()
        start = COCO if own.start == COCO else PRESETS[preset].backbone
        weights = fetch_weights(self.site, self.dispatcher, start, self.settings.weights)
        return DetectorDesign(preset, recipe, own.epochs or EPOCHS[recipe], window, weights)

    def _prepared(self, scans: list[Scan], window: Any) -> dict[int, Any]:
        """By study, without those that fail."""
        plans = []
        for scan in scans:
            payload = {"stack": scan.stack_id, "pictures": scan.pictures, "marks": scan.marks, "window": window}
            plans.append(jobs.Plan(digest("slices", versions.DETECTOR, scan.id, scan.inputs, payload), payload))
        results = self.dispatcher.work("slices", "Preparing slices", plans)
        with self.site.engine.begin() as connection:
            for scan, (job_id, result) in zip(scans, results.items(), strict=True):
                if result is None:
                    link_to_study(connection, job_id, scan.id)
        return {scan.id: result for scan, result in zip(scans, results.values(), strict=True) if result}

    def _fit(self, design: DetectorDesign, members: list[Scan], prepared: dict[int, Any]) -> list[int]:
        """Each fold is a job, and so is the last fit, on all of them. Returns the job that makes the model, if any."""
        count = self.settings.detector.folds
        folds = _folds(members, count) if count else [-1] * len(members)
        parts = [[scan for scan, own in zip(members, folds, strict=True) if own == fold] for fold in range(count)]

        def plan(held_out: list[Scan]) -> jobs.Plan:
            out = {scan.id for scan in held_out}
            lists = {"taught": [scan for scan in members if scan.id not in out], "held_out": held_out}
            payload = {name: [prepared[s.id] | {"complete": s.complete} for s in own] for name, own in lists.items()}
            return jobs.Plan(digest("fit", versions.DETECTOR, whole := payload | {"settings": asdict(design)}), whole)

        results = self.dispatcher.work("train_detector", "Training the detector", [*map(plan, parts), plan([])])
        if None in results.values():
            return []
        *fold_jobs, last = results
        known = ([{"patient": s.group, "label": s.label, "clinical": s.clinical} for s in own] for own in parts)
        payload = {
            "task": Task.BDTT,
            "phases": [Phase.VENOUS],
            "recipe": None,
            "settings": asdict(design),
            "sensitivity": self.settings.sensitivity,
            "last": last,
            "folds": list(zip(fold_jobs, known, strict=True)),
            "patients": len({scan.patient_id for scan in members}),
            "taught": [scan.lesson for scan in members],
        }
        return list(
            self.dispatcher.work("assess_detector", "Assessing it", [jobs.Plan(digest("assess", payload), payload)])
        )

    def _evidence(self, scans: list[Scan], rivals: list[Any]) -> Evidence:
        members = [scan for scan in scans if scan.split == Split.VALIDATION and scan.label is not None]
        return Evidence.of(members, {row.id: self._shares(row, members) for row in rivals})

    def _shares(self, model: Any, scans: list[Scan]) -> dict[int, float]:
        """Detects in those that the model has not read as they are now."""

        def stored() -> dict[int, float]:
            with self.site.engine.connect() as connection:
                return stored_scores(connection, model, scans)

        window, known = model.settings["window"], stored()
        missing = [scan for scan in scans if scan.id not in known and (window or scan.pictures)]
        prepared = self._prepared(missing, window) if missing else {}
        rows = ([scan.id, scan.inputs, prepared[scan.id]] for scan in missing if scan.id in prepared)
        payloads = [
            {"model": model.id, "artifact": model.artifact, "studies": own} for own in batches(rows, _STUDIES_PER_JOB)
        ]
        self.dispatcher.work("detect", "Looking for ducts", [jobs.Plan(digest("detect", p), p) for p in payloads])
        return stored()

    def predict(self, studies: Container[int] | None) -> None:
        with self.site.engine.connect() as connection:
            scans, serving = load_scans(connection), champions(connection, ModelKind.DETECTOR)
            serving += imported(connection, ModelKind.DETECTOR)
        for model in serving:
            self._shares(model, [scan for scan in scans if studies is None or scan.id in studies])


def match_detector(connection: Connection) -> None:
    """The champion's findings on today's images are the current ones."""
    serving = champions(connection, ModelKind.DETECTOR)
    scans = load_scans(connection) if serving else []
    make_current(connection, findings, {(scan.id, model.id, scan.inputs) for scan in scans for model in serving})
    unread = (scan for scan in scans if scan.stack_id and not serving[0].settings["window"])
    replace_problems(connection, "detector", (Problem.of(f"study {s.id}", _no_window(), study_id=s.id) for s in unread))


def _folds(members: list[Scan], count: int) -> list[int]:
    """Patients with ducts are dealt first, so that every fold has some."""
    marked, patients = np.array([scan.has_ducts for scan in members]), np.array([scan.group for scan in members])
    return list(grouped_folds(marked, patients, seed=0, folds=count))


def _check_enough(members: list[Scan]) -> None:
    if (count := len({scan.patient_id for scan in members if scan.has_ducts})) < LEAST_MARKED:
        reason = f"The train split has {count} patients with a marked duct, and needs {LEAST_MARKED}."
        raise InputError("too-few-patients", reason, "Mark ducts, and give them with --boxes.")


def _no_window() -> InputError:
    reason = "The detector learns from exported pictures, and nothing says how CT must be windowed to match them."
    return InputError("window-unknown", reason, "Set picture_window under [detector], then `hepaflow train detector`.")
