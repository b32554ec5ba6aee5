"""A training's whole state as safetensors."""

import json
from collections.abc import Mapping
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer


def within(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + key: value.detach().to("cpu", copy=True).contiguous() for key, value in tensors.items()}


def part(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}


def save(network: nn.Module, optimiser: Optimizer, progress: Any, more: Mapping[str, Tensor]) -> bytes:
    tensors = within("more.", more) | within("network.", network.state_dict())
    for index, state in optimiser.state_dict()["state"].items():
        tensors |= within(f"optimiser.{index}.", state)
    tensors["progress"] = torch.tensor(list(json.dumps(progress).encode()), dtype=torch.uint8)
    return safetensors.torch.save(tensors)


class Checkpoint:
    def __init__(self, data: bytes) -> None:
        self._tensors = safetensors.torch.load(data)
        self.progress = json.loads(bytes(self._tensors["progress"].tolist()))
        self.more = part("more.", self._tensors)

    def restore(self, network: nn.Module, optimiser: Optimizer) -> None:
        network.load_state_dict(part("network.", self._tensors))
        states = {
            index: part(f"optimiser.{index}.", self._tensors)
            for index in range(len(optimiser.param_groups[0]["params"]))
        }
        optimiser.load_state_dict(
            optimiser.state_dict() | {"state": {index: state for index, state in states.items() if state}}
        )
