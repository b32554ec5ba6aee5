"""The Faster R-CNN that finds dilated bile ducts. A study's score is the share of its slices that have one."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal, Self

import numpy as np
from pydantic import PositiveInt, model_validator
from sqlalchemy import Connection, Row, select

from hepaflow.db.enums import Level, Split, State
from hepaflow.db.jobs import Plan
from hepaflow.db.problems import link_to_study, replace_problems
from hepaflow.db.queries import has_boxes
from hepaflow.db.rows import digest
from hepaflow.db.tables import jobs
from hepaflow.orchestrator.datasets.cohort import Cohort, study_labels
from hepaflow.orchestrator.datasets.scans import Scan, load_scans
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.orchestrator.dispatch.weights import fetch_weights
from hepaflow.orchestrator.models.kind import Design, KindSettings, ModelKind, Phases
from hepaflow.orchestrator.settings import LIVER_WINDOW, Window
from hepaflow.orchestrator.targets import Target
from hepaflow.workers import versions
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import Phase
from hepaflow.workers.learning.folds import grouped_folds
from hepaflow.workers.learning.model import DetectorModel
from hepaflow.workers.runtime.registry import Task
from hepaflow.workers.tasks import (
    ASSESS_DETECTOR,
    DETECT,
    FIND_LESIONS,
    FIND_LIVER,
    SLICES,
    TRAIN_DETECTOR,
    AssessDetector,
    FindLiver,
    FitDetector,
    Slices,
    Train,
)
from hepaflow.workers.vision.catalogue import COCO, EPOCHS, PRESETS, SEGMENTER, DetectorDesign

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
        design = asdict(DetectorDesign(preset, recipe, own.epochs or EPOCHS[recipe], window, weights, "liver"))
        if run.settings.segmenter == [] or any(scan.pictures for scan in members):
            del design["region"]  # The default, which is left out so that it is no reason to train again.
        return design

    def prepare(self, run: RunContext, design: Design, needed: Mapping[str, Scan]) -> dict[str, Any]:
        livers = _livers(run, needed) if design.get("region") == "liver" else None
        plans = {}
        for inputs, scan in needed.items():
            payload = Slices(stack=scan.stack_id, pictures=scan.pictures, marks=scan.marks, window=design["window"])
            if livers is None or inputs in livers:
                payload |= {"liver": livers[inputs]} if livers else {}
                plans[inputs] = Plan(digest("slices", self.version, scan.id, inputs, payload), payload)
        prepared = _done(run, SLICES, plans, needed)
        with run.site.engine.begin() as connection:
            for scan, count in ((needed[key], own.get("boxes_outside")) for key, own in prepared.items()):
                reason = f"{count} of its boxes lie outside the liver and its hilum, and are not learned from."
                if scan.has_ducts:
                    outside = [scan.problem("box-outside", reason, "Check the boxes, and the liver.")] if count else []
                    replace_problems(connection, f"ducts of {scan.id}", outside)
        return prepared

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
        if sample.pictures and model.settings.get("region") == "liver":
            reason = "The detector looks around the liver, which cannot be segmented in exported pictures."
            return InputError("no-liver-region", reason, "Give the study as DICOM.")
        return _no_window() if sample.stack_id and not model.settings["window"] else None

    def artifacts(self, content: bytes) -> list[str]:
        return [DetectorModel.from_bytes(content).weights]

    def fits(self, entry: Any, content: bytes) -> bool:
        design = DetectorModel.checked(content).design
        return DetectorDesign(**design).preset in PRESETS and (design, Phase.VENOUS) == (entry.settings, entry.phases)


def _livers(run: RunContext, needed: Mapping[str, Scan]) -> dict[str, str]:
    """The liver's artifact for each input. One that the segmenter has found in the same stack is not sought again."""
    found = select(jobs.c.result["liver_in"].as_string(), jobs.c.result["liver"].as_string())
    with run.site.engine.connect() as connection:
        rows = connection.execute(found.where(jobs.c.kind == FIND_LESIONS.name, jobs.c.state == State.DONE))
        livers = {digest(content): liver for content, liver in rows}
    if missing := {key: scan.stack_id for key, scan in needed.items() if key not in livers and scan.stack_id}:
        weights = fetch_weights(run, SEGMENTER)
        plans = {
            key: Plan(digest("find_liver", versions.SEGMENTER, key), FindLiver(stack=stack_id, weights=weights))
            for key, stack_id in missing.items()
        }
        livers |= _done(run, FIND_LIVER, plans, needed)
    return livers


def _done(
    run: RunContext, task: Task[Any, Any], plans: dict[str, Plan[Any]], scans: Mapping[str, Scan]
) -> dict[str, Any]:
    """The results by input. A job that has none has its problem linked to its study."""
    results = run.dispatcher.work(task, list(plans.values()))
    with run.site.engine.begin() as connection:
        for key, (job_id, result) in zip(plans, results.items(), strict=True):
            if result is None:
                link_to_study(connection, job_id, scans[key].id)
    return {key: result for key, result in zip(plans, results.values(), strict=True) if result}


def _no_window() -> InputError:
    reason = "The detector learns from exported pictures, and nothing says how CT must be windowed to match them."
    return InputError("window-unknown", reason, "Set picture_window under [detector], then `hepaflow train detector`.")
