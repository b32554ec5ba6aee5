"""The features' names, in the order that each kernel returns them, and their order in a result."""

from collections.abc import Iterable
from dataclasses import dataclass

BANDS = ("LLL", "LLH", "LHL", "LHH", "HLL", "HLH", "HHL", "HHH")
"""The letters are the filters along x, y and z."""

SHAPE = (
    "Elongation", "Flatness", "LeastAxisLength", "MajorAxisLength", "MinorAxisLength", "Maximum2DDiameterSlice",
    "Maximum2DDiameterColumn", "Maximum2DDiameterRow", "Maximum3DDiameter", "MeshVolume", "Sphericity", "SurfaceArea",
    "SurfaceVolumeRatio", "VoxelVolume", "Compactness1", "Compactness2", "SphericalDisproportion",
)  # fmt: skip

FIRST_ORDER = (
    "10Percentile", "90Percentile", "Energy", "Entropy", "InterquartileRange", "Kurtosis", "Maximum",
    "MeanAbsoluteDeviation", "Mean", "Median", "Minimum", "Range", "RobustMeanAbsoluteDeviation", "RootMeanSquared",
    "Skewness", "TotalEnergy", "Uniformity", "Variance", "StandardDeviation",
)  # fmt: skip

GLCM = (
    "Autocorrelation", "JointAverage", "ClusterProminence", "ClusterShade", "ClusterTendency", "Contrast",
    "Correlation", "DifferenceAverage", "DifferenceEntropy", "DifferenceVariance", "JointEnergy", "JointEntropy",
    "Imc1", "Imc2", "Idm", "Idmn", "Id", "Idn", "InverseVariance", "MaximumProbability", "SumEntropy", "SumSquares",
    "SumAverage",
)  # fmt: skip

NGTDM = ("Busyness", "Coarseness", "Complexity", "Contrast", "Strength")

# One row per formula, in the kernel's order: its name in GLRLM, GLSZM and GLDM.
EMPHASES = (
    ("GrayLevelNonUniformity",) * 3,
    ("GrayLevelNonUniformityNormalized", "GrayLevelNonUniformityNormalized", None),
    ("GrayLevelVariance",) * 3,
    ("LowGrayLevelRunEmphasis", "LowGrayLevelZoneEmphasis", "LowGrayLevelEmphasis"),
    ("HighGrayLevelRunEmphasis", "HighGrayLevelZoneEmphasis", "HighGrayLevelEmphasis"),
    ("ShortRunEmphasis", "SmallAreaEmphasis", "SmallDependenceEmphasis"),
    ("ShortRunLowGrayLevelEmphasis", "SmallAreaLowGrayLevelEmphasis", "SmallDependenceLowGrayLevelEmphasis"),
    ("ShortRunHighGrayLevelEmphasis", "SmallAreaHighGrayLevelEmphasis", "SmallDependenceHighGrayLevelEmphasis"),
    ("LongRunEmphasis", "LargeAreaEmphasis", "LargeDependenceEmphasis"),
    ("LongRunLowGrayLevelEmphasis", "LargeAreaLowGrayLevelEmphasis", "LargeDependenceLowGrayLevelEmphasis"),
    ("LongRunHighGrayLevelEmphasis", "LargeAreaHighGrayLevelEmphasis", "LargeDependenceHighGrayLevelEmphasis"),
    ("RunLengthNonUniformity", "SizeZoneNonUniformity", "DependenceNonUniformity"),
    ("RunLengthNonUniformityNormalized", "SizeZoneNonUniformityNormalized", "DependenceNonUniformityNormalized"),
    ("RunVariance", "ZoneVariance", "DependenceVariance"),
    ("RunEntropy", "ZoneEntropy", "DependenceEntropy"),
    ("RunPercentage", "ZonePercentage", None),
)
_GLRLM, _GLSZM, _GLDM = zip(*EMPHASES, strict=True)

FAMILIES: dict[str, tuple[str | None, ...]] = {
    "shape": SHAPE,
    "firstorder": FIRST_ORDER,
    "glcm": (*GLCM, "MCC"),
    "glrlm": _GLRLM,
    "glszm": _GLSZM,
    "gldm": _GLDM,
    "ngtdm": NGTDM,
}

_ONLY_BY_NAME = {"Compactness1", "Compactness2", "SphericalDisproportion", "StandardDeviation"}


def default_features(family: str) -> tuple[str, ...]:
    """A family's features in pyradiomics' order, which is that of its methods' names."""
    chosen = (name for name in FAMILIES[family] if name and name not in _ONLY_BY_NAME)
    return tuple(sorted(chosen, key=lambda name: name + "FeatureValue"))


@dataclass(frozen=True)
class Layout:
    """The engine computes whole `families`: shape once, then the others for each image. `picks` selects `names`."""

    shape: bool
    families: tuple[str, ...]
    mcc: bool
    names: tuple[str, ...]
    picks: tuple[int, ...]

    @classmethod
    def of(cls, features: Iterable[tuple[str, tuple[str, ...]]], prefixes: list[str]) -> "Layout":
        chosen = dict(features)
        families = tuple(family for family in chosen if family != "shape")
        blocks = [("original", "shape")] if "shape" in chosen else []
        blocks += [(prefix, family) for prefix in prefixes for family in families]
        picks: dict[str, int] = {}
        start = 0
        for prefix, family in blocks:
            picks |= {f"{prefix}_{family}_{name}": start + FAMILIES[family].index(name) for name in chosen[family]}
            start += len(FAMILIES[family])
        return cls("shape" in chosen, families, "MCC" in chosen.get("glcm", ()), tuple(picks), tuple(picks.values()))
