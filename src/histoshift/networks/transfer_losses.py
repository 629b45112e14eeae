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
    squared, count = pairwise_squared(rows), len(rows)
    mean = squared.detach().sum() / (count * (count - distinct)) + 1e-12
    return gaussian_sum(squared, [mean * 2.0**power for power in range(-2, 3)])


def quadratic_mmd(kernel: Tensor, split: int, *, unbiased: bool = True) -> Tensor:
    """The squared maximum mean discrepancy between the first ``split`` rows of a kernel matrix and the rest."""

    def within(block: Tensor) -> Tensor:
        return (block.sum() - block.trace()) / (len(block) * (len(block) - 1)) if unbiased else block.mean()

    return within(kernel[:split, :split]) + within(kernel[split:, split:]) - 2 * kernel[:split, split:].mean()


def linear_mmd(kernel: Tensor, split: int) -> Tensor:
    """The linear-time estimate of the same: each row is paired with the next. Rows without a partner are left out."""
    ours = torch.arange(min(split, len(kernel) - split), device=kernel.device)
    following, theirs = ours.roll(-1), ours + split
    same = kernel[ours, following] + kernel[theirs, following + split]
    return (same - kernel[ours, following + split] - kernel[following, theirs]).mean()


def entropy(logits: Tensor) -> Tensor:
    """The entropy of each row's softmax."""
    return -(logits.softmax(dim=1) * logits.log_softmax(dim=1)).sum(dim=1)


def reversed_gradient(values: Tensor, strength: float) -> Tensor:
    """The same values, whose gradient is multiplied by ``-strength``."""
    return values.detach() - strength * (values - values.detach())


def multilinear_map(features: Tensor, probabilities: Tensor) -> Tensor:
    """Each row's outer product of class probabilities and features, flattened."""
    return (probabilities[:, :, None] * features[:, None, :]).flatten(1)
