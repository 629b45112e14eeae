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

_OUTPUT_WIDTH = 1.68


class SiteConditioned(nn.Module):
    """A layer that exists once a site. A training batch is half source, half target; a test batch is all target."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.source, self.target = layer, copy.deepcopy(layer)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return self.target(inputs)
        source, target = inputs.chunk(2)
        return torch.cat([self.source(source), self.target(target)])


class Correction(nn.Sequential):
    """A small residual block that moves the target's values towards the source's."""

    def __init__(self, width: int, hidden: int) -> None:
        first, second = nn.Linear(width, hidden), nn.Linear(hidden, width)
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

    schedule = Schedule(5, 36, "nesterov", 1e-4, "inverse", slowing=1, weight_decay=1e-3)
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
        self.feature_fix, self.output_fix = Correction(backbone.width, 128), Correction(classes, classes)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eval().requires_grad_(False)
        return self

    def forward(self, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        source, target = self.backbone(torch.cat([batch["pixels"], batch["target"]])).chunk(2)
        with torch.autocast(source.device.type, enabled=False):
            logits, fixed = self.head(source), self.feature_fix(target)
            fixed_logits = self.output_fix(self.head(fixed))
            alignment = _feature_gap(source, fixed) + _output_gap(logits.softmax(dim=1), fixed_logits.softmax(dim=1))
            restraint = self.restraint(source, logits, batch["labels"]) / self.head.out_features
            transfer = 1.5 * (alignment + restraint) + 0.1 * losses.entropy(fixed_logits).mean()
            outputs = self.supervised(logits, batch["labels"])
        return outputs | {"loss": outputs["loss"] + transfer, "transfer": transfer}

    def restraint(self, source: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
        """Keep the corrections modest: each class should stay near a corrected random subset of the source."""
        fixed = self.feature_fix(source)
        fixed_logits, total = self.output_fix(self.head(fixed)), source.new_zeros(())
        for label in labels.unique():
            own, drawn = labels == label, torch.rand(len(labels), device=labels.device) < 0.8 / logits.shape[1]
            if drawn.any():
                total = total + _feature_gap(source[own], fixed[drawn]) + _output_gap(logits[own], fixed_logits[drawn])
        return total

    def rate_factors(self) -> dict[str, float]:
        return {"head": 10, "feature_fix": 0.01, "output_fix": 0.01}

    def layers(self) -> dict[str, nn.Linear]:
        fixes = {"feature": self.feature_fix, "output": self.output_fix}
        return {
            f"{name}_{side}": fix[i] for name, fix in fixes.items() for side, i in (("in", 0), ("out", 2))
        } | super().layers()  # type: ignore

    def exported_backbone(self) -> Backbone:
        for block in self._blocks():
            block.se.fc1 = block.se.fc1.target
        return self.backbone

    def _blocks(self) -> list[Any]:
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
    return losses.linear_mmd(losses.five_kernels(torch.cat([first, second]), distinct=True), len(first))


def _output_gap(first: Tensor, second: Tensor) -> Tensor:
    kernel = losses.gaussian_sum(losses.pairwise_squared(torch.cat([first, second])), [_OUTPUT_WIDTH])
    return losses.linear_mmd(kernel, len(first))
