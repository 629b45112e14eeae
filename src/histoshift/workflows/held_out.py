"""Divide an outlined study into the parts to train on and those to validate on."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from histoshift.errors import InputError
from histoshift.io.inputs import ImageSet
from histoshift.io.studies import Annotated
from histoshift.metrics.groups import independent_groups
from histoshift.models.duplicates import copy_groups_of_files

Part = tuple[Annotated, BaseGeometry]
_HELD_OUT = 0.15
_LEAST_FOR_A_BLOCK = 10


def hold_out(images: ImageSet, loaded: list[Annotated], seed: int) -> tuple[list[Part], list[Part]]:
    """Validate on the rows marked so, else on some cases, else on a block at one end of each of one case's images."""
    held = images.column("split") == "val"
    if not held.any() and len(loaded) > 1:
        cases = independent_groups(images.column("case"), _copies(loaded))
        marked = np.unique(cases[[bool(one.objects) for one in loaded]])
        if len(marked) > 1:
            count = max(1, round(_HELD_OUT * len(marked)))
            held = np.isin(cases, np.random.default_rng(seed).permutation(marked)[:count])
    if held.any():
        parts = [
            [(one, one.region) for one, own in zip(loaded, held, strict=True) if own == side] for side in (False, True)
        ]
        if not any(one.objects for one, _ in parts[0]):
            raise InputError(f"{images.origin} has no foreground outside its 'val' rows. Mark some as 'train'.")
        return parts[0], parts[1]
    training, validation = [], []
    for one in loaded:
        block, axis = shapely.Polygon(), int(one.height > one.width)
        places = [shape.centroid.coords[0][axis] for _, shape in one.objects if shape.intersects(one.region)]
        if len(places) >= _LEAST_FOR_A_BLOCK:
            edge = np.quantile(places, _HELD_OUT)
            block = shapely.box(0, 0, *((one.width, edge) if axis else (edge, one.height)))
            validation.append((one, one.region & block))
        training.append((one, one.region - block))
    return training, validation


def _copies(loaded: list[Annotated]) -> np.ndarray:
    """A number for each image, shared by turned or mirrored copies."""
    return copy_groups_of_files([one.path for one in loaded])
