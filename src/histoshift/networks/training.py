"""The one training loop: mixed precision, early stopping, and resuming to the same answer."""

import json
import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from histoshift.device import Device, memory_format
from histoshift.errors import SettingError
from histoshift.io.files import atomic
from histoshift.progress import track

log = logging.getLogger(__name__)

Batch = dict[str, np.ndarray]
History = list[dict[str, float]]


@dataclass(frozen=True)
class Schedule:
    """How to train.

    ``optimiser`` is ``adam``, ``adamw``, ``sgd`` or ``nesterov``; the last two have momentum 0.9. ``decay`` is
    ``constant``, ``cosine`` (after a short warm-up) or ``inverse``, which is ``(1 + slowing * progress)^-0.75``.
    With ``patience``, the epoch of least validation loss is kept, and that many worse ones end the run.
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
        """The learning rate's multiplier when this share of the steps is done."""
        if self.decay == "cosine":
            return min(1, 0.1 + progress / 0.03) * (1 + math.cos(math.pi * progress)) / 2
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
    """``training(rng)`` yields one epoch of ``steps`` batches. ``validation()`` yields the same batches every time."""

    steps: int
    training: Callable[[np.random.Generator], Iterable[Batch]]
    validation: Callable[[], Iterable[Batch]] | None = None


def train(task: Task, feed: Feed, schedule: Schedule, device: Device, seed: int, checkpoint: Path) -> History:
    """Train ``task`` in place, and return one row an epoch; ``kept`` marks the one whose weights it ends with.

    ``checkpoint`` is written after each epoch and resumed if it exists, so its name must stand for the whole job.
    """
    task.to(device.name, memory_format=memory_format(device.kind))  # type: ignore[call-overload]
    optimiser = _optimiser(task, schedule)
    history, best = _resume(checkpoint, task, optimiser)
    while len(history) < schedule.epochs and not _out_of_patience(history, schedule):
        epoch = len(history)
        rng = np.random.default_rng([seed, epoch])
        torch.manual_seed(int(rng.integers(2**63)))
        task.train()
        means = _Means()
        batches = track(feed.training(rng), f"Training, epoch {epoch + 1} of {schedule.epochs}", feed.steps)
        for step, batch in enumerate(batches):
            progress = (epoch + step / feed.steps) / schedule.epochs
            for group in optimiser.param_groups:
                group["lr"] = schedule.rate * group["factor"] * schedule.factor(progress)
            means.add(run_batch(task, batch, device, progress), batch)["loss"].backward()
            optimiser.step()
            optimiser.zero_grad()
        row = {"epoch": epoch + 1} | means.result() | _validate(task, feed, device)
        if not all(map(math.isfinite, row.values())):
            raise SettingError(f"Training diverged in epoch {epoch + 1}. Lower the learning rate.")
        history.append(row)
        log.info("Epoch %d: %s.", epoch + 1, ", ".join(f"{k} {v:.3f}" for k, v in row.items() if k != "epoch"))
        if schedule.patience is not None and _kept(history, schedule) == epoch:
            best = {name: value.detach().to("cpu", copy=True) for name, value in task.state_dict().items()}
        if len(history) == schedule.epochs:
            optimiser.state.clear()
        _save(checkpoint, task, optimiser, history, best)
    if best:
        task.load_state_dict(best)
    task.eval().cpu()
    return [row | {"kept": index == _kept(history, schedule)} for index, row in enumerate(history)]


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Write a safetensors file atomically."""
    with atomic(path) as temporary:
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        try:
            safetensors.torch.save_file(plain, temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(0, str(error), str(path)) from error


class _Means:
    """Means over an epoch, each batch counting by its size."""

    def __init__(self) -> None:
        self.sums: dict[str, Any] = {}
        self.count = 0

    def add(self, outputs: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        size = len(next(iter(batch.values())))
        self.count += size
        self.sums = {name: self.sums.get(name, 0) + size * value.detach().float() for name, value in outputs.items()}
        return outputs

    def result(self, prefix: str = "") -> dict[str, float]:
        return {prefix + name: float(total) / self.count for name, total in self.sums.items()}


def run_batch(task: Task, batch: Batch, device: Device, progress: float) -> dict[str, Tensor]:
    """The task's outputs for one batch, on the device and in its precision."""
    tensors = {name: device.holding(torch.from_numpy(array)) for name, array in batch.items()}
    with torch.autocast(device.kind, torch.bfloat16, enabled=device.precision == "bfloat16"):
        return task(tensors, progress)


def _validate(task: Task, feed: Feed, device: Device) -> dict[str, float]:
    means = _Means()
    with torch.no_grad():
        for batch in feed.validation() if feed.validation else ():
            means.add(run_batch(task.eval(), batch, device, 1.0), batch)
    return means.result("val_")


def _kept(history: History, schedule: Schedule) -> int:
    if schedule.patience is None or "val_loss" not in history[0]:
        return len(history) - 1
    return int(np.argmin([row["val_loss"] for row in history]))


def _out_of_patience(history: History, schedule: Schedule) -> bool:
    return bool(history) and len(history) - 1 - _kept(history, schedule) >= (schedule.patience or math.inf)


def _optimiser(task: Task, schedule: Schedule) -> torch.optim.Optimizer:
    factors, members = {"": 1.0} | task.rate_factors(), {}  # type: ignore[var-annotated]
    for name, parameter in task.named_parameters():
        if parameter.requires_grad:
            members.setdefault(max(filter(name.startswith, factors), key=len), []).append(parameter)
    groups = [{"params": parameters, "factor": factors[prefix]} for prefix, parameters in members.items()]
    if schedule.optimiser in ("adam", "adamw"):
        kind = torch.optim.AdamW if schedule.optimiser == "adamw" else torch.optim.Adam
        return kind(groups, schedule.rate, weight_decay=schedule.weight_decay, fused=True)
    nesterov = schedule.optimiser == "nesterov"
    return torch.optim.SGD(groups, schedule.rate, momentum=0.9, weight_decay=schedule.weight_decay, nesterov=nesterov)


def _save(path: Path, task: Task, optimiser: torch.optim.Optimizer, history: History, best: dict[str, Tensor]) -> None:
    sections = {"model": task.state_dict(), "best": best} | optimiser.state_dict()["state"]
    tensors = {f"{section}/{name}": value for section, state in sections.items() for name, value in state.items()}
    save_tensors(path, tensors, {"history": json.dumps(history)})


def _resume(path: Path, task: Task, optimiser: torch.optim.Optimizer) -> tuple[History, dict[str, Tensor]]:
    sections: dict[str, dict[str, Tensor]] = {}
    try:
        with safetensors.safe_open(path, "pt") as file:
            history = json.loads(file.metadata()["history"])
            for key in file.keys():  # noqa: SIM118  # It is not a mapping.
                section, _, name = key.partition("/")
                sections.setdefault(section, {})[name] = file.get_tensor(key).clone()
    except (FileNotFoundError, safetensors.SafetensorError):
        return [], {}
    task.load_state_dict(sections.pop("model"))
    best = sections.pop("best", {})
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    state = {int(i): {k: _laid_out(v, parameters[int(i)]) for k, v in values.items()} for i, values in sections.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    log.info("Resuming after epoch %d.", len(history))
    return history, best


def _laid_out(value: Tensor, parameter: Tensor) -> Tensor:
    """An optimiser's moment in its parameter's memory layout, as it was before it was saved."""
    return torch.empty_like(parameter).copy_(value) if value.ndim else value
