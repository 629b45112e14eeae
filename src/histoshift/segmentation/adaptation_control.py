"""Adaptation control: which of the model's own masks it may learn from. Section 2.2 of the gradual adaptation paper."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from histoshift.io.annotations.shapes import trace

#: From whole objects' outlines to their cost, ``delta_shape``.
ShapePrior = Callable[[Sequence[BaseGeometry]], float]


@dataclass(frozen=True)
class CirclePrior:
    """Equation 2: the area between objects and their smallest enclosing circles, over the objects' own.

    Up to ``allowance`` times an object's area is free.
    """

    allowance: float = 0.0

    def __call__(self, shapes: Sequence[BaseGeometry]) -> float:
        if not len(shapes):
            return 0.0
        return float(np.average((_excess(shapes) - self.allowance).clip(0), weights=shapely.area(shapes)))


def source_prior(outlines: Sequence[BaseGeometry]) -> ShapePrior:
    """A prior that lets objects be as far from round as all but a twentieth of the source's outlined area is."""
    allowance = np.quantile(_excess(outlines), 0.95, weights=shapely.area(outlines), method="inverted_cdf")
    return CirclePrior(float(allowance))


#: Each makes a prior from the source's outlines.
PRIORS: dict[str, Callable[[Sequence[BaseGeometry]], ShapePrior]] = {
    "source": source_prior,
    "circle": lambda outlines: CirclePrior(),
    "none": lambda outlines: lambda shapes: 0.0,
}


def segmentation_change(previous: np.ndarray, current: np.ndarray) -> float:
    """Equation 1: the pixels whose class changed, over the area now found. An object that vanished costs infinity."""
    changed = np.count_nonzero(previous != current)
    area = np.count_nonzero(current)
    if not area:
        return np.inf if changed else 0.0
    return changed / area


def patch_cost(previous: np.ndarray, current: np.ndarray, prior: ShapePrior) -> float:
    """``c_patch``, with ``w_shape = 1``. Objects that the patch's border cuts are left out of the shape's cost."""
    inner = shapely.box(1, 1, current.shape[1] - 1, current.shape[0] - 1)
    whole_objects = [shape for shape in trace(current) if inner.contains(shape)]
    return segmentation_change(previous, current) + prior(whole_objects)


def accepted(costs: np.ndarray, empty: np.ndarray, threshold: float, rng: np.random.Generator) -> np.ndarray:
    """Which patches pass. Empty ones cost nothing, so at most half of them pass, and no more than of the others."""
    passed = (costs <= threshold) & ~empty
    blanks = rng.permutation(np.flatnonzero((costs <= threshold) & empty))
    passed[blanks[: min(-(-len(blanks) // 2), passed.sum())]] = True
    return passed


def _excess(shapes: Sequence[BaseGeometry]) -> np.ndarray:
    return np.pi * shapely.minimum_bounding_radius(shapes) ** 2 / shapely.area(shapes) - 1
