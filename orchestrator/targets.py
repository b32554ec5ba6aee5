"""Targets: the yes-or-no questions that models learn. The database keeps those of the last run for every node."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, model_validator
from sqlalchemy import Connection

from hepaflow.db.enums import Level
from hepaflow.db.errors import SetupError
from hepaflow.db.rows import set_setting, setting
from hepaflow.db.tables import labels

YES, NO = ("1", "yes", "y", "true", "positive", "pos"), ("0", "no", "n", "false", "negative", "neg")

_TAKEN = set("accession automatic date diagnosis image mask number phase segment split verdict".split())  # noqa: SIM905


class Target(BaseModel, extra="forbid", frozen=True, coerce_numbers_to_str=True):
    """A cell with a word of `exclude` gives no label. `words` are those under [labels], which come before the others.

    With no `models`, every kind that suits any target learns it.
    """

    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,31}$")]
    title: str
    column: Annotated[str, Field(pattern=r"[^\W_]")]
    level: Level = Level.LESION
    positive: tuple[str, ...] = (*YES, "present")
    negative: tuple[str, ...] = (*NO, "absent")
    exclude: tuple[str, ...] = ()
    words: dict[str, bool] = {}
    models: tuple[str, ...] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name in _TAKEN or self.name.endswith(("_id", "_uid", "_channel")):
            raise ValueError(f"{self.name} names another column, so choose another name")
        if len(self.model_fields_set & {"positive", "negative"}) == 1:  # Or grade 1 might be read as yes.
            raise ValueError("give both positive and negative, or neither")
        if both := {word.casefold() for word in self.positive} & {word.casefold() for word in self.negative}:
            raise ValueError(f'"{min(both)}" is both positive and negative')
        return self

    @property
    def topic(self) -> str:
        """What its label is called in exports and corrections."""
        return "diagnosis" if self.name == "hcc" else self.name


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


HCC = Target(
    name="hcc",
    title="HCC",
    column="diagnosis",
    positive=YES + _words("hcc, hepatocellular carcinoma"),
    negative=NO
    + _words(
        "non hcc, nonhcc, not hcc, no hcc, icc, icca, cholangiocarcinoma, intrahepatic cholangiocarcinoma, metastasis, "
        "metastases, haemangioma, hemangioma, fnh, focal nodular hyperplasia, adenoma, hepatocellular adenoma, cyst, "
        "abscess, benign"
    ),
)
BDTT = Target(
    name="bdtt",
    title="BDTT",
    column="bdtt",
    level=Level.STUDY,
    positive=YES + _words("bdtt, present"),
    negative=NO + _words("non bdtt, no bdtt, absent"),
    models=("detector",),
)
BUILT_IN = {target.name: target for target in (HCC, BDTT)}


def targets_of(tables: Mapping[str, Mapping[str, Any]]) -> list[Target]:
    """The built-in ones come first. A table under one's name changes only the fields that it gives."""
    defaults = {name: target.model_dump() for name, target in BUILT_IN.items()}
    defaults |= {name: {"title": name, "column": name} for name in tables if name not in defaults}
    return [Target(**{**own, **tables.get(name, {}), "name": name}) for name, own in defaults.items()]


def stored_targets(connection: Connection) -> list[Target]:
    removed = setting(connection, "removed targets") or []
    return [target for target in targets_of(setting(connection, "targets") or {}) if target.name not in removed]


def adopt_targets(connection: Connection, targets: list[Target]) -> None:
    """One that is no longer defined keeps its labels and models, which come back with it."""
    known, defined = setting(connection, "targets") or {}, {target.name: target for target in targets}
    for before in targets_of(known):
        if (now := defined.get(before.name, before)).level is not before.level:
            raise SetupError(f"The target {now.name} is one of each {before.level}. Another level needs another name.")
        if now.column != before.column:
            connection.execute(labels.delete().filter_by(task=now.name))
    set_setting(connection, "targets", known | {name: each.model_dump(mode="json") for name, each in defined.items()})
    set_setting(connection, "removed targets", sorted(known.keys() - defined.keys()))
