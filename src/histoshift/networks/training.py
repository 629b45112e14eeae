"""The one training loop: mixed precision, early stopping, and resuming to the same answer."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from histoshift.device import Device, memory_format
from histoshift.errors import SettingError
from histoshift.networks.checkpoints import History, Row, resume_checkpoint, save_checkpoint
from histoshift.networks.checkpoints import save_tensors as save_tensors
from histoshift.progress import track

log = logging.getLogger(__name__)

Batch = dict[str, np.ndarray]

_MOMENTUM = 0.9
#: The cosine decay's warm-up starts at this share of the rate, and would add all of it over this share of the run.
_WARM_UP_START = 0.1
_WARM_UP_SPAN = 0.03


@dataclass(frozen=True)
class Schedule:
    """How to train.

    Attributes
    ----------
    epochs
        The most passes over the feed.
    batch
        The number of examples in a batch.
    optimiser
        ``adam``, ``adamw``, ``sgd`` or ``nesterov``. The last two have momentum 0.9.
    rate
        The learning rate.
    decay, slowing
        ``constant``, ``cosine`` (after a short warm-up) or ``inverse``, which is ``(1 + slowing * progress)^-0.75``.
    weight_decay
        The optimiser's own.
    patience
        With it, the epoch of least validation loss is kept, and that many worse ones end the run.
        Without it, the last epoch is kept.
    """

    epochs: int
    batch: int
    optimiser: str
    rate: float
    decay: str = "constant"
    slowing: float = 0.0
    weight_decay: float = 0.0
    patience: int | None = None

    def __post_init__(self) -> None:
        if self.epochs < 1 or self.batch < 1 or not self.rate > 0:
            raise SettingError("Give at least 1 epoch, a batch size of at least 1, and a learning rate above 0.")

    def factor(self, progress: float) -> float:
        """The learning rate's multiplier when this share of the updates is done."""
        if self.decay == "cosine":
            warm_up = min(1, _WARM_UP_START + progress / _WARM_UP_SPAN)
            return warm_up * (1 + math.cos(math.pi * progress)) / 2
        return (1 + self.slowing * progress) ** -0.75


class Task(nn.Module):
    """A network with its loss."""

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        """The batch's mean ``loss``, and any other means to record. ``progress`` runs from 0 to 1."""
        raise NotImplementedError

    def rate_factors(self) -> dict[str, float]:
        """A multiplier of the learning rate for parameters whose names start so. The longest match counts."""
        return {}


@dataclass(frozen=True)
class Feed:
    """Where a task's batches come from.

    Attributes
    ----------
    batches
        How many there are in an epoch.
    training
        Given a random generator, yields one epoch.
    validation
        Yields the same batches every time.
    """

    batches: int
    training: Callable[[np.random.Generator], Iterable[Batch]]
    validation: Callable[[], Iterable[Batch]] | None = None


def train(
    task: Task,
    feed: Feed,
    schedule: Schedule,
    device: Device,
    seed: int,
    checkpoint: Path,
    summarise: Callable[[Row], Row] = dict,
) -> History:
    """Train ``task`` in place, and leave it on the CPU in eval mode.

    Parameters
    ----------
    task, feed, schedule, device
        What to train, on what, how and where.
    seed
        Each epoch draws from this and its own number, so that a resumed run ends as an unbroken one does.
    checkpoint
        A file that is written after each epoch and resumed if it exists, so its name must stand for the whole job.
    summarise
        Turns an epoch's row of means into the row that is logged and returned. Early stopping and the check for
        divergence read the means themselves, so its result may hold NaN.

    Returns
    -------
    History
        One row an epoch. ``kept`` marks the one whose weights the task ends with.
    """
    task.to(device.name, memory_format=memory_format(device.kind))  # type: ignore[call-overload]
    optimiser = _optimiser(task, schedule)
    history, best_weights = resume_checkpoint(checkpoint, task, optimiser)

    while len(history) < schedule.epochs and not _out_of_patience(history, schedule):
        epoch = len(history)
        row: Row = {"epoch": epoch + 1}
        row |= _train_epoch(task, feed, schedule, device, optimiser, seed, epoch)
        row |= _validate(task, feed, device)
        if not all(math.isfinite(value) for value in row.values()):
            raise SettingError(f"Training diverged in epoch {epoch + 1}. Lower the learning rate.")

        history.append(row)
        log.info("Epoch %d: %s.", epoch + 1, _in_words(summarise(row)))

        if schedule.patience is not None and _kept_epoch(history, schedule) == epoch:
            best_weights = {name: value.detach().to("cpu", copy=True) for name, value in task.state_dict().items()}
        if len(history) == schedule.epochs:
            optimiser.state.clear()  # No update follows, and this is most of a checkpoint's size.
        save_checkpoint(checkpoint, task, optimiser, history, best_weights)

    if best_weights:
        task.load_state_dict(best_weights)
    task.eval().cpu()

    kept = _kept_epoch(history, schedule)
    return [summarise(row) | {"kept": epoch == kept} for epoch, row in enumerate(history)]


def run_batch(task: Task, batch: Batch, device: Device, progress: float) -> dict[str, Tensor]:
    """The task's outputs for one batch, on the device and in its precision."""
    tensors = {name: device.holding(torch.from_numpy(array)) for name, array in batch.items()}
    with device.autocast():
        return task(tensors, progress)


def _train_epoch(
    task: Task, feed: Feed, schedule: Schedule, device: Device, optimiser: torch.optim.Optimizer, seed: int, epoch: int
) -> Row:
    """Make one update a batch, and return the means of the task's outputs. ``epoch`` counts from 0."""
    rng = np.random.default_rng([seed, epoch])
    torch.manual_seed(int(rng.integers(2**63)))
    task.train()

    means = _Means()
    batches = track(feed.training(rng), f"Training, epoch {epoch + 1} of {schedule.epochs}", feed.batches)
    for index, batch in enumerate(batches):
        progress = (epoch + index / feed.batches) / schedule.epochs
        for group in optimiser.param_groups:
            group["lr"] = schedule.rate * group["factor"] * schedule.factor(progress)

        outputs = run_batch(task, batch, device, progress)
        means.add(outputs, batch)

        outputs["loss"].backward()
        optimiser.step()
        optimiser.zero_grad()
    return means.result()


def _validate(task: Task, feed: Feed, device: Device) -> Row:
    if feed.validation is None:
        return {}

    task.eval()
    means = _Means()
    with torch.no_grad():
        for batch in feed.validation():
            means.add(run_batch(task, batch, device, progress=1.0), batch)
    return means.result(prefix="val_")


class _Means:
    """Means over an epoch, each batch counting by its size."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = {}
        self.count = 0

    def add(self, outputs: dict[str, Tensor], batch: Batch) -> None:
        size = len(next(iter(batch.values())))
        self.count += size
        self.sums = {name: self.sums.get(name, 0) + size * value.detach().float() for name, value in outputs.items()}

    def result(self, prefix: str = "") -> Row:
        return {prefix + name: float(total) / self.count for name, total in self.sums.items()}


def _in_words(row: Row) -> str:
    return ", ".join(f"{name} {value:.3f}" for name, value in row.items() if name != "epoch")


def _kept_epoch(history: History, schedule: Schedule) -> int:
    """The index of the epoch whose weights the task would end with now."""
    if schedule.patience is None or "val_loss" not in history[0]:
        return len(history) - 1
    return int(np.argmin([row["val_loss"] for row in history]))


def _out_of_patience(history: History, schedule: Schedule) -> bool:
    if not history or not schedule.patience:
        return False
    worse_epochs = len(history) - 1 - _kept_epoch(history, schedule)
    return worse_epochs >= schedule.patience


def _optimiser(task: Task, schedule: Schedule) -> torch.optim.Optimizer:
    groups = _parameter_groups(task)
    if schedule.optimiser in ("adam", "adamw"):
        kind = torch.optim.AdamW if schedule.optimiser == "adamw" else torch.optim.Adam
        return kind(groups, schedule.rate, weight_decay=schedule.weight_decay, fused=True)

    nesterov = schedule.optimiser == "nesterov"
    return torch.optim.SGD(groups, schedule.rate, _MOMENTUM, weight_decay=schedule.weight_decay, nesterov=nesterov)


def _parameter_groups(task: Task) -> list[dict[str, Any]]:
    """The trainable parameters, grouped by their ``factor`` of the learning rate."""
    factors = {"": 1.0} | task.rate_factors()
    by_prefix: dict[str, list[nn.Parameter]] = {}
    for name, parameter in task.named_parameters():
        if parameter.requires_grad:
            longest = max((prefix for prefix in factors if name.startswith(prefix)), key=len)
            by_prefix.setdefault(longest, []).append(parameter)
    return [{"params": parameters, "factor": factors[prefix]} for prefix, parameters in by_prefix.items()]
