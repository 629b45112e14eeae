"""A backbone with a new head, trained on labels alone."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from histoshift.networks.backbone import Backbone
from histoshift.networks.training import Task


class Classifier(Task):
    """Cross-entropy on a batch's ``pixels`` and ``labels``.

    Parameters
    ----------
    backbone
        The network that gives features.
    classes
        How many there are.
    head_factor
        How many times faster than the backbone the new head learns.
    class_weights
        Each class's weight in the loss, which can make every class count the same.
    """

    def __init__(
        self, backbone: Backbone, classes: int, head_factor: float = 1.0, class_weights: np.ndarray | None = None
    ) -> None:
        super().__init__()
        if isinstance(backbone, Backbone):
            backbone.spec.require_plain_network("Training")

        self.backbone = backbone
        self.head = nn.Linear(backbone.width, classes)
        self.head_factor = head_factor

        weights = torch.ones(classes) if class_weights is None else torch.tensor(class_weights, dtype=torch.float32)
        self.class_weights: Tensor
        self.register_buffer("class_weights", weights, persistent=False)

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        features = self.backbone(batch["pixels"])
        return self.supervised(self.head(features), batch["labels"])

    def supervised(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """The ``loss`` and the ``accuracy`` on labelled images."""
        losses = functional.cross_entropy(logits.float(), labels, self.class_weights, reduction="none")
        correct = logits.argmax(dim=1) == labels
        return {"loss": losses.mean(), "accuracy": correct.float().mean()}

    def rate_factors(self) -> dict[str, float]:
        return {"head": self.head_factor}

    def layers(self) -> dict[str, nn.Linear]:
        """What follows the backbone at test time, named as :class:`histoshift.methods.NetworkHead` names it."""
        return {"head": self.head}

    def exported_backbone(self) -> Backbone:
        """The backbone as a plain timm network. The task cannot be trained further afterwards."""
        return self.backbone


class LinearProbe(Classifier):
    """A head alone. Its ``pixels`` are a frozen encoder's features, standardised as the training ``rows`` are."""

    def __init__(self, rows: np.ndarray, classes: int, class_weights: np.ndarray) -> None:
        super().__init__(_Standardise(rows), classes, class_weights=class_weights)  # type: ignore[arg-type]
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def layers(self) -> dict[str, nn.Linear]:
        """The head with the standardisation folded in, so that it takes plain features."""
        plain = copy.deepcopy(self.head).requires_grad_(False)
        plain.weight /= self.backbone.std
        plain.bias.sub_(plain.weight @ self.backbone.mean)
        return {"head": plain}


class _Standardise(nn.Module):
    """Stands in for a backbone. A little of the mean variance is added to each, so that no feature is blown up."""

    def __init__(self, rows: np.ndarray) -> None:
        super().__init__()
        variance = rows.var(axis=0)
        self.width = rows.shape[1]
        self.mean = torch.tensor(rows.mean(axis=0))
        self.std = torch.tensor(np.sqrt(variance + 0.01 * variance.mean() + 1e-12))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.std
