"""What a trained network responds to: its filters, block by block, and class activation maps."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from histoshift.networks.backbone import Backbone

_FILTERS = 8


def filter_responses(backbone: Backbone, pixels: np.ndarray) -> dict[str, np.ndarray]:
    """The liveliest ``(filters, height, width)`` maps of each block's first convolution. A block is one resolution."""
    found: dict[int, tuple[str, Tensor]] = {}
    names = {layer: name for name, layer in backbone.network.named_modules() if isinstance(layer, nn.Conv2d)}

    def keep(layer: nn.Conv2d, inputs: tuple, output: Tensor) -> None:
        if output.shape[-1] > 1:
            found.setdefault(round(math.log2(len(pixels) / output.shape[-1])), (names[layer], output[0].relu()))

    hooks = [layer.register_forward_hook(keep) for layer in names]  # type: ignore[arg-type]
    with torch.no_grad():
        backbone(torch.tensor(pixels)[None])
    for hook in hooks:
        hook.remove()
    return {
        name: maps[maps.flatten(1).std(dim=1).argsort(descending=True)[:_FILTERS]].numpy()
        for name, maps in found.values()
    }


def activation_map(backbone: Backbone, direction: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Where an image raises ``features @ direction``, from 0 to 1 (Grad-CAM; after average pooling it equals CAM)."""
    network = backbone.network
    with torch.no_grad():
        maps = network.forward_features(backbone.normalised(torch.tensor(pixels)[None]))
    score = backbone.pooled(maps.requires_grad_())[0] @ torch.tensor(direction, dtype=torch.float32)
    both = torch.cat([maps.detach(), torch.autograd.grad(score, maps)[0]])
    if both.ndim == 3:
        both = both[:, getattr(network, "num_prefix_tokens", 0) :]
        both = both.unflatten(1, (math.isqrt(both.shape[1]), -1))
    elif getattr(network, "output_fmt", "NCHW") == "NCHW":
        both = both.permute(0, 2, 3, 1)
    heat = (both[0] @ both[1].mean(dim=(0, 1))).relu().numpy()
    return heat / max(heat.max(), 1e-12)
