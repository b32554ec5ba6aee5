from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from hepaflow.orchestrator.demo.phantoms import GRID, PHASES, Phantom
from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.contrast import measure_or_reason, name_passes, read_passes
from hepaflow.workers.imaging.geometry import Grid, Volume
from hepaflow.workers.imaging.organs import Attenuation
from hepaflow.workers.imaging.phases import Phase
from tests.abdomens import abdomen
from tests.disguises import HARSH, MILD
from tests.public import DATA, unpacked
from tests.raw_passes import STUDIES, folder_of, labels_of, passes_in

PLAIN, ARTERIAL, VENOUS, DELAYED, UNKNOWN = Phase.UNENHANCED, Phase.ARTERIAL, Phase.VENOUS, Phase.DELAYED, Phase.UNKNOWN
FOUR = [PLAIN, ARTERIAL, VENOUS, DELAYED]


def volume(voxels, grid):
    return Volume(grid, lambda box: voxels[box])


def alone(scan):
    return read_passes([scan], [None])[0]


def assert_never_wrong(measured, times, phases):
    """In every choice of up to three passes, in every order and with repeats, with their times and without."""
    for count in 1, 2, 3:
        for chosen in product(range(len(measured)), repeat=count):
            for known in [times[number] for number in chosen], [None] * count:
                readings = name_passes([measured[number] for number in chosen], known)
                for number, reading in zip(chosen, readings, strict=True):
                    assert reading.phase in (phases[number], UNKNOWN), (chosen, reading)
                    assert phases[number] not in reading.ruled_out, (chosen, reading)


@pytest.mark.parametrize("seed", range(3))
def test_a_synthetic_study_is_named_together_and_pass_by_pass(seed):
    scans = [volume(*abdomen(phase, seed)) for phase in FOUR]
    scans.insert(1, volume(*abdomen(ARTERIAL, seed, early=True)))
    expected = [(PLAIN, False), (ARTERIAL, True), (ARTERIAL, False), (VENOUS, False), (DELAYED, False)]
    for readings in read_passes(scans, [None] * 5), map(alone, scans):
        assert [(reading.phase, reading.early) for reading in readings] == expected


def test_the_evidence_gives_the_values_that_were_drawn():
    hu = measure_or_reason(volume(*abdomen(PLAIN, 0)))
    assert (hu.aorta, hu.liver, hu.spleen) == pytest.approx((42, 56, 48), abs=4)
    assert alone(volume(*abdomen(PLAIN, 0))).evidence.startswith(f"aorta {hu.aorta:.0f} HU, liver {hu.liver:.0f} HU")


@pytest.mark.parametrize(
    "axes",
    [
        [[0, 0, 1], [0, -1, 0], [-1, 0, 0]],
        [[0, 0, -1], [0, 1, 0], [-1, 0, 0]],
        [[0, 1, 0], [0, 0, -1], [1, 0, 0]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
    ],
    ids=["prone", "feet first", "coronal", "axes reversed"],
)
def test_the_order_of_the_axes_and_the_origin_change_nothing(axes):
    scan = volume(*abdomen(ARTERIAL, 1))
    turned = scan.along(np.array(axes))
    stored = volume(turned.read(turned.grid.box).copy(), replace(turned.grid, origin=(900.0, -400.0, 1500.0)))
    assert stored.grid.direction != scan.grid.direction
    assert alone(stored) == alone(scan)


def test_few_slices_of_a_long_scan_are_read():
    voxels, grid = abdomen(VENOUS, 0)
    read = []

    def thin_slices(box):
        read.extend(range(box[0].start, box[0].stop))
        return voxels[((np.arange(box[0].start, box[0].stop) - 400) // 8).clip(0, len(voxels) - 1)]

    long = Grid((1000, *grid.shape[1:]), (0.75, *grid.spacing[1:]))
    assert alone(Volume(long, thin_slices)).phase == VENOUS
    assert len(read) <= 50


def test_a_pass_that_ends_in_the_top_of_the_liver_has_no_name():
    scan = volume(*abdomen(VENOUS, 0))
    chest = scan.crop((slice(15, 28), *scan.grid.box[1:]))
    first, second = read_passes([chest, scan], [None, None])
    assert (first.phase, first.evidence) == (UNKNOWN, "the pass shows only a part of the liver")
    assert second.phase == VENOUS


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 100, 100), (3, 1, 1), (30, 110, 130)])
@pytest.mark.parametrize("spacing", [(0.01, 2, 2), (5, 2, 2), (90, 3, 3), (3, 200, 200)])
def test_what_is_no_patient_has_no_name(shape, spacing):
    noise = np.random.default_rng(0).normal(100, 200, shape)
    for voxels in noise, noise / 20 + 45, *(np.full(shape, value) for value in (-1000, np.uint8(60), np.nan, np.inf)):
        reading = alone(volume(voxels, Grid(shape, spacing)))
        assert (reading.phase, reading.ruled_out, reading.early) == (UNKNOWN, [], False)


def test_the_demo_phantoms_have_no_name():
    scans = [volume(Phantom(0, hcc=True).render(phase)[0], GRID) for phase in PHASES]
    for reading in read_passes(scans, [None] * len(scans)):
        assert (reading.phase, reading.ruled_out) == (UNKNOWN, [])
        assert "field of view" in reading.evidence


def test_a_slice_that_cannot_be_decoded_is_the_callers_problem():
    def read(box):
        raise InputError("file-unreadable", "Broken.", "Export it again.")

    with pytest.raises(InputError):
        alone(Volume(abdomen(PLAIN, 0)[1], read))


def hu(aorta, liver, veins, spleen, excreting=0):
    return Attenuation(aorta, liver, veins, spleen, excreting)


BEFORE, EARLY, LATE = hu(42, 56, 62, 48), hu(330, 60, 85, 75), hu(300, 80, 150, 140)
PORTAL, WEAK, FADED = hu(165, 115, 180, 125), hu(115, 88, 120, 92), hu(105, 88, 108, 86)
INFLOW = hu(215, 95, 190, 160)


@pytest.mark.parametrize(
    ("passes", "times", "expected"),
    [
        pytest.param([BEFORE, EARLY, LATE, PORTAL, FADED], None, [PLAIN, ARTERIAL, *FOUR[1:]], id="five passes"),
        pytest.param([FADED], None, [UNKNOWN], id="faint and alone"),
        pytest.param([FADED, PORTAL], None, [UNKNOWN, VENOUS], id="faint, but listed first"),
        pytest.param([PORTAL, FADED], [100, 110], [VENOUS, UNKNOWN], id="too soon to be delayed"),
        pytest.param([PORTAL, FADED], [100, 100], [VENOUS, DELAYED], id="times made equal"),
        pytest.param([LATE, WEAK], None, [ARTERIAL, UNKNOWN], id="weak, with no times"),
        pytest.param([LATE, WEAK], [100, 135], [ARTERIAL, VENOUS], id="weak and prompt"),
        pytest.param([LATE, FADED], [86300, 200], [ARTERIAL, DELAYED], id="minutes later, across midnight"),
        pytest.param([LATE, FADED], [100, 40000], [ARTERIAL, UNKNOWN], id="times hours apart"),
        pytest.param([hu(240, 72, 120, 110), hu(128, 95, 134, 100)], None, [ARTERIAL, VENOUS], id="a small dose"),
        pytest.param([LATE, PORTAL], [100, 400], [ARTERIAL, UNKNOWN], id="bright, but minutes later"),
        pytest.param([INFLOW], None, [UNKNOWN], id="portal inflow alone"),
        pytest.param([INFLOW, PORTAL], None, [ARTERIAL, VENOUS], id="portal inflow before a venous pass"),
        pytest.param([INFLOW, hu(150, 96, 155, 110)], [70, 200], [UNKNOWN, UNKNOWN], id="too far apart to tell"),
        pytest.param([hu(195, 102, 195, 150), PORTAL], None, [UNKNOWN, VENOUS], id="nearly venous"),
        pytest.param([hu(240, 150, 260, 170), hu(150, 112, 155, 112)], None, [VENOUS, UNKNOWN], id="low kV"),
        pytest.param(
            [hu(240, 150, 260, 170), hu(150, 112, 155, 112)], [70, 190], [VENOUS, DELAYED], id="low kV, timed"
        ),
        pytest.param([hu(170, 45, 178, 120)], None, [VENOUS], id="a fatty liver"),
        pytest.param([BEFORE, hu(185, 70, 175, 140)], None, [PLAIN, UNKNOWN], id="a dark liver that is not fatty"),
        pytest.param([hu(320, 62, 260, 80)], None, [ARTERIAL], id="lipiodol taken for a vein"),
        pytest.param([hu(165, 115, 180, 125, excreting=2)], None, [UNKNOWN], id="a split bolus"),
        pytest.param([hu(50, 70, 130, 130)], None, [UNKNOWN], id="a clot taken for the aorta"),
        pytest.param([hu(36, 52, 58, 45), hu(58, 66, 70, 60)], None, [PLAIN, UNKNOWN], id="nearly washed out"),
    ],
)
def test_the_rules(passes, times, expected):
    assert [reading.phase for reading in name_passes(passes, times or [None] * len(passes))] == expected


def test_of_two_arterial_passes_the_one_with_darker_veins_is_early():
    middling = hu(340, 66, 100, 110)
    assert [reading.early for reading in name_passes([middling], [None])] == [False]
    assert [reading.early for reading in name_passes([LATE, middling], [None, None])] == [False, True]


@pytest.mark.parametrize(
    ("scan", "ruled_out"),
    [
        (BEFORE, [ARTERIAL, VENOUS]),
        (EARLY, [PLAIN, VENOUS, DELAYED]),
        (LATE, [PLAIN]),
        (PORTAL, [PLAIN]),
        (hu(150, 125, 170, 115), [PLAIN, ARTERIAL]),
        (hu(75, 70, 78, 65), []),
    ],
)
def test_only_a_clear_contradiction_rules_a_phase_out(scan, ruled_out):
    assert name_passes([scan], [None])[0].ruled_out == ruled_out


@pytest.mark.public_data
@pytest.mark.parametrize("study", STUDIES)
def test_every_real_pass_is_named(study):
    scans, times = passes_in(folder_of(study))
    readings, labels = read_passes(scans, times), labels_of(study)
    assert [reading.phase for reading in readings] == [label.phase for label in labels]
    for reading, label in zip(readings, labels, strict=True):
        if label.note or label.phase != ARTERIAL:
            assert reading.early == (label.note == "early")
    assert_never_wrong([measure_or_reason(scan) for scan in scans], times, [label.phase for label in labels])


@pytest.mark.public_data
@pytest.mark.parametrize("disguise", [*MILD, *HARSH])
def test_a_disguised_pass_is_never_named_wrongly(disguise):
    named = 0
    for study in STUDIES:
        scans, times = passes_in(folder_of(study))
        measured = [measure_or_reason((MILD | HARSH)[disguise](scan)) for scan in scans]
        assert_never_wrong(measured, times, [label.phase for label in labels_of(study)])
        named += sum(reading.phase != UNKNOWN for reading in name_passes(measured, times))
    assert disguise in HARSH or named >= 15


@pytest.mark.public_data
def test_real_scans_without_a_whole_liver_have_no_name():
    limbs = [DATA / "sts-rtstruct" / name / "CT/image" for name in ("STS_008", "STS_019")]
    slabs = [DATA / "dcmqi-seg/ct-3slice", unpacked("dicom-oddities.tar.xz") / "totalseg-j2k/dicom"]
    scans = [passes_in(folder)[0][0] for folder in (*limbs, *slabs, DATA / "ibsi/ct_phantom/dicom/image")]
    for whole in passes_in(folder_of("KiTS-00000"))[0]:
        scans.append(whole.crop((slice(0, whole.grid.shape[0] // 3), *whole.grid.box[1:])))  # The pelvis.
    for reading in map(alone, scans):
        assert (reading.phase, reading.ruled_out) == (UNKNOWN, [])
