import pytest
import torch

from hepaflow.workers.vision import backbones, devices


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """Runs a test on each kind of device, as a worker that sees only that kind would."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: request.param == "cuda")
    for cached in devices.device, backbones.frozen:
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    return request.param
