"""A backbone with a new head, trained on labels alone."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from histoshift.networks.backbone import Backbone
from histoshift.networks.training import Task


class Classifier(Task):
    """Cross-entropy on ``pixels`` and ``labels``. ``class_weights`` can make every class count the same."""

    def __init__(
        self, backbone: Backbone, classes: int, head_factor: float = 1.0, class_weights: np.ndarray | None = None
    ) -> None:
        super().__init__()
        if isinstance(backbone, Backbone):
            backbone.spec.refuse_module("Training")
        self.backbone = backbone
        self.head = nn.Linear(backbone.width, classes)
        self.head_factor = head_factor
        weights = torch.ones(classes) if class_weights is None else torch.tensor(class_weights, dtype=torch.float32)
        self.class_weights: Tensor
        self.register_buffer("class_weights", weights, persistent=False)

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        return self.supervised(self.head(self.backbone(batch["pixels"])), batch["labels"])

    def supervised(self, logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
        losses = functional.cross_entropy(logits.float(), labels, self.class_weights, reduction="none")
        return {"loss": losses.mean(), "accuracy": (logits.argmax(dim=1) == labels).float().mean()}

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
        plain = copy.deepcopy(self.head).requires_grad_(False)
        plain.weight /= self.backbone.std
        plain.bias.sub_(plain.weight @ self.backbone.mean)
        return {"head": plain}


class _Standardise(nn.Module):
    def __init__(self, rows: np.ndarray) -> None:
        super().__init__()
        spread = rows.var(axis=0)
        self.width, self.mean = rows.shape[1], torch.tensor(rows.mean(axis=0))
        self.std = torch.tensor(np.sqrt(spread + 0.01 * spread.mean() + 1e-12))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows - self.mean) / self.std
