"""`hepaflow doctor`: whether this node has what its work needs. It leaves the database as it is."""

import shutil
import socket
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.util import find_spec
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from hepaflow.db import nodes, schema, tables
from hepaflow.db.enums import SourceKind
from hepaflow.db.errors import NodeError, SetupError
from hepaflow.db.installation import Installation
from hepaflow.db.outages import unusable
from hepaflow.db.rows import setting
from hepaflow.orchestrator.dispatch.queues import NAMES
from hepaflow.orchestrator.intake.sources import remembered
from hepaflow.orchestrator.kinds import model_kind
from hepaflow.orchestrator.progress import counted
from hepaflow.orchestrator.settings import Settings
from hepaflow.orchestrator.workspace import site_of
from hepaflow.workers import versions
from hepaflow.workers.errors import InputError
from hepaflow.workers.runtime.gpus import visible_gpus
from hepaflow.workers.tasks import WEIGHTS
from hepaflow.workers.vision.catalogue import BACKBONES, COCO, PRESETS, SEGMENTER, WITH_WEIGHTS

OK, NOTE, FAIL = "ok", "note", "FAIL"

_LEAST_FREE = 1e9
_LATEST_ARTIFACTS = 200


class Finding(NamedTuple):
    verdict: str
    text: str


class Doctor:
    """Each check is a method."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def _site(self) -> Installation:
        site = site_of(self._settings)
        with site.engine.connect() as connection:
            schema.check(connection, versions.METHODS)
        return site

    def _rows(self, query: Any) -> Sequence[Any]:
        with self._site.engine.connect() as connection:
            return connection.execute(query).all()

    def database(self) -> Iterator[Finding]:
        name = self._site.engine.dialect.name
        yield Finding(OK, f"{name}, schema {schema.REVISION}, method version {versions.METHODS}.")

    def broker(self) -> Iterator[Finding]:
        from hepaflow.workers.runtime.broker import Broker

        if not (url := self._settings.broker_url):
            yield Finding(NOTE, "None is set, so `hepaflow run` does the work itself.")
            return
        with self._site.engine.connect() as connection:
            installation = setting(connection, "installation")
        if installation is None:
            raise SetupError("No installation is founded yet. Start the scheduler or a run first.")
        broker = Broker(url, installation)
        yield Finding(OK, ", ".join(f"{sum(broker.lengths(name).values()):,} on {name}" for name in NAMES) + ".")

    def store(self) -> Iterator[Finding]:
        self._site.installation()
        with tempfile.TemporaryFile(dir=(root := self._site.store_root)):
            free = shutil.disk_usage(root).free
        verdict, remedy = (OK, "") if free >= _LEAST_FREE else (FAIL, " Make room on it.")
        yield Finding(verdict, f"{root} is writable, with {free / 1e9:,.1f} GB free.{remedy}")
        # A store that was copied before the database was lacks the latest.
        mask = tables.outlines.c.location["artifact"].as_string()
        masks = select(mask).where(mask.is_not(None)).order_by(tables.outlines.c.id.desc())
        models = select(tables.models.c.artifact).order_by(tables.models.c.id.desc())
        names = [name for query in (masks, models) for (name,) in self._rows(query.limit(_LATEST_ARTIFACTS))]
        if lacking := sum(not self._site.store.path(name).is_file() for name in names):
            yield Finding(FAIL, f"It lacks {lacking:,} of the latest {len(names):,} masks and models. Restore them.")

    def sources(self) -> Iterator[Finding]:
        with self._site.engine.connect() as connection:
            found = remembered(connection, *SourceKind)
        if not found:
            yield Finding(NOTE, "There is none yet.")
        for source in found:
            named = f"{source.id} ({source.kind}) {self._site.local(source.path)}"
            try:
                self._site.check_source(source.id)
                yield Finding(OK, named)
            except NodeError:
                if source.kind in (SourceKind.LABELS, SourceKind.PHASES):
                    yield Finding(NOTE, f"{named} cannot be seen. Only `run` and the scheduler read it.")
                else:
                    yield Finding(FAIL, f"{named} cannot be seen. Mount it, or say under [roots] where it is.")

    def gpu(self) -> Iterator[Finding]:
        if find_spec("torchvision") is None:
            yield Finding(NOTE, "torch is not installed, so this node can run no network.")
        elif gpus := visible_gpus():
            yield Finding(OK, f"torch can use {counted(len(gpus), 'GPU')}.")
        elif shutil.which("nvidia-smi"):
            yield Finding(FAIL, "An NVIDIA driver is there, but torch can use no GPU. Compare their CUDA versions.")
        else:
            yield Finding(NOTE, "There is none, so a GPU worker here would use the CPU.")

    def weights(self) -> Iterator[Finding]:
        if find_spec("torchvision") is None:
            yield Finding(NOTE, "A node without torch needs none.")
            return
        from hepaflow.workers.vision.weights import weights_of

        cnn, detector = (model_kind(name).settings(self._settings) for name in ("cnn", "detector"))
        folder = self._settings.weights
        start = COCO if detector.start == COCO else PRESETS[detector.preset or "paper"].backbone
        stored = self._rows(select(*tables.jobs.c["payload", "result"]).filter_by(kind=WEIGHTS.name, state="done"))
        kept = {row.payload["backbone"] for row in stored if self._site.store.path(row.result).is_file()}
        segmenter = [SEGMENTER] if self._settings.segmenter != [] else []
        for name in sorted({cnn.backbone, start, *segmenter} & set(WITH_WEIGHTS)):
            if name in kept:
                yield Finding(OK, f"{name} is in the store.")
                continue
            try:
                weights_of(name, folder)
                hub = "Hugging Face" if name in BACKBONES and BACKBONES[name].repository else "its makers"
                yield Finding(OK, f"{name} can be had from {folder or hub}.")
            except InputError as error:
                yield Finding(FAIL if folder or visible_gpus() else NOTE, str(error))

    def _alive(self) -> list[Any]:
        with self._site.engine.connect() as connection:
            return nodes.alive(connection)

    def workers(self) -> Iterator[Finding]:
        alive = self._alive()
        yield Finding(OK if alive else NOTE, ", ".join(node.name for node in alive) or "None is running.")
        yield from (Finding(NOTE, f"{node.name}: {node.fault}") for node in alive if node.fault)

    def alive(self) -> Iterator[Finding]:
        own = [node for node in self._alive() if node.name.endswith(f"@{socket.gethostname()}")]
        if not own:
            yield Finding(FAIL, "No worker or scheduler of this host has been heard from lately.")
        yield from (Finding(FAIL if node.fault else OK, f"{node.name}. {node.fault or ''}") for node in own)


def examine(settings: Settings, checks: Sequence[str]) -> bool:
    """Prints a line for each finding. True if none is a failure."""
    doctor, healthy = Doctor(settings), True
    for check in checks:
        try:
            findings = list(getattr(doctor, check)())
        except DBAPIError as error:
            findings = [Finding(FAIL, unusable(error))]
        except (SetupError, OSError) as error:
            findings = [Finding(FAIL, str(error))]
        for verdict, text in findings:
            print(f"{verdict:<4}  {check}: {text}".rstrip(), flush=True)
            healthy &= verdict != FAIL
    return healthy
