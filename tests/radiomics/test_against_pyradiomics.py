"""Random images, masks, spacings and settings, through both engines."""

import logging
import math
import warnings

import numpy as np
import pytest
import SimpleITK as sitk
from radiomics.featureextractor import RadiomicsFeatureExtractor
from radiomics.imageoperations import resampleImage
from scipy.ndimage import gaussian_filter

import hepaflow
from tests.radiomics.agreement import MESH, disagreements
from tests.users import image_of

logging.getLogger("radiomics").setLevel(logging.CRITICAL)


def pick(generator, *options):
    return options[generator.integers(len(options))]


def random_case(generator, flat_regions):
    shape = tuple(generator.integers(7, 22, 3))
    voxels = generator.normal(pick(generator, -700, 0, 90), pick(generator, 30, 60, 200), shape)
    if flat_regions:
        voxels[:, : shape[1] * 2 // 3] = pick(generator, -1000, 0, 50, 77)
    field = gaussian_filter(generator.normal(size=shape), pick(generator, 0.5, 1.5, 3))
    inside = field > np.quantile(field, generator.uniform(0.2, 0.7))
    form = pick(generator, "to the edge", "to the edge", "inner", "one slice")
    if form == "inner":
        inside &= np.pad(np.ones(np.subtract(shape, 2), bool), 1)
    elif form == "one slice":
        axis = generator.integers(3)
        layers = np.moveaxis(inside, axis, 0)
        layers[np.arange(len(layers)) != layers.sum(axis=(1, 2)).argmax()] = False
    spacing = pick(generator, (1.0, 1.0, 1.0), (0.8, 0.8, 2.5), (2.5, 2.5, 0.7), tuple(generator.uniform(0.5, 2, 3)))
    origin = tuple(generator.uniform(-200, 200, 3).round(1))
    dtype = pick(generator, np.int16, np.int16, np.int32, np.float32, np.float64)
    images = image_of(voxels.astype(dtype), spacing, origin), image_of(inside.astype(np.uint8) * 2, spacing, origin)
    direction = np.diag(generator.choice([1.0, -1.0], 3)).ravel().tolist()
    for image in images:
        image.SetDirection(direction)
    return images


def random_params(generator, flat_regions):
    setting = {"label": 2, "additionalInfo": False, "voxelArrayShift": pick(generator, 0, 1000)}
    setting |= pick(
        generator, {"binWidth": 25}, {"binWidth": 12.3}, {"binWidth": 10}, {"binCount": 16}, {"binCount": 40}
    )
    family = pick(generator, "coif1", "coif1", "haar", "bior2.2", "db4", "sym4")
    image_types = {"Original": {}, "Wavelet": {"wavelet": family}}
    if generator.random() < 0.3:
        image_types["LoG"] = {"sigma": [1.0, 1.5], "binWidth": 5}
    # Interpolating a flat region gives whole numbers, whose truncation pyradiomics leaves to rounding noise.
    if not flat_regions and generator.random() < 0.6:
        setting["resampledPixelSpacing"] = pick(generator, [1, 1, 1], [1, 1, 1], [1.3, 0.9, 1.1], [0.9, 0.9, 0])
        setting["interpolator"] = pick(generator, "sitkBSpline", "sitkBSpline", "sitkLinear", "sitkNearestNeighbor")
        setting["padDistance"] = pick(generator, 2, 5, 10)
    elif generator.random() < 0.3:
        setting |= {"preCrop": True, "padDistance": 2}
    if generator.random() < 0.25:
        setting |= {"normalize": True, "normalizeScale": 100} | pick(generator, {}, {"removeOutliers": 3})
    if generator.random() < 0.25:
        setting |= pick(
            generator,
            {"resegmentRange": [-2, 2.5], "resegmentMode": "sigma"},
            {"resegmentRange": [-800, 180]},
            {"resegmentRange": [-50, 50], "resegmentMode": "relative"},
        )
        setting["resegmentShape"] = pick(generator, True, False)
    return {"imageType": image_types, "setting": setting}


def pyradiomics(image, mask, params):
    with warnings.catch_warnings(action="ignore"):
        return {name: float(value) for name, value in RadiomicsFeatureExtractor(params).execute(image, mask).items()}


def beyond_noise(name, ours, theirs, features):
    """Whether a difference is more than the rounding noise that docs/radiomics.md lists."""
    if name.endswith(("MCC", "Imc2", "LeastAxisLength", "Flatness")):
        return not math.isclose(ours, theirs, abs_tol=1e-6)
    if name.endswith(("Skewness", "Kurtosis")) and features[name[:-8] + "Range"] == 0:
        return ours != 0
    return not name.endswith(MESH)


def lands_on_whole_numbers(image, mask, setting):
    """Or, in single precision, halfway between two numbers. Rounding noise then decides what pyradiomics keeps."""
    if setting.get("interpolator") in (None, "sitkNearestNeighbor"):
        return False
    if image.GetPixelID() == sitk.sitkFloat32:
        return setting["interpolator"] == "sitkLinear"
    values = sitk.GetArrayFromImage(resampleImage(sitk.Cast(image, sitk.sitkFloat64), mask, **setting)[0])
    return np.abs(values - values.round())[values != 0].min() < 1e-6


def compare(seed):
    generator = np.random.default_rng(seed)
    flat_regions = seed % 4 == 0
    (image, mask), params = random_case(generator, flat_regions), random_params(generator, flat_regions)
    if lands_on_whole_numbers(image, mask, params["setting"]):
        fractions = sitk.GetImageFromArray(generator.random(image.GetSize()[::-1]))
        fractions.CopyInformation(image)
        image = sitk.Cast(image, sitk.sitkFloat64) + fractions
    try:
        theirs = pyradiomics(image, mask, params)
    except ValueError:
        with pytest.raises(hepaflow.InputError):
            hepaflow.extract(image, mask, params)
        return {}
    ours = hepaflow.extract(image, mask, params)
    assert ours["original_shape_SurfaceArea"] == pytest.approx(theirs["original_shape_SurfaceArea"], rel=0.01)
    return {name: pair for name, pair in disagreements(ours, theirs).items() if beyond_noise(name, *pair, theirs)}


@pytest.mark.parametrize("seed", range(120))
def test_random_case(seed):
    assert compare(seed) == {}


def test_a_wholly_flat_lesion():
    image, mask = image_of(np.full((6, 7, 8), 50, np.int16)), image_of(np.ones((6, 7, 8), np.uint8))
    params = {"setting": {"additionalInfo": False}}
    assert disagreements(hepaflow.extract(image, mask, params), pyradiomics(image, mask, params)) == {}


def test_features_that_are_given_only_by_name():
    voxels = np.random.default_rng(0).normal(0, 50, (6, 7, 8))
    image, mask = image_of(voxels), image_of(np.ones(voxels.shape, np.uint8))
    chosen = {"firstorder": ["StandardDeviation"], "shape": ["Compactness1", "Compactness2", "SphericalDisproportion"]}
    params = {"featureClass": chosen, "setting": {"additionalInfo": False}}
    assert disagreements(hepaflow.extract(image, mask, params), pyradiomics(image, mask, params)) == {}


def test_the_pyradiomics_engine_gives_that_library_s_values():
    image, mask = random_case(np.random.default_rng(1), flat_regions=False)
    params = {"imageType": {"Square": {}}, "setting": {"label": 2, "gldm_a": 1, "additionalInfo": False}}
    assert hepaflow.extract(image, mask, params, engine="pyradiomics") == pyradiomics(image, mask, params)


def test_a_setting_of_a_type_that_pyradiomics_rejects_is_refused():
    image, mask = random_case(np.random.default_rng(1), flat_regions=False)
    with pytest.raises(hepaflow.InputError, match="pyradiomics says: Wavelet"):
        hepaflow.extract(image, mask, {"setting": {"label": 2, "wavelet": 3}}, engine="pyradiomics")


def test_a_layer_of_a_vector_mask():
    image, mask = random_case(np.random.default_rng(2), flat_regions=False)
    layers = sitk.Compose(mask * 0, mask)
    params = {"featureClass": {"firstorder": []}, "setting": {"label": 2, "label_channel": 1, "additionalInfo": False}}
    assert disagreements(hepaflow.extract(image, layers, params), pyradiomics(image, layers, params)) == {}
