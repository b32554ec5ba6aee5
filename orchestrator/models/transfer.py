"""A model as one file for another hospital: a zip of JSON and safetensors, with nothing about any patient."""

import hashlib
import io
import re
import zipfile
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from hepaflow.db import decisions as standings
from hepaflow.db import jobs, tables
from hepaflow.db.connection import Now, exclusive
from hepaflow.db.enums import ModelKind, ModelStatus, State, Task
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.db.queries import champions
from hepaflow.db.rows import digest, setting
from hepaflow.db.store import write_atomically
from hepaflow.db.tables import models, recipes
from hepaflow.orchestrator.datasets.extraction import adopt_recipe, store_recipe
from hepaflow.workers import versions
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import MODELLED
from hepaflow.workers.learning.model import CNNModel, DetectorModel, LSRModel
from hepaflow.workers.limits import check_bytes
from hepaflow.workers.radiomics.recipe import load_recipe
from hepaflow.workers.vision.catalogue import BACKBONES, PRESETS, Design, DetectorDesign

MAX_BYTES = 4 << 30

_INDEX = "hepaflow-model.json"
_ARTIFACT = re.compile(r"[0-9a-f]{64}\.(json|safetensors)")
_PLAIN: dict[str, Any] = {ModelKind.LSR: LSRModel, ModelKind.CNN: CNNModel, ModelKind.DETECTOR: DetectorModel}


class Index(BaseModel, extra="forbid", allow_inf_nan=False):
    """`origin` is a digest of the installation that trained it. Its `recipe` is the parameters and the engine."""

    format: Literal[1] = 1
    origin: str
    version: int
    methods: int
    recipe: tuple[dict[str, Any], str] | None
    task: Task
    kind: ModelKind
    phases: str
    artifact: str
    settings: dict[str, Any]
    patients: int
    kept: int | None
    cv_auc: float | None
    figures: dict[str, Any]
    provenance: dict[str, Any]


_COLUMNS = set(Index.model_fields) & set(models.c.keys())


def export_model(site: Installation, number: int | None, out: Path | None) -> Path:
    """With no `number`, the best champion."""
    with site.engine.connect() as connection:
        if number is None and not (serving := champions(connection)):
            raise SetupError("There is no champion. Name a version from `hepaflow models list`.")
        model = serving[0] if number is None else standings.version(connection, number)
        recipe = connection.execute(recipes.select().where(recipes.c.id == model.recipe_id)).first()
    index = Index(
        origin=digest(site.installation()),
        version=model.id,
        methods=model.provenance.get("methods", versions.METHODS),
        recipe=(recipe.params, recipe.engine) if recipe else None,
        **{name: getattr(model, name) for name in _COLUMNS},
    )
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        file.writestr(_INDEX, index.model_dump_json(indent=1))
        for name in model.artifact, *_weights(_PLAIN[model.kind].from_bytes(site.store.get(model.artifact))):
            file.writestr(name, site.store.get(name))
    write_atomically(path := out or Path(f"{model.kind}-{model.id}.hepaflow"), data.getvalue())
    return path


def _weights(plain: Any) -> list[str]:
    """A frozen backbone travels too, so that the other hospital runs the very same network."""
    if isinstance(plain, LSRModel):
        return []
    backbone = plain.design["weights"] if isinstance(plain, CNNModel) else None
    return [plain.weights, backbone] if backbone else [plain.weights]


def read_model(path: Path) -> tuple[Index, dict[str, bytes]]:
    """Checks all that a job will rely on, since the file comes from elsewhere."""
    check_bytes(path, "model file", MAX_BYTES)
    try:
        with zipfile.ZipFile(path) as file:
            if sum(entry.file_size for entry in file.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES:,} bytes")
            index = Index.model_validate_json(file.read(_INDEX))
            artifacts = {index.artifact: file.read(index.artifact)}
            plain = _PLAIN[index.kind].from_bytes(artifacts[index.artifact])
            TypeAdapter(type(plain)).validate_json(plain.to_bytes(), strict=True)
            artifacts |= {name: file.read(name) for name in _weights(plain)}
        for name, data in artifacts.items():
            if not _ARTIFACT.fullmatch(name) or not name.startswith(hashlib.sha256(data).hexdigest()):
                raise ValueError("a part does not match its checksum")
        _check(index, plain)
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error).strip("\"'")
        reason = f"{path.name} is not a whole hepaflow model: {cause}."
        raise InputError("model-unreadable", reason, "Export and copy it again.") from None
    if index.methods != versions.METHODS:
        reason = f"The model has method version {index.methods}, and this node {versions.METHODS}."
        raise InputError("features-mismatch", reason, "Import it with the release of hepaflow that trained it.")
    return index, artifacts


def _check(index: Index, plain: Any) -> None:
    phases = index.phases.split("+")
    fits = set(phases) <= set(MODELLED) and (index.recipe is None) == (index.kind is ModelKind.DETECTOR)
    if isinstance(plain, LSRModel):
        lengths = {len(each) for each in (plain.features, plain.means, plain.scales, plain.weights)}
        fits &= len(lengths) == 1 and all(phase in phases for phase, _ in plain.features)
        fits &= min(plain.scales, default=1) > 0 and bool(
            index.recipe and load_recipe(*index.recipe).digest == plain.recipe
        )
    elif isinstance(plain, CNNModel):
        fits &= Design(**plain.design).backbone in BACKBONES and (plain.design, plain.phases) == (
            index.settings,
            phases,
        )
    else:
        fits &= DetectorDesign(**plain.design).preset in PRESETS and plain.design == index.settings
    if not fits or (index.cv_auc is None and index.recipe):
        raise ValueError("its parts do not fit together")


def import_model(site: Installation, run_id: int, who: str, index: Index, artifacts: dict[str, bytes]) -> int:
    """It serves at once only where no champion does. Returns its version here."""
    if index.origin == digest(site.installation()):
        raise SetupError(f"The model is this installation's own version {index.version}.")
    for name, data in artifacts.items():
        site.store.put(data, Path(name).suffix)
    with exclusive(site.engine) as connection:
        (job_id,) = jobs.plan(connection, "import", "cpu", [jobs.Plan(digest("import", index.artifact), {})], 0)
        if known := connection.execute(models.select().filter_by(job_id=job_id)).first():
            return int(known.id)
        connection.execute(tables.jobs.update().filter_by(id=job_id).values(state=State.DONE, finished_at=Now()))
        keep = store_recipe if setting(connection, "recipe") else adopt_recipe
        row = index.model_dump(include=_COLUMNS) | {"job_id": job_id, "standing": ModelStatus.IMPORTED}
        row |= {"recipe_id": index.recipe and keep(connection, load_recipe(*index.recipe))}
        row |= {"provenance": index.provenance | {"imported": True}}
        model = connection.execute(models.insert().returning(models), row).one()
        served = connection.execute(standings.peers(model, ModelStatus.CHAMPION)).first()
        reason = f"Imported, as version {index.version} of another installation."
        standings.Decider(connection, run_id, who).decide(
            model, ModelStatus.IMPORTED if served else ModelStatus.CHAMPION, reason
        )
    return int(model.id)
