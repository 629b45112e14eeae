"""The ways to train for one round, on a mixture of source, previous and current windows."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from histoshift.device import Device
from histoshift.networks.training import Batch, Feed, train
from histoshift.segmentation.segmenter import Network
from histoshift.segmentation.training import Recipe, Segmentation, with_dice
from histoshift.segmentation.training_patches import Patch, Pool, training_batches
from histoshift.segmentation.windows import CLASS, LEFT_OUT, STATUS


@dataclass(frozen=True)
class Mixture:
    """The source's windows, and those of the previous and the current stage, each with its portion of the patches."""

    source: Pool
    portions: list[tuple[float, Pool]]

    def draw(self, rng: np.random.Generator) -> Pool:
        shares = np.array([share for share, _ in self.portions])
        return self.portions[rng.choice(len(shares), p=shares / shares.sum())][1]


class RoundTrainer(Protocol):
    """Trains ``net`` in place.

    Its masks are the mean over views at its ``zooms``. Their background and objects count from ``least_confidence``.
    """

    @property
    def zooms(self) -> tuple[float, ...]: ...

    @property
    def least_confidence(self) -> tuple[float, float]: ...

    def __call__(
        self, net: Network, mixture: Mixture, recipe: Recipe, device: Device, seed: int, checkpoint: Path
    ) -> None: ...


@dataclass(frozen=True)
class SelfTraining:
    """Retrain on the model's own masks. With no arguments, this is the paper's adaptation step.

    ``memory`` is the decay of a mean teacher, which is the model that the round hands on. ``pasted`` is the share of
    target patches that get the objects, or the background, of a source patch laid over them.
    """

    least_confidence: tuple[float, float] = (0.0, 0.0)
    memory: float = 0.0
    pasted: float = 0.0
    zooms: tuple[float, ...] = (1.0,)

    def __call__(
        self, net: Network, mixture: Mixture, recipe: Recipe, device: Device, seed: int, checkpoint: Path
    ) -> None:
        def patch(rng: np.random.Generator) -> Patch:
            pool = mixture.draw(rng)
            drawn = pool.draw(recipe.side, net.margin, rng)
            if pool is mixture.source or rng.random() >= self.pasted:
                return drawn
            return _paste(mixture.source.draw(recipe.side, net.margin, rng), drawn, bool(rng.integers(2)))

        def epoch(rng: np.random.Generator) -> Iterator[Batch]:
            return training_batches(patch, recipe.batches, recipe.schedule.batch, rng)

        task = Segmentation(net, recipe.plain_loss, unsure_weight=1)
        if self.memory:
            task = _MeanTeacher(net, recipe.plain_loss, self.memory)
        train(task, Feed(recipe.batches, epoch), recipe.schedule, device, seed, checkpoint, with_dice)
        if isinstance(task, _MeanTeacher):
            net.load_state_dict(task.teacher.state_dict())


# Disease hides objects more often than it imitates them, so background must be surer than an object.
_TEACHER = SelfTraining((0.9, 0.8), memory=0.97, zooms=(1.0, 0.7, 0.5))
#: The choices of ``--step``.
TRAINERS: dict[str, RoundTrainer] = {
    "teacher": _TEACHER,
    "mixing": replace(_TEACHER, pasted=0.5),
    "plain": SelfTraining(),
}


class _MeanTeacher(Segmentation):
    """Keeps a moving mean of the weights (Tarvainen and Valpola 2017)."""

    def __init__(self, net: Network, plain_loss: bool, memory: float) -> None:
        super().__init__(net, plain_loss, 1)
        self.teacher = copy.deepcopy(net).requires_grad_(False)
        self.memory = memory

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        with torch.no_grad():
            for mean, latest in zip(self.teacher.state_dict().values(), self.net.state_dict().values(), strict=True):
                if mean.is_floating_point():
                    mean.lerp_(latest, 1 - self.memory)
        return super().forward(batch, progress)


def _paste(donor: Patch, patch: Patch, objects: bool) -> Patch:
    """ClassMix across domains (Tranheden et al. 2021)."""
    chosen = ((donor.truth[..., CLASS] > 0) == objects) & (donor.truth[..., STATUS] != LEFT_OUT)
    # Where objects are sparse, their background would cover the whole patch.
    chosen[len(chosen) // 2 :] &= chosen.mean() < 0.7

    with_margin = np.pad(chosen, (len(patch.pixels) - len(chosen)) // 2)
    pixels = np.where(with_margin[..., None], donor.pixels, patch.pixels)
    return Patch(pixels, np.where(chosen[..., None], donor.truth, patch.truth))
