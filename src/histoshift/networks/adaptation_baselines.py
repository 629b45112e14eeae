"""DAN, JAN and CDAN: a classifier whose 256-wide layer is also trained to look the same at both sites."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_linear_bn_eval

from histoshift.networks import transfer_losses as losses
from histoshift.networks.backbone import Backbone
from histoshift.networks.classifier import Classifier
from histoshift.networks.training import Schedule

_WIDTH = 256
_CRITIC_WIDTH = 1024
#: Of JAN's Gaussian kernel on class probabilities.
_OUTPUT_SIGMA = 0.92


class SourceOnly(Classifier):
    """DAN's network and schedule with no second loss. It never sees the target."""

    #: The published optimiser. Its decay, and CDAN's ramp, are stretched over however many updates are made.
    schedule = Schedule(
        epochs=5, batch=32, optimiser="nesterov", rate=0.003, decay="inverse", slowing=3, weight_decay=5e-4
    )
    #: Whether a batch also has ``target`` pixels.
    adapts = False
    #: Whether the 256-wide layer is batch-normalised.
    batch_norm = False

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__(backbone, classes)
        norm = nn.BatchNorm1d(_WIDTH) if self.batch_norm else nn.Identity()
        self.bottleneck = nn.Sequential(nn.Linear(backbone.width, _WIDTH), norm, nn.ReLU(), nn.Dropout(0.5))
        self.head = nn.Linear(_WIDTH, classes)

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        split = len(batch["pixels"])
        pixels = torch.cat([batch["pixels"], batch["target"]]) if self.adapts else batch["pixels"]
        pooled = self.backbone(pixels)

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
        linear: Any = self.bottleneck[0]
        norm: Any = self.bottleneck[1]
        if self.batch_norm:
            linear = fuse_linear_bn_eval(linear, norm)
        return {"bottleneck": linear, "head": self.head}


class DAN(SourceOnly):
    """Deep adaptation network (Long et al. 2015): a five-kernel MMD on the features."""

    adapts = True

    def transfer(self, features: Tensor, logits: Tensor, split: int, progress: float) -> Tensor:
        return losses.linear_mmd(losses.five_kernels(features), split)


class JAN(SourceOnly):
    """Joint adaptation network (Long et al. 2017): an MMD on features and class probabilities together."""

    adapts = True
    batch_norm = True

    def transfer(self, features: Tensor, logits: Tensor, split: int, progress: float) -> Tensor:
        output_distances = losses.pairwise_squared(logits.softmax(dim=1))
        output_kernel = losses.gaussian_sum(output_distances, [2 * _OUTPUT_SIGMA**2])
        joint_kernel = losses.five_kernels(features) * output_kernel
        return losses.quadratic_mmd(joint_kernel, split)


class CDAN(SourceOnly):
    """Conditional domain adversarial network with entropy weights, CDAN+E (Long et al. 2018)."""

    schedule = Schedule(
        epochs=5, batch=36, optimiser="nesterov", rate=0.01, decay="inverse", slowing=10, weight_decay=5e-4
    )
    adapts = True

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__(backbone, classes)
        self.critic = nn.Sequential(
            nn.Linear(_WIDTH * classes, _CRITIC_WIDTH),
            nn.ReLU(),
            nn.Dropout(),
            nn.Linear(_CRITIC_WIDTH, _CRITIC_WIDTH),
            nn.ReLU(),
            nn.Dropout(),
            nn.Linear(_CRITIC_WIDTH, 1),
        )

    def transfer(self, features: Tensor, logits: Tensor, split: int, progress: float) -> Tensor:
        """The critic's error in telling the sites apart, which the reversed gradient makes the network raise."""
        strength = 2 / (1 + math.exp(-10 * progress)) - 1
        reversed_features = losses.reversed_gradient(features, strength)
        probabilities = logits.softmax(dim=1).detach()
        site_logits = self.critic(losses.multilinear_map(reversed_features, probabilities))[:, 0]

        in_target = (torch.arange(len(features), device=features.device) >= split).float()
        errors = functional.binary_cross_entropy_with_logits(site_logits, in_target, reduction="none")

        # An image counts for more the surer the classifier is of it, and each site counts the same.
        entropy = losses.reversed_gradient(losses.entropy(logits), strength)
        weights = 1 + torch.exp(-entropy)
        sites = [slice(split), slice(split, None)]
        site_errors = [weights[site] @ errors[site] / weights[site].sum().detach() for site in sites]
        return torch.stack(site_errors).mean()
