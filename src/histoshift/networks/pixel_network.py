"""What every network here shares: it takes plain pixels."""

from typing import Any

import torch
from torch import Tensor, nn

from histoshift.device import memory_format


class PixelNetwork(nn.Module):
    """Takes ``(images, height, width, 3)`` pixels in 0 to 255, and normalises them as its ``network`` expects.

    ``mean`` and ``std`` are each channel's, on a scale of 0 to 1.
    """

    mean: Tensor
    std: Tensor
    #: Whether ``network`` is the user's code, which is not safe to rewrite for speed or to run in two threads at once.
    is_opaque = False

    def __init__(self, network: Any, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std), persistent=False)
        self.input_dtype = torch.float32

    def normalised(self, pixels: Tensor) -> Tensor:
        """The network's input, ``(images, 3, height, width)``."""
        scaled = (pixels - self.mean) / self.std
        maps = scaled.to(self.input_dtype).permute(0, 3, 1, 2)
        return maps.contiguous(memory_format=memory_format(maps.device.type))
