"""pyradiomics' parameter format: reading a file, and the values that each setting may take."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hepaflow.workers.errors import InputError

Params = Mapping[str, Any]


def as_text(params: Params) -> bytes:
    """As JSON, with NumPy's numbers and arrays as plain ones."""
    try:
        return json.dumps(params, default=lambda v: v.tolist() if hasattr(v, "tolist") else list(v)).encode()
    except TypeError as error:
        raise invalid(f"The parameters hold more than numbers, texts and lists: {error}.", "Correct them.") from error


def parse(text: bytes) -> Any:
    if text.lstrip().startswith(b'{"'):
        try:
            return json.loads(text)
        except ValueError as error:
            raise invalid(f"The parameter file is not valid JSON: {error}.", "Correct it.") from error
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe").load(text)
    except (YAMLError, ValueError) as error:  # The latter for what looks like a date and is none.
        raise invalid(f"The parameter file is not valid YAML: {' '.join(str(error).split())}", "Correct it.") from error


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


def _is_interpolator(value: Any) -> bool:
    return value in (*INTERPOLATORS, None) and value is not True  # True equals 1.


_FLAG = _Setting(False, "true or false", lambda value: type(value) is bool)
INTERPOLATORS: dict[str | int, str] = {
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
WHOLE_CASE_SETTINGS = {
    "resampledPixelSpacing": _numbers("three numbers, none below 0", range(3, 4), lambda step: step >= 0),
    "interpolator": _Setting("sitkBSpline", "", _is_interpolator, others_exist=True),
    "padDistance": _whole(5, 0),
    "preCrop": _FLAG,
    "normalize": _FLAG,
    "normalizeScale": _positive(1),
    "removeOutliers": _positive(None),
    "resegmentRange": _numbers("one or two numbers", range(1, 3), lambda _: True),
    "resegmentMode": _Setting(
        "absolute", "absolute, relative or sigma", lambda value: value in ("absolute", "relative", "sigma")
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
"""Those that one image type cannot override."""
_SETTINGS = _VIEW_SETTINGS | WHOLE_CASE_SETTINGS


def checked_settings(given: Params) -> dict[str, Any]:
    """Every setting's value, with the defaults for those not given."""
    for name, value in given.items():
        if name not in _SETTINGS:
            raise unsupported(f"the setting {name}")
        setting = _SETTINGS[name]
        if not (setting.accepts(value) or (value is None and setting.default is None)):
            if setting.others_exist:
                raise unsupported(f"{name}: {value}")
            raise invalid(f"{name} is {value!r}.", f"It must be {setting.expected}.")
    return {name: given.get(name, setting.default) for name, setting in _SETTINGS.items()}


def mapping(value: Any, what: str) -> Params:
    if value is not None and not isinstance(value, Mapping):
        raise invalid(f"{what} does not hold `name: value` pairs.", "Write it as pyradiomics' examples do.")
    return value or {}


def invalid(reason: str, remedy: str) -> InputError:
    return InputError("params-invalid", reason, remedy)


def unsupported(what: str) -> InputError:
    return InputError(
        "params-unsupported",
        f"The native engine does not implement {what}.",
        'Check the spelling, or set engine = "pyradiomics" (--engine pyradiomics) to run that library instead.',
    )
