"""Fit an estimator on two embedded sites, handing it as much as it can use."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from histoshift.classification.unfamiliar import UnfamiliarCheck
from histoshift.features.copies import copy_groups, image_digests
from histoshift.features.tiles import WHOLE, Tiling
from histoshift.io.image_sets import EmbeddedSet
from histoshift.methods import Ability, Adapter
from histoshift.methods.base import content_order
from histoshift.methods.familiarity import MIN_REFERENCE
from histoshift.metrics.groups import independent_groups

_MOST_FITTED = 40_000


@dataclass(frozen=True)
class SitePair:
    """An embedded source and target.

    Attributes
    ----------
    known : dict
        The labels that were supplied for some of the target's images, by their names.
    tiling : Tiling
        How new images of the target site are to be cut.
    """

    source: EmbeddedSet
    target: EmbeddedSet
    known: dict[str, str] = field(default_factory=dict)
    tiling: Tiling = WHOLE

    @cached_property
    def copies(self) -> list[np.ndarray]:
        """The group of near-duplicates of each source image, and of each target image."""
        return copy_groups(self.source, self.target)

    @cached_property
    def labels(self) -> np.ndarray:
        """The label of each source tile."""
        return self.source.column("label")[self.source.tiles.owner]

    @cached_property
    def unfamiliar(self) -> UnfamiliarCheck:
        groups = independent_groups(self.target.column("case"), self.copies[1])[self._usable]
        tiles = self.target.tiles.of_images(self._usable)
        # A few slides have tiles enough to be a reference, but too few cases to hold out.
        few = len(np.unique(groups)) < MIN_REFERENCE < len(tiles.owner) / 4
        tile_groups = np.arange(len(tiles.owner)) if few else groups[tiles.owner]
        return UnfamiliarCheck.fit(self.source.tiles, tiles, tile_groups)

    def known_by_content(self) -> dict[str, str]:
        """The supplied label of each known image by its hash, and ``""`` for each copy of one."""
        digests = [digest.tobytes().hex() for digest in image_digests(self.target)[self._told]]
        pairs = zip(digests, self._given[self._told].tolist(), strict=True)
        # Sorted so that, of two equal files, the one with a label is kept.
        return dict(sorted(pairs, key=lambda pair: pair[1]))

    def fit(self, estimator: Adapter) -> Adapter:
        target = self.target.tiles
        rows = self._usable[target.owner]
        if Ability.SAMPLED_TARGET in estimator.supports:
            rows = _thinned(target.values, rows)

        extras: dict[str, Any] = {}
        if Ability.KNOWN_LABELS in estimator.supports:
            rows = self._unlabelled(rows)
            extras |= self._known_rows()
        if Ability.GROUPS in estimator.supports:
            extras |= self._groups(rows)
        return estimator.fit(self.source.tiles.values, self.labels, X_target=target.values[rows], **extras)

    def _unlabelled(self, rows: np.ndarray) -> np.ndarray:
        """Those of the target's tiles that are not known, blank or blurred, unless that leaves none."""
        target = self.target.tiles
        poor = self.unfamiliar.reasons(target)[:, :2].any(axis=1)
        left = rows & ~self._told[target.owner] & ~poor
        return left if left.any() else rows

    def _known_rows(self) -> dict[str, Any]:
        given = self._given[self.target.tiles.owner]
        supplied = given != ""
        return {"X_known": self.target.tiles.values[supplied], "y_known": given[supplied]} if supplied.any() else {}

    def _groups(self, rows: np.ndarray) -> dict[str, Any]:
        source_copies, target_copies = self.copies
        owner = self.source.tiles.owner
        return {
            "cases": independent_groups(self.source.column("case"), source_copies)[owner],
            "copies": _tile_copies(source_copies, owner),
            "target_copies": _tile_copies(target_copies, self.target.tiles.owner)[rows],
        }

    @property
    def _usable(self) -> np.ndarray:
        return self.target.column("split") != "test"

    @cached_property
    def _given(self) -> np.ndarray:
        """Each target image's supplied label, or ``""``."""
        return np.array([self.known.get(name, "") for name in self.target.table["image"]])

    @property
    def _told(self) -> np.ndarray:
        """The known images and their copies."""
        target_copies = self.copies[1]
        return np.isin(target_copies, target_copies[self._given != ""])


def _thinned(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """An even sample of the marked rows. A copy of a million would fill the memory, and teach no more."""
    if rows.sum() <= _MOST_FITTED:
        return rows
    order = content_order(values)
    stride = -(-rows.sum() // _MOST_FITTED)
    return np.isin(np.arange(len(rows)), order[rows[order]][::stride])


def _tile_copies(copies: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Images that are one tile keep their groups. The tiles of a larger image are all different."""
    return np.where(np.bincount(owner)[owner] == 1, copies[owner], -1 - np.arange(len(owner)))
