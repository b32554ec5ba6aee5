"""Contrast phases."""

from enum import StrEnum


class Phase(StrEnum):
    UNENHANCED = "unenhanced"
    ARTERIAL = "arterial"
    VENOUS = "venous"
    DELAYED = "delayed"
    SINGLE = "single"
    UNKNOWN = "unknown"
    IGNORED = "ignored"


MODELLED = (Phase.UNENHANCED, Phase.ARTERIAL, Phase.VENOUS, Phase.DELAYED, Phase.SINGLE)
"""The phases that models are trained on, in the order of their features."""
