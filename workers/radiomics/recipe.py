"""What decides a lesion's features, made from a parameter file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

from hepaflow.workers import versions
from hepaflow.workers.limits import MAX_PARAMS_BYTES, check_bytes
from hepaflow.workers.radiomics import names
from hepaflow.workers.radiomics.parameters import (
    INTERPOLATORS,
    WHOLE_CASE_SETTINGS,
    Params,
    as_text,
    checked_settings,
    invalid,
    mapping,
    parse,
    unsupported,
)

DEFAULT_PARAMS: Params = {
    "imageType": {"Original": {}, "Wavelet": {}},
    "featureClass": {
        "shape": None,
        "firstorder": None,
        "glcm": [name for name in names.GLCM if name != "SumAverage"],
        "glrlm": None,
        "glszm": None,
        "gldm": None,
    },
    "setting": {"binWidth": 25, "resampledPixelSpacing": [1, 1, 1], "padDistance": 10, "voxelArrayShift": 1000},
}
_DEFAULT_TEXT = as_text(DEFAULT_PARAMS)


class Engine(StrEnum):
    NATIVE = "native"
    PYRADIOMICS = "pyradiomics"


@dataclass(frozen=True)
class View:
    """One `imageType`, with the settings that it may override."""

    kind: str
    bin_width: float
    bin_count: int | None
    shift: float
    wavelet: str
    sigmas: tuple[float, ...]

    @property
    def prefixes(self) -> list[str]:
        if self.kind == "LoG":
            return [f"log-sigma-{str(sigma).replace('.', '-')}-mm-3D" for sigma in self.sigmas]
        if self.kind == "Wavelet":
            return [f"wavelet-{band}" for band in (*names.BANDS[1:], names.BANDS[0])]
        return ["original"]


@dataclass(frozen=True)
class Method:
    """What the native engine does. `spacing` is (z, y, x)."""

    views: tuple[View, ...]
    features: tuple[tuple[str, tuple[str, ...]], ...]
    spacing: tuple[float, ...] | None
    interpolator: str
    pad: int
    pre_crop: bool
    normalise_scale: float | None
    outlier_limit: float | None
    resegment_range: tuple[float, ...] | None
    resegment_mode: str
    resegment_shape: bool
    least_dimensions: int
    least_voxels: int

    @cached_property
    def layout(self) -> names.Layout:
        return names.Layout.of(self.features, [prefix for view in self.views for prefix in view.prefixes])


@dataclass(frozen=True)
class Recipe:
    """Everything that decides a lesion's features. `method` is None when pyradiomics itself is the engine."""

    params: Params = field(compare=False)
    engine: Engine
    method: Method | None
    label: int | None
    channel: int | None

    @cached_property
    def digest(self) -> str:
        settings = asdict(self.method) if self.method else self.params
        text = json.dumps([versions.RADIOMICS, self.engine, settings, self.label, self.channel], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()


def load_recipe(params: Params | str | PathLike[str] | None, engine: str = Engine.NATIVE) -> Recipe:
    """From a YAML or JSON parameter file, the same as a mapping, or None for the default 788 features."""
    if engine not in tuple(Engine):
        raise invalid(f'The engine "{engine}" is not known.', "Use native or pyradiomics.")
    if params is None:
        return _from_text(_DEFAULT_TEXT, Engine(engine))
    if isinstance(params, Mapping):
        return _from_text(as_text(params), Engine(engine))
    try:
        check_bytes(Path(params), "parameter file", MAX_PARAMS_BYTES)
        return _from_text(Path(params).read_bytes(), Engine(engine))
    except OSError as error:
        raise invalid(f"The parameter file cannot be read: {error.strerror}.", "Check its path.") from error


@lru_cache(maxsize=32)
def _from_text(text: bytes, engine: Engine) -> Recipe:
    params = mapping(parse(text), "The parameter file")
    if unknown := [name for name in params if name not in ("setting", "imageType", "featureClass", "voxelSetting")]:
        raise invalid(
            f'"{unknown[0]}" is not a section of a parameter file.', "Use setting, imageType or featureClass."
        )
    given = mapping(params.get("setting"), "setting")
    choice = checked_settings({name: given[name] for name in ("label", "label_channel") if name in given})
    method = _method(params, given) if engine is Engine.NATIVE else None
    as_text(params)  # Refuses what YAML has and a job cannot carry, such as a date.
    return Recipe(params, engine, method, choice["label"], choice["label_channel"])


def _method(params: Params, given: Params) -> Method:
    if params.get("voxelSetting"):
        raise invalid("voxelSetting asks for feature maps, which hepaflow does not make.", "Remove that section.")
    settings = checked_settings(given)
    views = mapping(params.get("imageType"), "imageType") or {"Original": {}}
    classes = mapping(params.get("featureClass"), "featureClass") or dict.fromkeys(sorted(names.FAMILIES))
    resampled = settings["resampledPixelSpacing"] is not None and settings["interpolator"] is not None
    return Method(
        views=tuple(_view(kind, given, mapping(own, kind)) for kind, own in views.items()),
        features=tuple((family, _features(family, chosen)) for family, chosen in classes.items()),
        spacing=tuple(map(float, settings["resampledPixelSpacing"][::-1])) if resampled else None,
        interpolator=INTERPOLATORS[settings["interpolator"] or "sitkBSpline"],
        pad=settings["padDistance"],
        pre_crop=settings["preCrop"],
        normalise_scale=float(settings["normalizeScale"]) if settings["normalize"] else None,
        outlier_limit=settings["removeOutliers"],
        resegment_range=settings["resegmentRange"] and tuple(sorted(map(float, settings["resegmentRange"]))),
        resegment_mode=settings["resegmentMode"],
        resegment_shape=settings["resegmentShape"],
        least_dimensions=settings["minimumROIDimensions"],
        least_voxels=(settings["minimumROISize"] or 1) + 1,
    )


def _view(kind: str, given: Params, own: Params) -> View:
    if kind not in ("Original", "Wavelet", "LoG"):
        raise unsupported(f"the image type {kind}")
    if misplaced := [name for name in own if name in WHOLE_CASE_SETTINGS]:
        raise unsupported(f"{misplaced[0]} for one image type alone")
    settings = checked_settings({**given, **own})
    if kind == "LoG" and not settings["sigma"]:
        raise invalid("The image type LoG has no sigma.", "Give it a list of widths in millimetres.")
    width, shift = float(settings["binWidth"]), float(settings["voxelArrayShift"])
    return View(kind, width, settings["binCount"], shift, settings["wavelet"], tuple(settings["sigma"] or ()))


def _features(family: str, chosen: Any) -> tuple[str, ...]:
    if family not in names.FAMILIES:
        raise unsupported(f"the feature class {family}")
    if not chosen:
        return names.default_features(family)
    if not isinstance(chosen, list):
        raise invalid(f"The features of {family} are not a list.", "Write them as [Name, Name].")
    for name in chosen:
        if name is None or name not in names.FAMILIES[family]:
            raise invalid(f'{family} has no feature "{name}".', f"It has {', '.join(names.default_features(family))}.")
    return tuple(dict.fromkeys(chosen))
