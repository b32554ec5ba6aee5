"""Models as one file for another hospital: a zip of JSON and safetensors, with nothing about any patient."""

import hashlib
import io
import re
import zipfile
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError, model_validator
from sqlalchemy import Row

from hepaflow.db.connection import Now, exclusive
from hepaflow.db.decisions import Decider, version
from hepaflow.db.enums import ModelStatus
from hepaflow.db.errors import SetupError
from hepaflow.db.installation import Installation
from hepaflow.db.queries import champions
from hepaflow.db.rows import digest, setting
from hepaflow.db.store import write_atomically
from hepaflow.db.tables import models, recipes
from hepaflow.orchestrator.datasets.extraction import adopt_recipe, store_recipe
from hepaflow.orchestrator.dispatch.dispatcher import RunContext
from hepaflow.orchestrator.kinds import model_kind
from hepaflow.orchestrator.targets import adopt_targets, stored_targets
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.phases import MODELLED
from hepaflow.workers.limits import check_bytes
from hepaflow.workers.radiomics.recipe import load_recipe

MAX_BYTES = 4 << 30

_INDEX = "hepaflow-model.json"
_ARTIFACT = re.compile(r"[0-9a-f]{64}\.(json|safetensors)")


class Entry(BaseModel, extra="forbid", allow_inf_nan=False):
    """`method` is its kind's version. Its `recipe` is the parameters and the engine."""

    version: int
    method: int
    recipe: tuple[dict[str, Any], str] | None
    task: str
    kind: str
    phases: str
    artifact: str
    settings: dict[str, Any]
    patients: int
    kept: int | None
    cv_auc: float | None
    figures: dict[str, Any]
    provenance: dict[str, Any]


class Index(BaseModel, extra="forbid"):
    """`origin` is a digest of the installation that wrote it."""

    format: Literal[2] = 2
    origin: str
    models: Annotated[list[Entry], Field(min_length=1)]

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, fields: Any) -> Any:
        """Format 1 has one model, and one version for all methods, which was 4 when each kind's was 1."""
        if fields["format"] != 1:
            return fields
        entry = {name: fields[name] for name in Entry.model_fields if name != "method"}
        return {"origin": fields["origin"], "models": [entry | {"method": fields["methods"] - 3}]}


_COLUMNS = set(Entry.model_fields) & set(models.c.keys())


def export_models(site: Installation, number: int | None, target: str | None, out: Path | None) -> Path:
    """That version, or else all the champions of a target, by default the first that has any."""
    with site.engine.connect() as connection:
        serving = [model for model in champions(connection) if not model.unsound]
        target = target or next((x.name for x in stored_targets(connection) if x.name in {m.task for m in serving}), "")
        chosen = [version(connection, number)] if number else [model for model in serving if model.task == target]
        used = {row.id: (row.params, row.engine) for row in connection.execute(recipes.select())}
    if not chosen:
        raise SetupError("There is no such champion. Name a version from `hepaflow models list`.")
    entries, names = [], set()
    for model in sorted(chosen, key=lambda model: model.id):
        own = {name: getattr(model, name) for name in _COLUMNS}
        own["provenance"] = {"validated": model.validated} | model.provenance
        entries.append(
            Entry(version=model.id, method=model.provenance["method"], recipe=used.get(model.recipe_id), **own)
        )
        names |= {model.artifact, *model_kind(model.kind).artifacts(site.store.get(model.artifact))}
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        file.writestr(
            _INDEX, Index(format=2, origin=digest(site.installation()), models=entries).model_dump_json(indent=1)
        )
        for name in sorted(names):
            file.writestr(name, site.store.get(name))
    path = out or Path(f"{chosen[0].kind}-{number}.hepaflow" if number else f"{target}.hepaflow")
    write_atomically(path, data.getvalue())
    return path


def read_models(path: Path) -> tuple[Index, dict[str, bytes]]:
    """Checks all that a job will rely on, since the file comes from elsewhere."""
    check_bytes(path, "model file", MAX_BYTES)
    try:
        with zipfile.ZipFile(path) as file:
            if sum(entry.file_size for entry in file.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES:,} bytes")
            index = Index.model_validate_json(file.read(_INDEX))
            artifacts = {name: file.read(name) for name in file.namelist() if name != _INDEX}
        for name, data in artifacts.items():
            if not _ARTIFACT.fullmatch(name) or not name.startswith(hashlib.sha256(data).hexdigest()):
                raise ValueError("a part does not match its checksum")
        for entry in index.models:
            _check(entry, artifacts)
    except InputError:
        raise
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error).strip("\"'")
        reason = f"{path.name} is not a whole hepaflow model: {cause}."
        raise InputError("model-unreadable", reason, "Export and copy it again.") from None
    return index, artifacts


def _check(entry: Entry, artifacts: dict[str, bytes]) -> None:
    kind, content = model_kind(entry.kind), artifacts[entry.artifact]
    if entry.method != kind.version:
        reason = f"The {kind.name} model has method version {entry.method}, and this node {kind.version}."
        raise InputError("features-mismatch", reason, "Import it with the release of hepaflow that trained it.")
    fits = set(entry.phases.split("+")) <= set(MODELLED) and bool(entry.recipe) == kind.uses_features
    if not (fits and kind.fits(entry, content) and artifacts.keys() >= set(kind.artifacts(content))):
        raise ValueError("its parts do not fit together")


def import_models(run: RunContext, who: str, index: Index, artifacts: dict[str, bytes]) -> list[Row[Any]]:
    """One serves at once only if it can score a set of phases that no champion here can."""
    if index.origin == digest(run.site.installation()):
        raise SetupError(f"The file holds this installation's own version {index.models[0].version}.")
    for name, data in artifacts.items():
        run.site.store.put(data, Path(name).suffix)
    with exclusive(run.site.engine) as connection:
        defined = {each.name: each for each in (*run.settings.all_targets, *stored_targets(connection))}
        if lacking := {entry.task for entry in index.models} - defined.keys():
            raise SetupError(f"The model's target is not defined here. Add [targets.{min(lacking)}] to hepaflow.toml.")
        adopt_targets(connection, list(defined.values()))
        local = [model for model in champions(connection) if not model.unsound]
        return [_import(Decider(connection, run.dispatcher.run_id, who), entry, local) for entry in index.models]


def _import(decider: Decider, entry: Entry, local: list[Row[Any]]) -> Row[Any]:
    connection, identity = decider.connection, entry.model_dump(include={"task", "phases", "artifact"})
    if known := connection.execute(models.select().filter_by(job_id=None, **identity)).first():
        return known
    keep = store_recipe if setting(connection, "recipe") else adopt_recipe
    row = entry.model_dump(include=_COLUMNS) | {"standing": ModelStatus.IMPORTED}
    row |= {"recipe_id": entry.recipe and keep(connection, load_recipe(*entry.recipe))}
    row |= {"provenance": entry.provenance | {"imported": True, "method": entry.method}}
    model = connection.execute(models.insert().values(made_at=Now()).returning(models), row).one()
    alike = (x for x in local if (x.task, x.kind, x.recipe_id) == (model.task, model.kind, model.recipe_id))
    is_covered = any(set(each.phases.split("+")) <= set(model.phases.split("+")) for each in alike)
    reason = f"Imported, as version {entry.version} of another installation."
    decider.decide(model, ModelStatus.IMPORTED if is_covered else ModelStatus.CHAMPION, reason)
    return model
