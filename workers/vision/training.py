"""Training the CNN, fold by fold, in a way that can stop after any epoch and go on elsewhere."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from hepaflow.workers.imaging.geometry import Array
from hepaflow.workers.learning.folds import grouped_folds
from hepaflow.workers.learning.statistics import log_loss
from hepaflow.workers.vision.catalogue import ANGLES, CNNDesign
from hepaflow.workers.vision.checkpoints import Checkpoint, part, save, within
from hepaflow.workers.vision.classifier import BATCH, Classifier, Inputs
from hepaflow.workers.vision.devices import device, in_batches

PATIENCE = 60
"""A fold ends this many epochs after its best. That is past the next cut of the learning rate."""

_SET_ASIDE = 6
"""One in so many of a fold's training patients chooses its epoch."""


@dataclass
class Progress:
    """`loss` is the last epoch's, on the patients set aside."""

    fold: int = 0
    epoch: int = 0
    loss: float = 0
    best_epoch: int = 0
    best_loss: float = 1e9


class CNNTraining:
    """Each epoch's chance comes from its number alone, so a training that is resumed ends as one that was not."""

    def __init__(self, design: CNNDesign, inputs: Inputs, phases: int, labels: Array, patients: Array) -> None:
        self._design = design
        self._inputs = inputs
        self._phases = phases
        self._labels = labels
        self._patients = patients
        self._folds = grouped_folds(labels, patients, seed=0)
        self._best: dict[str, Tensor] = {}
        self.progress = Progress()
        self._begin_fold()

    def _begin_fold(self) -> None:
        rest = np.flatnonzero(self._folds != self.progress.fold)
        aside = grouped_folds(self._labels[rest], self._patients[rest], seed=1, folds=_SET_ASIDE) == 0
        self._taught, self._aside = rest[~aside], rest[aside]
        torch.manual_seed(self.progress.fold)
        self._network = Classifier(self._design, self._phases)
        self._optimiser = torch.optim.Adam(self._network.parameters(), fused=True)

    @property
    def epochs_left(self) -> int:
        """If no epoch is better than the best so far, and the other folds take as long."""
        length = min(self.progress.best_epoch + PATIENCE, self._design.epochs)
        return length * (self._design.folds - self.progress.fold) - self.progress.epoch

    def epochs(self) -> Iterator[dict[str, float]]:
        while True:
            progress = self.progress
            if progress.epoch >= min(progress.best_epoch + PATIENCE, self._design.epochs):
                if progress.fold + 1 == self._design.folds:
                    return
                self.progress = progress = Progress(progress.fold + 1)
                self._begin_fold()
            self._teach()
            progress.epoch += 1
            progress.loss = log_loss(self._labels[self._aside], self._network.margins(self._inputs, self._aside))
            if not np.isfinite(progress.loss):
                raise ArithmeticError("The loss is not finite.")
            if progress.loss < progress.best_loss:
                progress.best_epoch, progress.best_loss = progress.epoch, progress.loss
                self._best |= within(f"{progress.fold}.", self._network.state_dict())
            yield {"fold": progress.fold + 1, "epoch": progress.epoch, "loss": progress.loss}

    def _teach(self) -> None:
        chance = np.random.default_rng([self.progress.fold, self.progress.epoch])
        torch.manual_seed(int(chance.integers(1 << 62)))
        self._optimiser.param_groups[0]["lr"] = 1e-3 * 0.1 ** (self.progress.epoch // 50)
        angles = chance.integers(1, len(ANGLES), (len(self._labels), self._phases))

        def step(batch: Sequence[int]) -> None:
            rows = np.array(batch)
            self._optimiser.zero_grad()
            logits = self._network(self._inputs(rows, angles[rows]))
            functional.cross_entropy(logits, torch.from_numpy(self._labels[rows]).to(device(), torch.long)).backward()  # type: ignore[no-untyped-call]
            self._optimiser.step()

        self._network.train()
        list(in_batches(step, chance.permutation(self._taught).tolist(), BATCH))

    def checkpoint(self) -> bytes:
        return save(self._network, self._optimiser, asdict(self.progress), self._best)

    def resume(self, data: bytes) -> None:
        checkpoint = Checkpoint(data)
        self.progress, self._best = Progress(**checkpoint.progress), checkpoint.more
        self._begin_fold()
        checkpoint.restore(self._network, self._optimiser)

    def result(self) -> tuple[bytes, Array, Array]:
        """The ensemble's weights; the lesions that a fold held out; and their log-odds from that fold's network."""
        margins = np.full(len(self._labels), np.nan)
        for fold in range(self._design.folds):
            self._network.load_state_dict(part(f"{fold}.", self._best))
            margins[self._folds == fold] = self._network.margins(self._inputs, np.flatnonzero(self._folds == fold))
        held_out = np.flatnonzero(self._folds < self._design.folds)
        return safetensors.torch.save(self._best), held_out, margins[held_out]
