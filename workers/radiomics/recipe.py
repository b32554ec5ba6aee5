"""The settings of an extraction, read from pyradiomics' parameter format."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

from workers import versions
from workers.errors import InputError
from workers.radiomics import names

Params = Mapping[str, Any]

DEFAULT_PARAMS: Params = {
    "imageType": {"Original": {}, "Wavelet": {}},
    "featureClass": {
        "shape": None,
        "firstorder": None,
        "glcm": list(names.GLCM[:22]),
        "glrlm": None,
        "glszm": None,
        "gldm": None,
    },
    "setting": {"binWidth": 25, "resampledPixelSpacing": [1, 1, 1], "padDistance": 10, "voxelArrayShift": 1000},
}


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
        raise _invalid(f'The engine "{engine}" is not known.', "Use native or pyradiomics.")
    if params is None:
        return _from_text(_DEFAULT_TEXT, Engine(engine))
    if isinstance(params, Mapping):
        return _from_text(json.dumps(params, default=list).encode(), Engine(engine))
    try:
        return _from_text(Path(params).read_bytes(), Engine(engine))
    except OSError as error:
        raise _invalid(f"The parameter file cannot be read: {error.strerror}.", "Check its path.") from error


_DEFAULT_TEXT = json.dumps(DEFAULT_PARAMS).encode()


@lru_cache(maxsize=32)
def _from_text(text: bytes, engine: Engine) -> Recipe:
    params = _mapping(_parse(text), "The parameter file")
    for section in params.keys() - {"setting", "imageType", "featureClass", "voxelSetting"}:
        raise _invalid(f'"{section}" is not a section of a parameter file.', "Use setting, imageType or featureClass.")
    given = _mapping(params.get("setting"), "setting")
    choice = _settings({name: given[name] for name in ("label", "label_channel") if name in given}, _SETTINGS)
    method = _method(params, given) if engine is Engine.NATIVE else None
    return Recipe(params, engine, method, choice["label"], choice["label_channel"])


def _parse(text: bytes) -> Any:
    if text.lstrip().startswith(b'{"'):
        try:
            return json.loads(text)
        except ValueError as error:
            raise _invalid(f"The parameter file is not valid JSON: {error}.", "Correct it.") from error
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe").load(text)
    except YAMLError as error:
        raise _invalid(
            f"The parameter file is not valid YAML: {' '.join(str(error).split())}", "Correct it."
        ) from error


def _method(params: Params, given: Params) -> Method:
    if params.get("voxelSetting"):
        raise _invalid("voxelSetting asks for feature maps, which hepaflow does not make.", "Remove that section.")
    settings = _settings(given, _SETTINGS)
    views = _mapping(params.get("imageType"), "imageType") or {"Original": {}}
    classes = _mapping(params.get("featureClass"), "featureClass") or dict.fromkeys(sorted(names.FAMILIES))
    resampled = settings["resampledPixelSpacing"] is not None and settings["interpolator"] is not None
    return Method(
        views=tuple(_view(kind, given, _mapping(own, kind)) for kind, own in views.items()),
        features=tuple((family, _features(family, chosen)) for family, chosen in classes.items()),
        spacing=tuple(map(float, settings["resampledPixelSpacing"][::-1])) if resampled else None,
        interpolator=_INTERPOLATORS[settings["interpolator"] or "sitkBSpline"],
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
        raise _unsupported(f"the image type {kind}")
    for name in own.keys() & _SETTINGS.keys() - _VIEW_SETTINGS.keys():
        raise _unsupported(f"{name} for one image type alone")
    settings = _settings({**given, **own}, _SETTINGS)
    if kind == "LoG" and not settings["sigma"]:
        raise _invalid("The image type LoG has no sigma.", "Give it a list of widths in millimetres.")
    width, shift = float(settings["binWidth"]), float(settings["voxelArrayShift"])
    return View(kind, width, settings["binCount"], shift, settings["wavelet"], tuple(settings["sigma"] or ()))


def _features(family: str, chosen: Any) -> tuple[str, ...]:
    if family not in names.FAMILIES:
        raise _unsupported(f"the feature class {family}")
    if not chosen:
        return names.default_features(family)
    if not isinstance(chosen, list):
        raise _invalid(f"The features of {family} are not a list.", "Write them as [Name, Name].")
    for name in chosen:
        if name is None or name not in names.FAMILIES[family]:
            raise _invalid(f'{family} has no feature "{name}".', f"It has {', '.join(names.default_features(family))}.")
    return tuple(dict.fromkeys(chosen))


@dataclass(frozen=True)
class _Setting:
    default: Any
    expected: str
    accepts: Callable[[Any], bool]
    others_exist: bool = False
    """Whether pyradiomics implements values that the native engine does not."""


def _number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _positive(default: float | None) -> _Setting:
    return _Setting(default, "a number above 0", lambda value: _number(value) and value > 0)


def _whole(default: int | None, least: int, most: int = 2**31) -> _Setting:
    expected = f"a whole number from {least}" + (f" to {most}" if most < 2**31 else " up")
    return _Setting(default, expected, lambda value: type(value) is int and least <= value <= most)


def _numbers(expected: str, lengths: range, accepts: Callable[[float], bool]) -> _Setting:
    return _Setting(
        None,
        expected,
        lambda v: isinstance(v, list) and len(v) in lengths and all(_number(n) and accepts(n) for n in v),
    )


def _only(*values: Any) -> _Setting:
    return _Setting(values[0], "", lambda value: value in values, others_exist=True)


def _is_wavelet(value: Any) -> bool:
    if value == "coif1":
        return True
    import pywt

    return value in pywt.wavelist(kind="discrete")


_FLAG = _Setting(False, "true or false", lambda value: type(value) is bool)
_INTERPOLATORS: dict[str | int, str] = {
    **{name: name for name in ("sitkBSpline", "sitkLinear", "sitkNearestNeighbor")},
    1: "sitkNearestNeighbor",
    2: "sitkLinear",
}
_VIEW_SETTINGS = {
    "binWidth": _positive(25),
    "binCount": _whole(None, 1),
    "voxelArrayShift": _Setting(0, "a number", _number),
    "wavelet": _Setting("coif1", "one of PyWavelets' discrete wavelets", _is_wavelet),
    "sigma": _numbers("a list of numbers above 0", range(1, 100), lambda sigma: sigma > 0),
    # Implemented at pyradiomics' default only.
    "level": _only(1),
    "start_level": _only(0),
    "distances": _only([1]),
    "force2D": _only(False),
    "force2Ddimension": _whole(0, 0, 2),
    "symmetricalGLCM": _only(True),
    "weightingNorm": _only(None),
    "gldm_a": _only(0),
}
_SETTINGS = _VIEW_SETTINGS | {
    "resampledPixelSpacing": _numbers("three numbers, none below 0", range(3, 4), lambda step: step >= 0),
    "interpolator": _only(*_INTERPOLATORS, None),
    "padDistance": _whole(5, 0),
    "preCrop": _FLAG,
    "normalize": _FLAG,
    "normalizeScale": _positive(1),
    "removeOutliers": _positive(None),
    "resegmentRange": _numbers("one or two numbers", range(1, 3), lambda _: True),
    "resegmentMode": _Setting(
        "absolute", "absolute, relative or sigma", ["absolute", "relative", "sigma"].__contains__
    ),
    "resegmentShape": _FLAG,
    "minimumROIDimensions": _whole(2, 1, 3),
    "minimumROISize": _whole(None, 1),
    "label": _whole(None, 1),
    "label_channel": _whole(None, 0),
    # These change no value: masks are always placed by patient coordinates, and only features are returned.
    "correctMask": _FLAG,
    "additionalInfo": _FLAG,
    "geometryTolerance": _Setting(None, "", lambda value: _number(value) and 0 < value <= 0.1, others_exist=True),
}


def _settings(given: Params, known: Mapping[str, _Setting]) -> dict[str, Any]:
    for name, value in given.items():
        if name not in known:
            raise _unsupported(f"the setting {name}")
        if not (known[name].accepts(value) or (value is None and known[name].default is None)):
            if known[name].others_exist:
                raise _unsupported(f"{name}: {value}")
            raise _invalid(f"{name} is {value!r}.", f"It must be {known[name].expected}.")
    return {name: given.get(name, setting.default) for name, setting in known.items()}


def _mapping(value: Any, what: str) -> Params:
    if value is not None and not isinstance(value, Mapping):
        raise _invalid(f"{what} does not hold `name: value` pairs.", "Write it as pyradiomics' examples do.")
    return value or {}


def _invalid(reason: str, remedy: str) -> InputError:
    return InputError("params-invalid", reason, remedy)


def _unsupported(what: str) -> InputError:
    return InputError(
        "params-unsupported",
        f"The native engine does not implement {what}.",
        'Check the spelling, or set engine = "pyradiomics" (--engine pyradiomics) to run that library instead.',
    )
