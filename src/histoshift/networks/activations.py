"""What a trained network responds to: its filters, block by block, and class activation maps."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from histoshift.networks.backbone import Backbone

_FILTERS = 8


def filter_responses(backbone: Backbone, pixels: np.ndarray) -> dict[str, np.ndarray]:
    """The liveliest ``(filters, height, width)`` maps of each block's first convolution, by that layer's name.

    ``pixels`` is one image at the backbone's size. A block is one resolution.
    """
    names = {layer: name for name, layer in backbone.network.named_modules() if isinstance(layer, nn.Conv2d)}
    first_of_block: dict[int, tuple[str, Tensor]] = {}

    def keep(layer: nn.Conv2d, inputs: tuple, output: Tensor) -> None:
        side = output.shape[-1]
        if side > 1:
            halvings = round(math.log2(len(pixels) / side))
            first_of_block.setdefault(halvings, (names[layer], output[0].relu()))

    hooks = [layer.register_forward_hook(keep) for layer in names]  # type: ignore[arg-type]
    with torch.no_grad():
        backbone(torch.tensor(pixels)[None])
    for hook in hooks:
        hook.remove()

    return {name: _liveliest(maps).numpy() for name, maps in first_of_block.values()}


def activation_map(backbone: Backbone, direction: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Where an image raises ``features @ direction``, from 0 to 1 (Grad-CAM; after average pooling it equals CAM)."""
    network = backbone.network
    with torch.no_grad():
        maps = network.forward_features(backbone.normalised(torch.tensor(pixels)[None]))

    features = backbone.pooled(maps.requires_grad_())[0]
    score = features @ torch.tensor(direction, dtype=torch.float32)
    (gradient,) = torch.autograd.grad(score, maps)

    values, slopes = _as_grids(torch.cat([maps.detach(), gradient]), network)
    channel_weights = slopes.mean(dim=(0, 1))
    heat = (values @ channel_weights).relu().numpy()
    return heat / max(heat.max(), 1e-12)


def _liveliest(maps: Tensor) -> Tensor:
    """The maps that vary most over the image."""
    spread = maps.flatten(1).std(dim=1)
    return maps[spread.argsort(descending=True)[:_FILTERS]]


def _as_grids(maps: Tensor, network: nn.Module) -> Tensor:
    """A network's last maps or tokens as ``(images, height, width, channels)``."""
    if maps.ndim == 3:
        patches = maps[:, getattr(network, "num_prefix_tokens", 0) :]
        side = math.isqrt(patches.shape[1])
        return patches.unflatten(1, (side, -1))
    if getattr(network, "output_fmt", "NCHW") == "NCHW":
        return maps.permute(0, 2, 3, 1)
    return maps
