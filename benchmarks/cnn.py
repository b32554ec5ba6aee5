"""The CNN on the lung nodules, through the queue, beside the paper's loop on the same device.

Run with `python -m benchmarks.cnn`.
"""

import csv
import json
import tempfile
import time
from pathlib import Path

import torch
import torchvision
from torchvision.transforms.functional import rotate

from benchmarks.timing import command, duration, header, row, verdict
from hepaflow.workers.vision.devices import device
from tests.public import DATA
from tests.users import write_table


def papers_loop(samples, batches=4):
    """Seconds for 500 epochs, from a few batches. Every sample passes the backbone in every epoch."""
    backbone = torchvision.models.resnet50().requires_grad_(False)
    backbone.fc = torch.nn.Sequential(
        torch.nn.Linear(2048, 512), torch.nn.ReLU(), torch.nn.Dropout(0.5), torch.nn.Linear(512, 2)
    )
    backbone.to(device())
    optimiser, times = torch.optim.Adam(backbone.fc.parameters()), []
    for _ in range(batches):
        crops, labels, began = torch.rand(32, 3, 224, 224), torch.arange(32) % 2, time.perf_counter()
        optimiser.zero_grad()
        logits = backbone(torch.stack([rotate(crop, 10) for crop in crops]).to(device()))
        (loss := torch.nn.functional.cross_entropy(logits, labels.to(device()))).backward()
        optimiser.step()
        loss.item()
        times.append(time.perf_counter() - began)
    return min(times) / 32 * samples * 500


def main():
    folder = DATA / "lidc-nodules"
    with (folder / "manifest.csv").open() as file:
        rows = [
            r | {"image": folder / r["image"], "mask": folder / r["mask"], "split": "train"}
            for r in csv.DictReader(file)
        ]
    with tempfile.TemporaryDirectory() as name:
        settings = {"HEPAFLOW_WORKSPACE": f"{name}/workspace", "HEPAFLOW_CNN": json.dumps({"window": [-1000, 400]})}
        command("hepaflow", "run", write_table(Path(name, "manifest.csv"), rows), "--models", "lsr", **settings)()
        began = time.perf_counter()
        command("hepaflow", "train", "cnn", **settings)()
        ours = time.perf_counter() - began
        *_, model = csv.DictReader(command("hepaflow", "export", "models", **settings)().stdout.decode().splitlines())
    theirs = papers_loop(len(rows))
    header("Device", "AUC, five folds by patient", "`train cnn`, all five", "The paper's loop, one fit", "Ratio")
    row(device(), f"{float(model['cv_auc']):.3f}", duration(ours), f"{theirs / 3600:.2f} h", verdict(theirs / ours, 30))


if __name__ == "__main__":
    main()
