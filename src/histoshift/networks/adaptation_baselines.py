"""DAN, JAN and CDAN: a classifier whose 256-wide layer is also trained to look the same at both sites."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_linear_bn_eval

from histoshift.networks import transfer_losses as losses
from histoshift.networks.backbone import Backbone
from histoshift.networks.classifier import Classifier
from histoshift.networks.training import Schedule

_WIDTH = 256


class SourceOnly(Classifier):
    """DAN's network and schedule with no second loss. It never sees the target."""

    #: The published optimiser. Its decay, and CDAN's ramp, are stretched over however many steps are run.
    schedule = Schedule(5, 32, "nesterov", 0.003, "inverse", slowing=3, weight_decay=5e-4)
    adapts = False
    batch_norm = False

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__(backbone, classes)
        norm = nn.BatchNorm1d(_WIDTH) if self.batch_norm else nn.Identity()
        self.bottleneck = nn.Sequential(nn.Linear(backbone.width, _WIDTH), norm, nn.ReLU(), nn.Dropout(0.5))
        self.head = nn.Linear(_WIDTH, classes)

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        split = len(batch["pixels"])
        pooled = self.backbone(torch.cat([batch["pixels"], batch["target"]]) if self.adapts else batch["pixels"])
        with torch.autocast(pooled.device.type, enabled=False):
            features = self.bottleneck(pooled)
            logits = self.head(features)
            outputs = self.supervised(logits[:split], batch["labels"])
            if not self.adapts:
                return outputs
            transfer = self.transfer(features, logits, split, progress)
        return outputs | {"loss": outputs["loss"] + transfer, "transfer": transfer}

    def transfer(self, features: Tensor, logits: Tensor, split: int, progress: float) -> Tensor:
        """The loss between the first ``split`` rows, which are the source's, and the rest."""
        raise NotImplementedError

    def rate_factors(self) -> dict[str, float]:
        return {"backbone": 0.1}

    def layers(self) -> dict[str, nn.Linear]:
        linear, norm = self.bottleneck[:2]
        return {"bottleneck": fuse_linear_bn_eval(linear, norm) if self.batch_norm else linear, "head": self.head}  # type: ignore


class DAN(SourceOnly):
    """Deep adaptation network (Long et al. 2015): a five-kernel MMD on the features."""

    adapts = True

    def transfer(self, features: Tensor, logits: Tensor, split: int, progress: float) -> Tensor:
        return losses.linear_mmd(losses.five_kernels(features), split)


class JAN(SourceOnly):
    """Joint adaptation network (Long et al. 2017): an MMD on features and class probabilities together."""

    adapts = batch_norm = True

    def transfer(self, features: Tensor, logits: Tensor, split: int, progress: float) -> Tensor:
        on_outputs = losses.gaussian_sum(losses.pairwise_squared(logits.softmax(dim=1)), [2 * 0.92**2])
        return losses.quadratic_mmd(losses.five_kernels(features) * on_outputs, split)


class CDAN(SourceOnly):
    """Conditional domain adversarial network with entropy weights, CDAN+E (Long et al. 2018)."""

    schedule = Schedule(5, 36, "nesterov", 0.01, "inverse", slowing=10, weight_decay=5e-4)
    adapts = True

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__(backbone, classes)
        hidden = [
            part for size in (_WIDTH * classes, 1024) for part in (nn.Linear(size, 1024), nn.ReLU(), nn.Dropout())
        ]
        self.critic = nn.Sequential(*hidden, nn.Linear(1024, 1))

    def transfer(self, features: Tensor, logits: Tensor, split: int, progress: float) -> Tensor:
        strength = 2 / (1 + math.exp(-10 * progress)) - 1
        joint = losses.multilinear_map(losses.reversed_gradient(features, strength), logits.softmax(dim=1).detach())
        verdicts = self.critic(joint)[:, 0]
        in_target = (torch.arange(len(features), device=features.device) >= split).float()
        errors = functional.binary_cross_entropy_with_logits(verdicts, in_target, reduction="none")
        weights = 1 + torch.exp(-losses.reversed_gradient(losses.entropy(logits), strength))
        sites = slice(split), slice(split, None)
        return torch.stack([weights[site] @ errors[site] / weights[site].sum().detach() for site in sites]).mean()
