"""Where networks run."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def device() -> torch.device:
    """A worker shows each of its slots one GPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(on_cpu: bool = False) -> Any:
    """bfloat16 where the hardware has it. It has float32's range, so its gradients need no scaling."""
    if device().type == "cuda":
        enabled = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        enabled = on_cpu and torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device().type, torch.bfloat16, enabled)


def in_batches(work: Callable[[Sequence[Item]], Result], items: Sequence[Item], size: int) -> Iterator[Result]:
    """Halves the batch for as long as the device runs out of memory."""
    done = 0
    while done < len(items):
        batch = items[done : done + size]
        try:
            result = work(batch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise
            size = len(batch) // 2
            continue
        done += len(batch)
        yield result
