"""What every network here shares: it takes plain pixels."""

from typing import Any

import torch
from torch import Tensor, nn

from histoshift.device import memory_format


class PixelNetwork(nn.Module):
    """Takes ``(images, height, width, 3)`` pixels in 0 to 255, and normalises them as its ``network`` expects."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, mean: list[float], std: list[float]) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("mean", 255 * torch.tensor(mean), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(std), persistent=False)
        self.input_dtype = torch.float32

    def normalised(self, pixels: Tensor) -> Tensor:
        maps = ((pixels - self.mean) / self.std).to(self.input_dtype).permute(0, 3, 1, 2)
        return maps.contiguous(memory_format=memory_format(maps.device.type))
