"""Makes docs/conformance.md from the IBSI digital phantom, and fails if the page is out of date.

To rewrite the page: python -m tests.radiomics.test_conformance
"""

import csv

import pytest

import hepaflow
from hepaflow.workers.radiomics import names
from tests.public import DATA, ROOT

PAGE = ROOT / "docs" / "conformance.md"
VOXELS, VOXEL_VOLUME = 74, 8

# IBSI's tag for each feature, in the order of `names`. A dash stands for a feature that IBSI does not define.
EMPHASES = "glnu glnu_norm gl_var {}"
TAGS = {
    "shape": (
        "morph_{}",
        "pca_elongation pca_flatness pca_least_axis pca_maj_axis pca_min_axis - - - diam volume sphericity area_mesh "
        "av vol_approx comp_1 comp_2 sph_dispr",
    ),
    "firstorder": (
        "{}",
        "stat_p10 stat_p90 stat_energy ih_entropy stat_iqr stat_kurt stat_max stat_mad stat_mean stat_median stat_min "
        "stat_range stat_rmad stat_rms stat_skew stat_energy ih_uniformity stat_var stat_var",
    ),
    "glcm": (
        "cm_{}_3D_avg",
        "auto_corr joint_avg clust_prom clust_shade clust_tend contrast corr diff_avg diff_entr diff_var energy "
        "joint_entr info_corr1 info_corr2 inv_diff_mom inv_diff_mom_norm inv_diff inv_diff_norm inv_var joint_max "
        "sum_entr joint_var sum_avg -",
    ),
    "glrlm": (
        "rlm_{}_3D_avg",
        EMPHASES.format("lgre hgre sre srlge srhge lre lrlge lrhge rlnu rlnu_norm rl_var rl_entr r_perc"),
    ),
    "glszm": (
        "szm_{}_3D",
        EMPHASES.format("lgze hgze sze szlge szhge lze lzlge lzhge zsnu zsnu_norm zs_var zs_entr z_perc"),
    ),
    "gldm": (
        "ngl_{}_3D",
        EMPHASES.format("lgce hgce lde ldlge ldhge hde hdlge hdhge dcnu dcnu_norm dc_var dc_entr dc_perc"),
    ),
    "ngtdm": ("ngt_{}_3D", "busyness coarseness complexity contrast strength"),
}

# Where the definitions differ: why, and how our value becomes IBSI's.
AXIS = "IBSI's covariance divides by N − 1, and ours by N", lambda value: value * (VOXELS / (VOXELS - 1)) ** 0.5
DIFFERENCES = {
    "Kurtosis": ("IBSI subtracts 3", lambda value: value - 3),
    "TotalEnergy": ("Energy times the voxel's volume", lambda value: value / VOXEL_VOLUME),
    "StandardDeviation": ("The square root of IBSI's variance", lambda value: value**2),
    **dict.fromkeys(("MajorAxisLength", "MinorAxisLength", "LeastAxisLength"), AXIS),
}

INTRODUCTION = """# Conformance with IBSI

Each native feature on the digital phantom of the Image Biomarker Standardisation Initiative (Zwanenburg et al.,
Radiology 2020; CC BY 4.0), with bins of width 1 and no resampling. A value agrees if it is within IBSI's tolerance, or
rounds to IBSI's figure. Where definitions differ we follow pyradiomics, and the value agrees once converted.
`tests/radiomics/test_conformance.py` makes this page.

| Feature | hepaflow | IBSI | Tolerance | Result |
|---|---|---|---|---|
"""


def page():
    with (DATA / "ibsi/ibsi1_reference/ibsi_1_reference_values_digital_phantom.csv").open(encoding="utf-8") as file:
        reference = {row["tag"]: row for row in csv.DictReader(file)}
    chosen = {family: [name for name in features if name] for family, features in names.FAMILIES.items()}
    phantom = DATA / "ibsi/digital_phantom/nifti"
    params = {"featureClass": chosen, "setting": {"binWidth": 1}}
    ours = hepaflow.extract(phantom / "image/phantom.nii.gz", phantom / "mask/mask.nii.gz", params)
    lines = []
    for family, (pattern, tags) in TAGS.items():
        for name, tag in zip(names.FAMILIES[family], tags.split(), strict=True):
            if name:
                value = ours[f"original_{family}_{name}"]
                cells = ["", "", "Not in IBSI"] if tag == "-" else judged(name, value, reference[pattern.format(tag)])
                lines.append(f"| {family} {name} | {value:.5g} | {' | '.join(cells)} |\n")
    return INTRODUCTION + "".join(lines)


def judged(name, value, row):
    result, convert = DIFFERENCES.get(name, ("Agrees", float))
    expected, value = float(row["reference value"]), convert(value)
    if abs(value - expected) > float(row["tolerance"]) and float(f"{value:.3g}") != expected:
        result = "DISAGREES"
    return [row["reference value"], row["tolerance"], result]


@pytest.mark.public_data
def test_every_feature_agrees_and_the_page_says_so():
    text = page()
    assert [line for line in text.splitlines() if "DISAGREES" in line] == []
    assert text == PAGE.read_text(encoding="utf-8")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
