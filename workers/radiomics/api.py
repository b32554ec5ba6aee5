"""One case, from files or images to named features."""

from os import PathLike

from hepaflow.workers.imaging.files import Source, open_region, open_volume
from hepaflow.workers.imaging.geometry import Volume
from hepaflow.workers.imaging.segments import Region
from hepaflow.workers.radiomics.engine import compute, ensure_compiled
from hepaflow.workers.radiomics.parameters import Params
from hepaflow.workers.radiomics.recipe import Recipe, load_recipe


def extract(
    image: Source,
    mask: Source,
    params: Params | str | PathLike[str] | None = None,
    segment: int | str | None = None,
    engine: str = "native",
) -> dict[str, float]:
    """Compute one lesion's radiomics features, under pyradiomics' names.

    Args:
        image: A SimpleITK image, a NIfTI, NRRD or MHA file, or a folder that holds one DICOM series.
        mask: The same, or a DICOM SEG or RTSTRUCT. It is placed on the image by patient coordinates.
        params: A pyradiomics parameter file (YAML or JSON), or the same as a mapping. The image is then taken as it
            is stored. The default gives 788 features on a 1 mm grid, whatever the image's axes and pixel type.
        segment: The lesion's value or name in the mask. The default is its sole lesion.
        engine: "native", or "pyradiomics" to run that library.

    Raises:
        InputError: If the case or the settings cannot be used. It says why.
    """
    recipe, as_stored = load_recipe(params, engine), params is not None
    # Given a parameter file, pyradiomics takes label 1 unless told otherwise.
    region = open_region(mask, recipe.label if segment is None else segment, recipe.channel, or_first=as_stored)
    return measure(open_volume(image), region, recipe, as_stored)


def measure(volume: Volume, region: Region, recipe: Recipe, as_stored: bool = False) -> dict[str, float]:
    if not as_stored:
        volume = volume.along()
    mask = region.on(volume.grid)
    if recipe.method is None:
        from hepaflow.workers.radiomics.reference import run_pyradiomics

        return run_pyradiomics(volume, mask, recipe.params, as_stored)
    ensure_compiled()
    return dict(zip(recipe.method.layout.names, compute(volume, mask, recipe.method, as_stored).tolist(), strict=True))
