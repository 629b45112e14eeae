"""Domain gap estimation: section 2.1 of the gradual adaptation paper."""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from histoshift.device import Device
from histoshift.executor import batched
from histoshift.histology.augment import turned
from histoshift.networks.pixel_network import PixelNetwork
from histoshift.networks.training import Batch, Feed, Schedule, Task, train
from histoshift.segmentation.stage_patches import Sample

_WIDTHS = (3, 16, 32, 32, 64, 64, 64)
_LEAST_SIDE = 253
_PATCHES, _HELD_OUT = 140, 0.2


class Discriminator(Task):
    """Six blocks of an unpadded 5 x 5 convolution of stride 2, a leaky ReLU and dropout."""

    def __init__(self) -> None:
        super().__init__()
        blocks = [
            nn.Sequential(nn.Conv2d(a, b, 5, 2), nn.LeakyReLU(0.2), nn.Dropout(0.4)) for a, b in pairwise(_WIDTHS)
        ]
        self.net = PixelNetwork(nn.Sequential(*blocks, nn.Conv2d(_WIDTHS[-1], 1, 1)), [0.7] * 3, [0.2] * 3)

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        logits = self.net.network(self.net.normalised(batch["pixels"])).float().mean(dim=(1, 2, 3))
        loss = functional.binary_cross_entropy_with_logits(logits, batch["later"].float())
        return {"loss": loss, "accuracy": ((logits > 0) == batch["later"]).float().mean()}


def discriminator_accuracy(
    earlier: Sample, later: Sample, schedule: Schedule, device: Device, seed: int, checkpoint: Path
) -> float:
    """How well two stages' patches can be told apart, on other cases than those learnt from. It is in [0.5, 1]."""
    rng = np.random.default_rng(seed)
    sides = [_divided(sample, rng) for sample in (earlier, later)]

    def rows(part: int) -> list[tuple[np.ndarray, bool]]:
        count = min(len(side[part]) for side in sides)
        return [(_padded(pixels), bool(index)) for index, side in enumerate(sides) for pixels in side[part][:count]]

    def stacked(chosen: list[tuple[np.ndarray, bool]]) -> Iterator[Batch]:
        for batch in batched(chosen, schedule.batch):
            yield {"pixels": np.stack([pixels for pixels, _ in batch]), "later": np.array([own for _, own in batch])}

    training, held_out = rows(0), rows(1)

    def epoch(own: np.random.Generator) -> Iterator[Batch]:
        order = own.permutation(len(training))
        return stacked([(turned(training[i][0], int(own.integers(8))), training[i][1]) for i in order])

    torch.manual_seed(seed)
    feed = Feed(-(-len(training) // schedule.batch), epoch, lambda: stacked(held_out))
    return max(0.5, train(Discriminator(), feed, schedule, device, seed, checkpoint)[-1]["val_accuracy"])


def target_portions(source_share: float, increment: float, most_rounds: int) -> list[float]:
    """``r_T = j r_adapt`` for each of ``n_adapt = (1 - r_S) / r_adapt`` rounds, where ``r_adapt = w_gap d_gap``.

    ``n_adapt`` is rounded up and capped, and the last round reaches ``1 - r_S``.
    """
    increment = max(increment, (1 - source_share) / most_rounds)
    rounds = math.ceil((1 - source_share) / increment - 1e-9)
    return [min(1 - source_share, j * increment) for j in range(1, rounds + 1)]


def _divided(sample: Sample, rng: np.random.Generator) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Patches to learn from and to score on: of different cases, or else of distant parts of the one case."""
    rows = np.sort(rng.permutation(len(sample.pixels))[:_PATCHES])
    cases = np.unique(sample.cases[rows], return_inverse=True)[1]
    rank = rng.permutation(cases.max() + 1)[cases] if cases.max() else np.arange(len(rows))
    held = rank <= min(np.quantile(rank, _HELD_OUT, method="lower"), rank.max() - 1)
    learnt, scored = ([sample.pixels[row] for row in rng.permutation(rows[side])] for side in (~held, held))
    return learnt, scored


def _padded(pixels: np.ndarray) -> np.ndarray:
    lacking = max(0, _LEAST_SIDE - len(pixels))
    return cv2.copyMakeBorder(pixels, 0, lacking, 0, lacking, cv2.BORDER_REFLECT)
