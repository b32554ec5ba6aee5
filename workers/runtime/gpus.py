"""This machine's GPUs. A worker's parent process must not touch CUDA, or its forked children could not."""

import os
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec


@cache
def visible_gpus() -> list[str]:
    """Each as CUDA_VISIBLE_DEVICES names it."""
    if not shutil.which("nvidia-smi") or find_spec("torch") is None:
        return []
    question = "import torch; print(torch.cuda.device_count() * torch.cuda.is_available())"
    count = int(subprocess.run([sys.executable, "-P", "-c", question], check=True, capture_output=True).stdout)
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return chosen.split(",")[:count] if chosen else [str(index) for index in range(count)]
