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
_PATCHES = 140
_HELD_OUT = 0.2

#: A patch, and whether it is of the later stage.
_Example = tuple[np.ndarray, bool]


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
    earlier_learnt, earlier_scored = _divided(earlier, rng)
    later_learnt, later_scored = _divided(later, rng)
    training = _balanced(earlier_learnt, later_learnt)
    held_out = _balanced(earlier_scored, later_scored)

    def batches(examples: list[_Example]) -> Iterator[Batch]:
        for batch in batched(examples, schedule.batch):
            pixels, is_later = zip(*batch, strict=True)
            yield {"pixels": np.stack(pixels), "later": np.array(is_later)}

    def epoch(generator: np.random.Generator) -> Iterator[Batch]:
        shuffled = [training[index] for index in generator.permutation(len(training))]
        return batches([(turned(pixels, int(generator.integers(8))), is_later) for pixels, is_later in shuffled])

    torch.manual_seed(seed)
    feed = Feed(math.ceil(len(training) / schedule.batch), epoch, lambda: batches(held_out))
    history = train(Discriminator(), feed, schedule, device, seed, checkpoint)
    return max(0.5, history[-1]["val_accuracy"])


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

    learnt = [sample.pixels[row] for row in rng.permutation(rows[~held])]
    scored = [sample.pixels[row] for row in rng.permutation(rows[held])]
    return learnt, scored


def _balanced(earlier: list[np.ndarray], later: list[np.ndarray]) -> list[_Example]:
    """As many patches of one stage as of the other."""
    count = min(len(earlier), len(later))
    stages = (earlier, False), (later, True)
    return [(_padded(pixels), is_later) for patches, is_later in stages for pixels in patches[:count]]


def _padded(pixels: np.ndarray) -> np.ndarray:
    lacking = max(0, _LEAST_SIDE - len(pixels))
    return cv2.copyMakeBorder(pixels, 0, lacking, 0, lacking, cv2.BORDER_REFLECT)
