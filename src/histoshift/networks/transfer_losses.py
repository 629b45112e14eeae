"""Losses that measure the gap between two sites' batches."""

from collections.abc import Sequence

import torch
from torch import Tensor


def pairwise_squared(rows: Tensor) -> Tensor:
    """Squared distances between all rows."""
    lengths = rows.square().sum(dim=1)
    return (lengths[:, None] + lengths - 2 * rows @ rows.T).clamp(min=0)


def gaussian_sum(squared: Tensor, widths: Sequence[float | Tensor]) -> Tensor:
    """The sum of ``exp(-squared / width)`` over the widths."""
    return torch.stack([torch.exp(-squared / width) for width in widths]).sum(dim=0)


def five_kernels(rows: Tensor, *, distinct: bool = False) -> Tensor:
    """Gaussians of 1/4 to 4 times the mean squared distance, taken over all pairs or only ``distinct`` ones."""
    squared = pairwise_squared(rows)
    count = len(rows)
    pairs = count * (count - 1) if distinct else count * count
    mean = squared.detach().sum() / pairs + 1e-12
    return gaussian_sum(squared, [mean * 2.0**power for power in range(-2, 3)])


def quadratic_mmd(kernel: Tensor, split: int, *, unbiased: bool = True) -> Tensor:
    """The squared maximum mean discrepancy between the first ``split`` rows of a kernel matrix and the rest.

    The ``unbiased`` estimate leaves out each row's pair with itself.
    """

    def within(block: Tensor) -> Tensor:
        if not unbiased:
            return block.mean()
        pairs = len(block) * (len(block) - 1)
        return (block.sum() - block.trace()) / pairs

    source = kernel[:split, :split]
    target = kernel[split:, split:]
    across = kernel[:split, split:]
    return within(source) + within(target) - 2 * across.mean()


def linear_mmd(kernel: Tensor, split: int) -> Tensor:
    """The linear-time estimate of the same: each row is paired with the next. Rows without a partner are left out."""
    source = torch.arange(min(split, len(kernel) - split), device=kernel.device)
    next_source = source.roll(-1)
    target = source + split
    next_target = next_source + split

    within = kernel[source, next_source] + kernel[target, next_target]
    return (within - kernel[source, next_target] - kernel[next_source, target]).mean()


def entropy(logits: Tensor) -> Tensor:
    """The entropy of each row's softmax."""
    return -(logits.softmax(dim=1) * logits.log_softmax(dim=1)).sum(dim=1)


def reversed_gradient(values: Tensor, strength: float) -> Tensor:
    """The same values, whose gradient is multiplied by ``-strength``."""
    return values.detach() - strength * (values - values.detach())


def multilinear_map(features: Tensor, probabilities: Tensor) -> Tensor:
    """Each row's outer product of class probabilities and features, flattened."""
    return (probabilities[:, :, None] * features[:, None, :]).flatten(1)
