from itertools import islice

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision

from hepaflow.orchestrator.demo.phantoms import GRID, Phantom
from hepaflow.workers.imaging.boxes import boxes_of
from hepaflow.workers.imaging.geometry import Grid, Volume
from hepaflow.workers.imaging.masks import Mask
from hepaflow.workers.imaging.phases import Phase
from hepaflow.workers.imaging.slices import slices_of
from hepaflow.workers.learning.detection import assess, compare, fit_anchors, froc, overlaps
from hepaflow.workers.vision.augmentation import augmented, tile_of
from hepaflow.workers.vision.catalogue import COCO, PRESETS, DetectorDesign
from hepaflow.workers.vision.detector import build, detect, for_inference, start_from
from hepaflow.workers.vision.detector_training import DetectorTraining, Example, learning_rate
from hepaflow.workers.vision.weights import weights_of


def training_of(tmp_path, preset, recipe, epochs, count):
    examples = []
    for seed in range(count):
        voxels, _, ducts = Phantom(seed, False, ducts=2).render_all(Phase.VENOUS)
        np.save(file := tmp_path / f"{seed}.npy", ((voxels.clip(-50, 250) + 50) * 0.85).astype(np.uint8))
        examples += [Example(file, z, boxes) for z, boxes in boxes_of(Mask((0, 0, 0), ducts)).items()]
    (start := tmp_path / "start").write_bytes(weights_of(PRESETS[preset].backbone, None))
    anchors = fit_anchors(np.array([box for example in examples for box in example.boxes]))
    taught = examples[: 2 if preset == "paper" else -12]
    return lambda: DetectorTraining(DetectorDesign(preset, recipe, epochs, None, ""), anchors, start, taught), examples[
        -12:
    ]


def test_the_small_detector_learns_across_a_checkpoint(tmp_path, device):
    fresh, unseen = training_of(tmp_path, "cpu", "quick", 5, 22)
    first, second = fresh(), fresh()
    list(islice(first.epochs(), 2))
    second.resume(first.checkpoint())
    assert [each["epoch"] for each in second.epochs()] == [3, 4, 5]
    pixels = np.array([np.load(example.file)[example.z] for example in unseen])
    plain = detect(second.network.eval(), pixels[:1], 1)
    detections = detect(for_inference(second.network), pixels, 1)
    assert detections[0][0] == pytest.approx(plain[0][0], abs=0.5 if device == "cuda" else 0.01)
    pairs = [compare(found, np.array(example.boxes)) for found, example in zip(detections, unseen, strict=True)]
    found, false = (np.concatenate([pair[side] for pair in pairs]) for side in (0, 1))
    assert froc(found, false, len(unseen))[3] > 0.6


@pytest.mark.parametrize("recipe", ["paper", "later"])
def test_the_paper_s_preset_lowers_its_loss(tmp_path, device, recipe):
    losses = [each["loss"] for each in islice(training_of(tmp_path, "paper", recipe, 24, 3)[0]().epochs(), 3)]
    assert losses[-1] < losses[0]


def test_the_recipes_rates():
    assert [learning_rate("paper", epoch, 120) for epoch in (0, 10, 20, 40)] == pytest.approx([3e-4, 1.5e-4, 0, 3e-4])
    assert [learning_rate("later", epoch, 24) for epoch in (15.9, 16, 22)] == pytest.approx([2.5e-3, 2.5e-4, 2.5e-5])


def test_a_start_from_coco_fills_all_but_the_last_layers(tmp_path):
    given = torchvision.models.detection.fasterrcnn_resnet50_fpn(weights_backbone=None).state_dict()
    safetensors.torch.save_file(given, tmp_path / "coco.safetensors")
    network = build(PRESETS["paper"], fit_anchors(np.array([[0, 0, 9, 9]])))
    start_from(network, safetensors.torch.load(weights_of(COCO, tmp_path)))
    fresh = {key.split(".")[-2] for key, value in network.state_dict().items() if not torch.equal(value, given[key])}
    assert fresh == {"cls_logits", "cls_score", "bbox_pred"}


@pytest.mark.parametrize("seed", range(25))
def test_a_box_stays_on_its_duct(seed):
    torch.manual_seed(seed)
    plane, boxes = torch.zeros(1, 150, 200), torch.tensor([[60.0, 70, 90, 90]])
    plane[:, 70:90, 60:90] = 1
    plane, boxes = augmented(*tile_of(plane, boxes, 128, np.random.default_rng(seed)))
    if len(boxes):
        (duct,) = boxes_of(Mask((0, 0, 0), plane.numpy() > 0.5))[0]
        assert overlaps(boxes.numpy(), np.array([duct]))[0, 0] > 0.7
    else:
        assert plane.sum() < 0.6 * 600


def test_anchors_follow_the_boxes():
    sides = np.linspace(10, 50, 41)[:, None]
    anchors = fit_anchors(sides * [0, 0, 0.5, 2])
    assert (anchors["sizes"], anchors["ratios"]) == ([10, 20, 30, 40, 50], [3] * 5)
    assert sum(anchors["ratio_histogram"]["counts"]) == 41


def test_a_box_is_found_once_and_the_rest_is_false():
    detections = np.array([[0, 0, 10, 10, 0.6], [1, 1, 10, 10, 0.9], [50, 50, 60, 60, 0.7], [20, 20, 30, 30, 0.2]])
    found, false = compare(detections, np.array([[0, 0, 10, 10], [20, 20, 30, 30], [80, 80, 90, 90]]))
    assert (found, false) == ([0.9, 0.2, 0], [0.7, 0.6])
    assert froc(found, false, 1) == pytest.approx([1 / 3] * 4 + [2 / 3] * 3)


def test_the_assessment_of_studies():
    def study(n):
        known = {"patient": n, "fold": n // 2 % 4, "label": n % 2 == 1, "clinical": {"bilirubin": n % 2} if n else {}}
        return known | {"share": 0.1 + n % 2 * 0.2, "found": [0.9, 0.1] * (n % 2), "false": [], "slices": 9}

    result = assess([study(n) for n in range(24)])
    assert result["threshold"] == pytest.approx(0.2)
    assert [result[name]["value"] for name in ("auc", "duct_sensitivity", "sensitivity")] == [1, 0.5, 1]
    assert result["clinical_auc"]["value"] > 0.9


@pytest.mark.parametrize("feet_first", [False, True])
def test_a_long_scan_and_a_short_one_have_the_same_region(feet_first):
    voxels = np.full((120, 64, 64), -1000, np.int16)
    voxels[:, 12:52, 8:56] = np.arange(120)[:, None, None]
    voxels[80:110, 20:44, 16:48] = -850
    regions = []
    for part in voxels, voxels[30:90]:
        direction = (-1, 0, 0, 0, 1, 0, 0, 0, -1) if feet_first else GRID.direction
        volume = Volume(
            Grid(part.shape, (5.0, 1.0, 1.0), direction=direction), part[:: -1 if feet_first else 1].__getitem__
        )
        regions.append(slices_of(volume, (0, 255), ()).pixels)
    assert np.array_equal(*regions)
    assert (regions[0].shape, sorted(regions[0][:, 20, 20])) == ((40, 48, 56), list(range(40, 80)))
