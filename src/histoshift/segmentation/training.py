"""Train a U-Net on windows, without learning unmarked objects as background."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from histoshift.catalog import is_paper
from histoshift.device import Device
from histoshift.errors import SettingError
from histoshift.executor import batched
from histoshift.io.annotations.shapes import paint
from histoshift.io.images.slide import Picture
from histoshift.networks.encoder_spec import Encoder
from histoshift.networks.training import Batch, Feed, History, Schedule, Task, run_batch, train
from histoshift.networks.unet import OriginalUNet, UNet
from histoshift.progress import track
from histoshift.segmentation.segmenter import Network, output_channels
from histoshift.segmentation.tiled_inference import Finder
from histoshift.segmentation.training_patches import Pool, fixed_spots, plain_batch, training_batches
from histoshift.segmentation.training_study import TrainingStudy
from histoshift.segmentation.windows import CLASS, CORE, KNOWN, LEFT_OUT, STATUS, UNSURE, Window

log = logging.getLogger(__name__)

_SEARCHED = 160
_VALIDATED = 64
_SCOUT_SHARE = 5
_SCOUT_WEIGHT = 0.25
_SUSPECT_MARGIN = 0.15


@dataclass(frozen=True)
class Recipe:
    """A schedule, with the patches in an epoch and their side. ``plain_loss`` is cross-entropy alone."""

    schedule: Schedule
    patches: int
    side: int
    plain_loss: bool = False

    def changed(self, *, epochs: int | None = None, patches: int | None = None) -> Self:
        """The same recipe, but for whatever is given."""
        schedule = self.schedule if epochs is None else replace(self.schedule, epochs=epochs)
        return replace(self, schedule=schedule, patches=self.patches if patches is None else patches)

    @property
    def batches(self) -> int:
        return -(-self.patches // self.schedule.batch)


DEFAULT = Recipe(Schedule(15, 8, "adamw", 1e-3, "cosine", weight_decay=0.01), 640, 160)
#: Section 3 of the gradual adaptation paper. It names L2 regularisation but not its weight.
PAPER = Recipe(Schedule(100, 1, "adam", 1e-5, weight_decay=1e-5), 1600, 492, plain_loss=True)


def chosen_recipe(preset: str | None, epochs: int | None, patches: int | None) -> Recipe:
    """A preset's recipe, with the user's ``epochs`` and ``patches`` an epoch, if given."""
    recipe = PAPER if is_paper(preset) else DEFAULT
    if patches is not None and patches < 1:
        raise SettingError("Give --patches of at least 1.")
    return recipe.changed(epochs=epochs, patches=patches)


def new_network(encoder: Encoder | None, classes: list[str], seed: int) -> Network:
    """A U-Net on a pretrained ``encoder``, or else the original one."""
    torch.manual_seed(seed)
    channels = output_channels(classes)
    return UNet(encoder.spec, channels, encoder) if encoder else OriginalUNet(channels)


class Segmentation(Task):
    """The network's last channel marks objects' cores, which part touching objects. The rest are the classes."""

    def __init__(self, net: Network, plain_loss: bool, unsure_weight: float) -> None:
        super().__init__()
        self.net = net
        self.unsure_weight = unsure_weight
        self.plain_loss = plain_loss

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        logits = self.net(batch["pixels"])
        truth = batch["truth"]
        classes = truth[..., CLASS].long()
        status = truth[..., STATUS]
        log_chances = logits[:, :-1].log_softmax(dim=1)
        found = 1 - log_chances[:, 0].exp()
        wanted = (classes > 0).float()

        weights = (status == KNOWN) + (status == UNSURE) * self.unsure_weight
        class_errors = functional.nll_loss(log_chances, classes, reduction="none")
        cores = truth[..., CORE].float()
        core_errors = functional.binary_cross_entropy_with_logits(logits[:, -1], cores, reduction="none")
        loss = ((class_errors + 0.5 * core_errors) * weights).sum() / weights.sum().clamp(min=1)
        if not self.plain_loss:
            loss = loss + 1 - _dice(found * weights, wanted * weights)

        called = (log_chances[:, 1:].argmax(dim=1) + 1) * (found > 0.5)
        outputs = {"loss": loss} | _dice_terms(called, classes, status != LEFT_OUT)
        if "search" in batch:
            outputs["mistakes"] = (found * weights * (1 - wanted)).mean(dim=(1, 2))
        return outputs

    def rate_factors(self) -> dict[str, float]:
        return {"net.network.encoder": 0.5}


def train_on_study(
    net: Network, study: TrainingStudy, recipe: Recipe, device: Device, seed: int, checkpoint: Path
) -> History:
    """Train ``net`` in place.

    Where outlines may be partial, a short first run scouts for unmarked objects. It is too short to tell them from the
    marked ones, which it sees far more often. What it finds is then left out once and for all: judging afresh at each
    update lets the network forget those objects one by one.
    """
    windows, held_out = study.windows(recipe.side, seed)

    if any((window.truth[..., STATUS] == UNSURE).any() for window in windows):
        log.info("Scouting for objects that nobody outlined.")
        short = recipe.changed(epochs=max(1, recipe.schedule.epochs // _SCOUT_SHARE))
        scout = Segmentation(net, recipe.plain_loss, _SCOUT_WEIGHT)
        _fit(scout, windows, [], short, device, seed + 1, checkpoint.with_suffix(".scout"))
        leave_out_unmarked(Finder(net, study.scale.of_windows(), device), windows + held_out)

    return _fit(Segmentation(net, recipe.plain_loss, 1.0), windows, held_out, recipe, device, seed, checkpoint)


def with_dice(row: dict[str, Any]) -> dict[str, Any]:
    """An epoch's row, with the Dice of all its patches together in place of the Dice's two terms."""
    result = {}
    for name, value in row.items():
        if name.endswith("overlap"):
            prefix = name.removesuffix("overlap")
            area = row[f"{prefix}area"]
            result[f"{prefix}dice"] = value / area if area else np.nan
        elif not name.endswith("area"):
            result[name] = value
    return result


def leave_out_unmarked(finder: Finder, windows: list[Window]) -> None:
    """Wherever the finder sees an object and the outlines are silent, the truth becomes ``LEFT_OUT``."""
    for window in track(windows, "Looking for unmarked objects", len(windows)):
        status = window.truth[..., STATUS]
        if not (status == UNSURE).any():
            continue

        margin = _SUSPECT_MARGIN * finder.scale.diameter
        shapes = [found.shape.buffer(margin, 2) for found in finder.find(Picture(window.pixels), None)]
        suspect = np.zeros(status.shape, np.uint8)
        paint(suspect, shapes, 1, (0, 0), 1)
        status[(status == UNSURE) & (suspect > 0)] = LEFT_OUT


def _fit(
    task: Segmentation,
    windows: list[Window],
    held_out: list[Window],
    recipe: Recipe,
    device: Device,
    seed: int,
    checkpoint: Path,
) -> History:
    """Before each epoch, plain tissue is searched for the places where the network now finds most falsely."""
    size = recipe.schedule.batch
    margin = task.net.margin
    pool = Pool(windows)

    def mistakes(rng: np.random.Generator) -> np.ndarray:
        tried = rng.permutation(pool.places["tissue"])[: min(_SEARCHED, recipe.patches // 4)]
        batches = (
            plain_batch(windows, np.array(rows), recipe.side, margin) | {"search": np.ones(1)}
            for rows in batched(tried, size)
        )
        task.eval()
        with torch.no_grad():
            scores = [float(score) for batch in batches for score in run_batch(task, batch, device, 1.0)["mistakes"]]
        task.train()
        return tried[np.argsort(scores, kind="stable")[::-1][: len(tried) // 8]]

    def epoch(rng: np.random.Generator) -> Iterator[Batch]:
        pool.places["mistakes"] = mistakes(rng)
        return training_batches(partial(pool.draw, recipe.side, margin), recipe.batches, size, rng)

    def validation() -> Iterator[Batch]:
        chosen = fixed_spots(held_out, min(_VALIDATED, recipe.patches))
        return (plain_batch(held_out, np.array(rows), recipe.side, margin) for rows in batched(chosen, size))

    usable = any((window.truth[..., STATUS] != LEFT_OUT).any() for window in held_out)
    feed = Feed(recipe.batches, epoch, validation if usable else None)
    return train(task, feed, recipe.schedule, device, seed, checkpoint, with_dice)


def _dice_terms(called: Tensor, classes: Tensor, known: Tensor) -> dict[str, Tensor]:
    """Shares of the pixels: those called their true class, and the mean of the called and the true objects' areas."""
    found = (called > 0) & known
    wanted = (classes > 0) & known
    return {
        "overlap": (wanted & (called == classes)).float().mean(),
        "area": (found.float().mean() + wanted.float().mean()) / 2,
    }


def _dice(found: Tensor, wanted: Tensor) -> Tensor:
    return (2 * (found * wanted).sum() + 1) / (found.sum() + wanted.sum() + 1)
