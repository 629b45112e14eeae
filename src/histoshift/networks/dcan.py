"""The domain conditioned adaptation network (Li et al. 2020)."""

import copy
from dataclasses import replace
from typing import Any, Self

import torch
from timm.layers import SEModule
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from histoshift.errors import SettingError
from histoshift.networks import transfer_losses as losses
from histoshift.networks.backbone import Backbone
from histoshift.networks.classifier import Classifier
from histoshift.networks.training import Schedule

#: Of the Gaussian kernel on the network's outputs.
_OUTPUT_WIDTH = 1.68
_CORRECTION_WIDTH = 128
_ALIGNMENT_WEIGHT = 1.5
_ENTROPY_WEIGHT = 0.1
#: The size of the restraint's random subset, as a share of an average class's.
_SUBSET_SHARE = 0.8


class SiteConditioned(nn.Module):
    """A layer that exists once a site. A training batch is half source, half target; a test batch is all target."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.source = layer
        self.target = copy.deepcopy(layer)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return self.target(inputs)
        source, target = inputs.chunk(2)
        return torch.cat([self.source(source), self.target(target)])


class Correction(nn.Sequential):
    """A small residual block that moves the target's values towards the source's."""

    def __init__(self, width: int, hidden: int) -> None:
        first = nn.Linear(width, hidden)
        second = nn.Linear(hidden, width)
        for layer in (first, second):
            nn.init.normal_(layer.weight, std=0.005)
            nn.init.constant_(layer.bias, 0.1)
        super().__init__(first, nn.ReLU(), second)

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class DCAN(Classifier):
    """Channel attention whose first layer is each site's own, and corrections to the target's features and outputs.

    A ResNet that has no squeeze-and-excitation gates is given ones that start as the identity.
    """

    schedule = Schedule(
        epochs=5, batch=36, optimiser="nesterov", rate=1e-4, decay="inverse", slowing=1, weight_decay=1e-3
    )
    adapts = True

    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__(backbone, classes)
        if not self._blocks():
            raise SettingError("DCAN needs a ResNet. Give --encoder resnet50, resnet18 or a timm SE-ResNet.")

        for block in self._blocks():
            if block.se is None:
                block.se = _neutral_gate(block.bn3 if isinstance(block, Bottleneck) else block.bn2)
                arguments = backbone.spec.arguments | {"block_args": {"attn_layer": "se"}}
                backbone.spec = replace(backbone.spec, arguments=arguments)
            block.se.fc1 = SiteConditioned(block.se.fc1)

        self.feature_fix = Correction(backbone.width, _CORRECTION_WIDTH)
        self.output_fix = Correction(classes, classes)

    def train(self, mode: bool = True) -> Self:
        """Batch norms stay frozen."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval().requires_grad_(False)
        return self

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        features = self.backbone(torch.cat([batch["pixels"], batch["target"]]))
        source, target = features.chunk(2)

        with torch.autocast(source.device.type, enabled=False):
            logits = self.head(source)
            fixed, fixed_logits = self._corrected(target)

            alignment = _feature_gap(source, fixed) + _output_gap(logits.softmax(dim=1), fixed_logits.softmax(dim=1))
            restraint = self.restraint(source, logits, batch["labels"]) / self.head.out_features
            entropy = losses.entropy(fixed_logits).mean()
            transfer = _ALIGNMENT_WEIGHT * (alignment + restraint) + _ENTROPY_WEIGHT * entropy

            outputs = self.supervised(logits, batch["labels"])
        return outputs | {"loss": outputs["loss"] + transfer, "transfer": transfer}

    def restraint(self, source: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        """Keep the corrections modest: each class should stay near a corrected random subset of the source."""
        fixed, fixed_logits = self._corrected(source)
        chance = _SUBSET_SHARE / logits.shape[1]

        total = source.new_zeros(())
        for label in labels.unique():
            own = labels == label
            drawn = torch.rand(len(labels), device=labels.device) < chance
            if drawn.any():
                total = total + _feature_gap(source[own], fixed[drawn]) + _output_gap(logits[own], fixed_logits[drawn])
        return total

    def rate_factors(self) -> dict[str, float]:
        return {"head": 10, "feature_fix": 0.01, "output_fix": 0.01}

    def layers(self) -> dict[str, nn.Linear]:
        corrections: dict[str, Any] = {
            "feature_in": self.feature_fix[0],
            "feature_out": self.feature_fix[2],
            "output_in": self.output_fix[0],
            "output_out": self.output_fix[2],
        }
        return corrections | super().layers()

    def exported_backbone(self) -> Backbone:
        for block in self._blocks():
            block.se.fc1 = block.se.fc1.target
        return self.backbone

    def _corrected(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The features after their correction, and the logits after both corrections."""
        fixed = self.feature_fix(features)
        return fixed, self.output_fix(self.head(fixed))

    def _blocks(self) -> list[Any]:
        """The residual blocks that have a squeeze-and-excitation gate, or room for one."""
        blocks = [block for block in self.backbone.modules() if isinstance(block, BasicBlock | Bottleneck)]
        return [block for block in blocks if block.se is None or isinstance(block.se, SEModule)]


def _neutral_gate(norm: Any) -> SEModule:
    """A gate that halves every channel, after a batch norm that now doubles it."""
    gate = SEModule(norm.num_features)
    with torch.no_grad():
        for parameter in gate.fc2.parameters():
            parameter.zero_()
        for parameter in norm.parameters():
            parameter.mul_(2)
    return gate


def _feature_gap(first: Tensor, second: Tensor) -> Tensor:
    kernel = losses.five_kernels(torch.cat([first, second]), distinct=True)
    return losses.linear_mmd(kernel, len(first))


def _output_gap(first: Tensor, second: Tensor) -> Tensor:
    squared = losses.pairwise_squared(torch.cat([first, second]))
    kernel = losses.gaussian_sum(squared, [_OUTPUT_WIDTH])
    return losses.linear_mmd(kernel, len(first))
