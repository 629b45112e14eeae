"""Files of tensors, and the one that lets a training run resume."""

import json
import logging
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from histoshift.io.files import atomic

log = logging.getLogger(__name__)

#: One epoch's numbers.
Row = dict[str, float]
History = list[Row]
Tensors = dict[str, Tensor]


def save_tensors(path: Path, tensors: Tensors, metadata: dict[str, str] | None = None) -> None:
    """Write a safetensors file atomically."""
    with atomic(path) as temporary:
        plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        try:
            safetensors.torch.save_file(plain, temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(0, str(error), str(path)) from error


def save_checkpoint(path: Path, task: nn.Module, optimiser: Optimizer, history: History, best: Tensors) -> None:
    """Write all that a run needs to go on. ``best`` is the weights of its best epoch, or empty.

    A tensor is named ``section/name``. A section is ``model``, ``best``, or a parameter's number in the optimiser.
    """
    sections = {"model": task.state_dict(), "best": best} | optimiser.state_dict()["state"]
    tensors = {f"{section}/{name}": value for section, state in sections.items() for name, value in state.items()}
    save_tensors(path, tensors, {"history": json.dumps(history)})


def resume_checkpoint(path: Path, task: nn.Module, optimiser: Optimizer) -> tuple[History, Tensors]:
    """Restore the task and the optimiser, and return the history and the best weights.

    Both are empty if the file is missing or damaged, and the run then starts afresh.
    """
    try:
        history, sections = _read(path)
    except (FileNotFoundError, safetensors.SafetensorError):
        return [], {}

    task.load_state_dict(sections.pop("model"))
    best = sections.pop("best", {})
    _restore_optimiser(optimiser, sections)

    log.info("Resuming after epoch %d.", len(history))
    return history, best


def _read(path: Path) -> tuple[History, dict[str, Tensors]]:
    sections: dict[str, Tensors] = {}
    with safetensors.safe_open(path, "pt") as file:
        history = json.loads(file.metadata()["history"])
        for key in file.keys():  # noqa: SIM118  # It is not a mapping.
            section, _, name = key.partition("/")
            sections.setdefault(section, {})[name] = file.get_tensor(key).clone()
    return history, sections


def _restore_optimiser(optimiser: Optimizer, sections: dict[str, Tensors]) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    state = {}
    for section, moments in sections.items():
        number = int(section)
        state[number] = {name: _laid_out(moment, parameters[number]) for name, moment in moments.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})


def _laid_out(moment: Tensor, parameter: Tensor) -> Tensor:
    """An optimiser's moment in its parameter's memory layout, as it was before it was saved."""
    return torch.empty_like(parameter).copy_(moment) if moment.ndim else moment
