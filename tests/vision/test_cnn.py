from itertools import islice

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision

from hepaflow.workers.errors import InputError
from hepaflow.workers.imaging.crops import crop
from hepaflow.workers.imaging.files import open_region, open_volume
from hepaflow.workers.learning.statistics import auc
from hepaflow.workers.vision.backbones import embed, frozen, pictures, untrained
from hepaflow.workers.vision.catalogue import ANGLES, BACKBONES, WHOLE_3D, CNNDesign
from hepaflow.workers.vision.classifier import Classifier, activation_maps, cubes, embedded
from hepaflow.workers.vision.devices import in_batches
from hepaflow.workers.vision.training import CNNTraining
from hepaflow.workers.vision.weights import weights_of
from tests.users import small_case

WINDOW = -50, 250
LABELS = np.arange(40) % 2 == 1


def crop_of(seed, cube=False):
    image, mask = small_case(seed, brightness=120)
    return crop(open_volume(image), open_region(mask, None), cube)


@pytest.mark.parametrize("cube", [False, True])
def test_a_crop_is_centred_on_its_lesion(cube):
    samples = crop_of(0, cube)
    assert samples.shape[0] == (64 if cube else 3)
    assert np.argwhere(samples > 125).mean(axis=0) == pytest.approx((np.array(samples.shape) - 1) / 2, abs=1)


@pytest.mark.parametrize("name", [name for name in BACKBONES if name != WHOLE_3D])
def test_embeddings_are_what_torchvision_s_network_pools(tmp_path, device, name):
    """With the real weights where a hub has them, and otherwise with generated ones from a folder."""
    torch.manual_seed(0)
    options = {"aux_logits": False, "init_weights": True} if name == "googlenet" else {}
    whole = torchvision.models.get_model(name, **options).train()
    if not BACKBONES[name].repository:
        for module in whole.modules():
            module.momentum = 1  # So that one batch gives the batch norms statistics that keep the signal alive.
        whole(pictures(crop_of(1), WINDOW, name, ANGLES[:2]).cpu())
        weights = {key: value for key, value in whole.state_dict().items() if not key.startswith("classifier")}
        safetensors.torch.save_file(weights, tmp_path / f"{name}.safetensors")
    (file := tmp_path / "stored").write_bytes(weights_of(name, None if BACKBONES[name].repository else tmp_path))
    whole.load_state_dict(safetensors.torch.load_file(file), strict=False)
    whole.fc = whole.classifier = torch.nn.Identity()
    with torch.inference_mode():
        expected = whole.eval()(pictures(crop_of(0), WINDOW, name, ANGLES[:2]).cpu()).view(2, BACKBONES[name].width, -1)
    found = embed(frozen(name, file), name, [crop_of(0)], WINDOW)
    assert found.shape == (1, 7, BACKBONES[name].width)
    error = np.linalg.norm(found[0, :2] - expected.mean(2).numpy()) / np.linalg.norm(expected.mean(2))
    assert error < (0.1 if device == "cuda" else 1e-3)
    assert not np.allclose(found[0, 0], found[0, 5], atol=1e-3)


def test_absent_or_foreign_weights_are_an_error(tmp_path):
    with pytest.raises(InputError, match="hepaflow weights"):
        weights_of("resnet50", tmp_path)
    safetensors.torch.save_file(untrained("resnet18").state_dict(), tmp_path / "resnet50.safetensors")
    with pytest.raises(InputError, match="not those of"):
        weights_of("resnet50", tmp_path)


def heads(epochs=6):
    table = np.random.default_rng(0).normal(size=(40, 2, 7, 512)).astype(np.float16)
    table[LABELS, 1, :, :60] += 1
    return CNNTraining(CNNDesign("resnet18", WINDOW, epochs, 5), embedded(table), 2, LABELS, np.arange(40))


def test_the_heads_learn_and_a_resumed_training_ends_the_same(device):
    whole, first, second = heads(), heads(), heads()
    assert len(list(whole.epochs())) == 30
    list(islice(first.epochs(), 9))
    second.resume(first.checkpoint())
    assert len(list(second.epochs())) == 21
    (_, held_out, margins), (_, _, resumed) = whole.result(), second.result()
    assert auc(LABELS[held_out], margins) > 0.9
    assert resumed == pytest.approx(margins, abs=1e-3 if device == "cuda" else 0)


def test_the_3d_network_learns(device):
    voxels = np.random.default_rng(0).normal(60, 20, (40, 1, 16, 16, 16))
    voxels[LABELS, :, 4:12, 4:12, 4:12] += 100
    training = CNNTraining(
        CNNDesign(WHOLE_3D, WINDOW, 25, 1), cubes(voxels.__getitem__, WINDOW), 1, LABELS, np.arange(40)
    )
    list(training.epochs())
    _, held_out, margins = training.result()
    assert len(held_out) == 8
    assert auc(LABELS[held_out], margins) > 0.8


def test_the_activation_map_marks_what_raises_the_score():
    torch.manual_seed(0)
    member, maps = Classifier(CNNDesign("resnet18", WINDOW, 1, 1), 1).cpu().eval(), torch.ones(1, 1, 512, 7, 7)
    pooled = torch.ones(1, 1, 512, requires_grad=True)
    member.logits(pooled).diff().backward()
    maps[..., 2, 5] += pooled.grad.sign()
    maps[..., 4, 1] -= pooled.grad.sign()
    heat = activation_maps([member], [maps])
    assert (heat.argmax(), heat.argmin()) == (2 * 7 + 5, 4 * 7 + 1)


def test_a_batch_that_does_not_fit_is_halved():
    def work(batch):
        if len(batch) > 3:
            raise torch.OutOfMemoryError
        return list(batch)

    assert list(in_batches(work, range(7), 32)) == [[0, 1, 2], [3, 4, 5], [6]]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_that_runs_out_of_memory_goes_on():
    share = torch.cuda.mem_get_info()[0] // 5
    sizes = list(
        in_batches(lambda batch: len(torch.empty(len(batch), share, dtype=torch.uint8, device="cuda")), range(16), 16)
    )
    assert sizes == [4] * 4
