"""The Faster R-CNN that finds dilated bile ducts. A study's score is the share of its slices that have one."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal, Self

import numpy as np
from pydantic import PositiveInt, model_validator
from sqlalchemy import Connection, Row

from hepaflow.db.enums import Level, Split
from hepaflow.db.jobs import Plan
from hepaflow.db.problems import link_to_study
from hepaflow.db.queries import has_boxes
from hepaflow.db.rows import digest
from hepaflow.orchestrator.datasets.cohort import Cohort, study_labels
from hepaflow.orchestrator.datasets.scans import Scan, load_scans
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.orchestrator.models.cnn import fetch_weights
from hepaflow.orchestrator.models.kind import Design, KindSettings, ModelKind, Phases
from hepaflow.orchestrator.settings import LIVER_WINDOW, Window
from hepaflow.orchestrator.targets import Target
from hepaflow.workers import versions
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import Phase
from hepaflow.workers.learning.folds import grouped_folds
from hepaflow.workers.learning.model import DetectorModel
from hepaflow.workers.tasks import (
    ASSESS_DETECTOR,
    DETECT,
    SLICES,
    TRAIN_DETECTOR,
    AssessDetector,
    FitDetector,
    Slices,
    Train,
)
from hepaflow.workers.vision.catalogue import COCO, EPOCHS, PRESETS, DetectorDesign

LEAST_MARKED = 4
"""`train` patients with a duct: one for each fold."""


class DetectorSettings(KindSettings):
    preset: Literal["paper", "cpu"] | None = None
    recipe: Literal["paper", "later", "quick"] | None = None
    start: Literal["imagenet", "coco"] = "imagenet"
    epochs: PositiveInt | None = None
    folds: Literal[0, 2, 3, 4] = 4
    window: Window = LIVER_WINDOW
    picture_window: Window | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.preset, self.start) == ("cpu", "coco"):
            raise ValueError("COCO's weights fit the paper's preset only")
        return self


class Detector(ModelKind):
    title, version, training, predicting = "dilated bile ducts", versions.DETECTOR, ASSESS_DETECTOR, DETECT
    schema, uses_features, share_of, batch = DetectorSettings, False, "slices with a dilated duct", 8
    long_training = TRAIN_DETECTOR

    def learns(self, target: Target) -> bool:
        return target.level is Level.STUDY and self.name in (target.models or ())

    def is_requested(self, connection: Connection) -> bool:
        return has_boxes(connection)

    def samples(self, connection: Connection, cohort: Cohort, target: Target) -> list[Scan]:
        return load_scans(connection, study_labels(connection, target))

    def training_sets(self, samples: Sequence[Scan]) -> dict[Phases, list[Scan]]:
        known = [scan for scan in samples if scan.marks["slices"] or scan.has_ducts or scan.label is not None]
        return {(Phase.VENOUS,): [scan for scan in known if scan.split == Split.TRAIN]} if known else {}

    def shortage(self, members: Sequence[Scan], target: Target) -> InputError | None:
        count = len({scan.patient_id for scan in members if scan.has_ducts})
        reason = f"The train split has {count} patients with a marked duct, and the detector needs {LEAST_MARKED}."
        remedy = "Mark ducts, and give them with --boxes."
        return InputError("too-few-patients", reason, remedy) if count < LEAST_MARKED else None

    def design(self, run: RunContext, members: Sequence[Scan]) -> Design:
        own = self.settings(run.settings)
        preset = own.preset or ("paper" if own.start == COCO or run.dispatcher.queues["gpu"].has_hardware() else "cpu")
        recipe = own.recipe or ("later" if preset == "paper" else "quick")
        window = own.picture_window if any(scan.pictures for scan in members) else own.window
        if window is None and any(scan.stack_id for scan in members):
            raise _no_window()
        weights = fetch_weights(run, COCO if own.start == COCO else PRESETS[preset].backbone)
        return asdict(DetectorDesign(preset, recipe, own.epochs or EPOCHS[recipe], window, weights))

    def prepare(self, run: RunContext, design: Design, needed: Mapping[str, Scan]) -> dict[str, Any]:
        plans = []
        for inputs, scan in needed.items():
            payload = Slices(stack=scan.stack_id, pictures=scan.pictures, marks=scan.marks, window=design["window"])
            plans.append(Plan(digest("slices", self.version, scan.id, inputs, payload), payload))
        results = run.dispatcher.work(SLICES, plans)
        with run.site.engine.begin() as connection:
            for scan, (job_id, result) in zip(needed.values(), results.items(), strict=True):
                if result is None:
                    link_to_study(connection, job_id, scan.id)
        return {inputs: result for inputs, result in zip(needed, results.values(), strict=True) if result}

    def payload(self, run: RunContext, train: Train, members: Sequence[Scan], prepared: Mapping[str, Any]) -> Any:
        """Each fold is a job, and so is the last fit, on all the studies. Patients with ducts are dealt first."""
        count = self.settings(run.settings).folds
        marked, patients = np.array([scan.has_ducts for scan in members]), np.array([scan.group for scan in members])
        folds = grouped_folds(marked, patients, seed=0, folds=count or 1)
        parts = [[members[n] for n in np.flatnonzero(folds == fold).tolist()] for fold in range(count)]

        def listed(scans: Sequence[Scan]) -> list[dict[str, Any]]:
            return [prepared[scan.inputs[Phase.VENOUS]] | {"complete": scan.complete} for scan in scans]

        def plan(held_out: list[Scan]) -> Plan[FitDetector]:
            out = {scan.id for scan in held_out}
            taught = listed([scan for scan in members if scan.id not in out])
            fit = FitDetector(taught=taught, held_out=listed(held_out), settings=train["settings"])
            return Plan(digest("fit", self.version, fit), fit)

        if None in (results := run.dispatcher.work(TRAIN_DETECTOR, [*map(plan, parts), plan([])])).values():
            return None
        *fold_jobs, last = results
        known = ([{"patient": s.group, "label": s.label, "clinical": s.clinical} for s in own] for own in parts)
        return AssessDetector(**train, last=last, folds=list(zip(fold_jobs, known, strict=True)))

    def refusal(self, model: Row[Any], sample: Scan) -> InputError | None:
        return _no_window() if sample.stack_id and not model.settings["window"] else None

    def artifacts(self, content: bytes) -> list[str]:
        return [DetectorModel.from_bytes(content).weights]

    def fits(self, entry: Any, content: bytes) -> bool:
        design = DetectorModel.checked(content).design
        return DetectorDesign(**design).preset in PRESETS and (design, Phase.VENOUS) == (entry.settings, entry.phases)


def _no_window() -> InputError:
    reason = "The detector learns from exported pictures, and nothing says how CT must be windowed to match them."
    return InputError("window-unknown", reason, "Set picture_window under [detector], then `hepaflow train detector`.")
