"""Settings: from options, then HEPAFLOW_* variables, then hepaflow.toml in the workspace."""

import fcntl
import json
import os
import re
import shlex
import tomllib
from datetime import time
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    create_model,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError
from pydantic_settings.sources import InitSettingsSource

from hepaflow.db.errors import SetupError
from hepaflow.orchestrator.kinds import KINDS, model_kind
from hepaflow.orchestrator.targets import Target, targets_of

DEFAULT_WORKSPACE = Path("hepaflow-workspace")
PRIVATE_BROKER = "passwords/broker-url"
"""In the workspace. `hepaflow up` holds a lock on it for as long as its Redis is meant to run."""

BUILT_IN = ["builtin"]

_PREFIX = "HEPAFLOW_"
_EXTRA = "Extra inputs are not permitted"


def _in_order(window: tuple[float, float]) -> tuple[float, float]:
    if window[0] >= window[1]:
        raise ValueError("a window is [lowest, highest] in Hounsfield units")
    return window


Window = Annotated[tuple[float, float], AfterValidator(_in_order)]
Password = Annotated[str, Field(min_length=8)]
Port = Annotated[int, Field(ge=1, le=65535)]
LIVER_WINDOW = -50.0, 250.0


class PacsSettings(BaseModel, extra="forbid", allow_inf_nan=False):
    """What is not set is as in `workers.pacs.peer.Access`."""

    user: str | None = None
    password: str | None = Field(None, repr=False)
    token: str | None = Field(None, repr=False)
    ca_file: str | None = None
    own_title: Annotated[str, Field(pattern=r"^[\w .-]{1,16}$")] | None = None
    move_port: Port | None = None
    connections: PositiveInt | None = None
    patience: PositiveFloat | None = None


class Settings(BaseSettings):
    """`load_settings` adds a table for each kind of model."""

    model_config = SettingsConfigDict(env_prefix=_PREFIX, extra="forbid", env_ignore_empty=True)

    workspace: Path
    database_url: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    store: Path | None = None
    roots: dict[str, str] = {}
    slots: PositiveInt | None = None
    params: Path | None = None
    engine: Literal["native", "pyradiomics"] | None = None
    max_slice_thickness: PositiveFloat = 7.5
    labels: dict[str, bool] = {}
    label_window_days: NonNegativeInt = 90
    segmenter: Annotated[list[str] | None, NoDecode] = None
    """A command, or BUILT_IN, or empty for none. None is the built-in one wherever it can run."""
    learn_from: Literal["all", "reviewed"] = "all"
    phases_from_pixels: bool = True
    segmenter_seconds: PositiveFloat = 3600
    models: Annotated[list[str] | None, NoDecode] = None
    targets: dict[str, dict[str, Any]] = {}
    weights: Path | None = None
    sensitivity: Annotated[float, Field(gt=0, le=1)] | None = None
    require_approval: bool = False
    night_at: Literal["never"] | time = time(2)
    pacs: dict[str, PacsSettings] = {}
    send_to: str | None = None
    job_seconds: PositiveFloat = 7200
    job_gigabytes: PositiveFloat | None = None
    flower_host: str = "127.0.0.1"
    flower_port: Port = 5555
    flower_password: Password | None = Field(None, repr=False)
    flower_url: Annotated[str, Field(pattern="^https?://")] | None = None
    web_host: str = "127.0.0.1"
    web_port: Port = 8000
    web_password: Password | None = Field(None, repr=False)

    @field_validator("models", mode="before")
    @classmethod
    def _split_names(cls, names: Any) -> Any:
        return re.findall(r"\w+", names.lower()) if isinstance(names, str) else names

    @field_validator("labels", mode="before")
    @classmethod
    def _no_settings(cls, words: Any) -> Any:
        """In TOML, a line that is added below a table's heading falls into that table."""
        if isinstance(words, dict) and (strays := words.keys() & cls.model_fields.keys()):
            raise ValueError(f"{min(strays)} is a setting, and belongs above the first [heading]")
        return words

    @field_validator("night_at", mode="before")
    @classmethod
    def _read_clock(cls, at: Any) -> Any:
        """pydantic would take a bare number for seconds, and would accept a zone that the scheduler does not use."""
        if at != "never" and not re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d)?", str(at)):
            raise ValueError('write a local time such as "02:00", or "never"')
        return f"0{at}" if str(at)[1] == ":" else at

    @field_validator("segmenter", mode="before")
    @classmethod
    def _split_command(cls, command: Any) -> Any:
        if isinstance(command, str):
            command = json.loads(command) if command.startswith("[") else shlex.split(command)
        if isinstance(command, list) and (word := [str(part).lower() for part in command]) in (["none"], BUILT_IN):
            return BUILT_IN if word == BUILT_IN else []
        if command and not all(place in str(command) for place in ("{image}", "{mask}")):
            raise ValueError('write "builtin", "none", or a command that holds {image} and {mask}')
        return command

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, InitSettingsSource(settings_cls, _from_file(init_settings()["workspace"]))

    def with_values(self, values: dict[str, Any]) -> "Settings":
        """From plain data, such as another node has stored."""
        fields: dict[str, Any] = type(self).model_fields
        known = (name for name in values if name in fields)
        return self.model_copy(update={n: TypeAdapter(fields[n].annotation).validate_python(values[n]) for n in known})

    @property
    def all_targets(self) -> list[Target]:
        hcc, *others = targets_of(self.targets)
        return [hcc.model_copy(update={"words": hcc.words | self.labels}), *others]

    @property
    def segmenter_command(self) -> list[str]:
        return self.segmenter if self.segmenter and self.segmenter != BUILT_IN else []

    def needed_broker(self, who: str) -> str:
        if not self.broker_url:
            raise SetupError(f"{who} needs HEPAFLOW_BROKER_URL. On one machine, `hepaflow up` starts everything.")
        return self.broker_url

    @property
    def report_file(self) -> Path:
        return self.workspace / "report.html"

    @property
    def slot_count(self) -> int:
        return self.slots or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


_TABLES: dict[str, Any] = dict.fromkeys(KINDS, (dict[str, Any], {}))
_WithKinds = create_model("Settings", __base__=Settings, **_TABLES)


def load_settings(workspace: Path | None, **options: Any) -> Settings:
    """`options` that are None were not given."""
    for variable in os.environ:
        if variable.startswith(_PREFIX) and variable.removeprefix(_PREFIX).lower() not in _WithKinds.model_fields:
            raise SetupError(f"{variable} is not a setting. The settings are: {', '.join(_WithKinds.model_fields)}.")
    folder = (workspace or Path(os.environ.get(f"{_PREFIX}WORKSPACE") or DEFAULT_WORKSPACE)).absolute()
    table: tuple[str, ...] = ()
    try:
        settings = _WithKinds(workspace=folder, **{name: value for name, value in options.items() if value is not None})
        for name, fields in settings.targets.items():
            table = "targets", name
            for kind in (kind for each in targets_of({name: fields}) for kind in each.models or ()):
                model_kind(kind)
        for name in KINDS.keys() & settings.model_fields_set | set(settings.models or ()):
            table = (name,)
            model_kind(name).settings(settings)
    except ValidationError as error:
        # Without the values, which may hold a password.
        faults = (
            f"{'.'.join(map(str, table + each['loc']))}: {each['msg']}".replace(_EXTRA, "not a setting")
            for each in error.errors()
        )
        raise SetupError(f"The settings are not valid. {'; '.join(faults)}.") from None
    except SettingsError as error:
        raise SetupError(f"The settings are not valid: {error}. Write lists and tables as JSON.") from None
    settings.broker_url = settings.broker_url or _private_broker(folder / PRIVATE_BROKER)
    return settings


def _private_broker(note: Path) -> str | None:
    if note.is_file():
        with note.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read()
    return None


def _from_file(workspace: Path) -> dict[str, Any]:
    path = workspace / "hepaflow.toml"
    if not path.is_file():
        return {}
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise SetupError(f"{path} is not valid TOML: {error}.") from None
    if "workspace" in values:
        raise SetupError(f"{path} cannot set the workspace, which is its own folder. Use --workspace.")
    paths = values.keys() & {"store", "params", "weights"}
    return values | {name: workspace / os.path.expanduser(str(values[name])) for name in paths}  # noqa: PTH111
