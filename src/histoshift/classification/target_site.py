"""A target as a fit sees it: which of its rows teach, which are labelled, and how like the source they are."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from sklearn.base import clone

from histoshift.classification.known_labels import COPY, COPY_OF_UNUSABLE, KnownLabels
from histoshift.classification.new_classes import NOT_USABLE
from histoshift.classification.source_look import SourceLook
from histoshift.classification.telling_tiles import telling_tiles
from histoshift.classification.unfamiliar import UnfamiliarCheck
from histoshift.errors import InputError
from histoshift.features.copies import copy_groups, image_digests
from histoshift.io.feature_files import Features
from histoshift.io.image_sets import EmbeddedSet
from histoshift.methods import Ability, Adapter
from histoshift.methods.base import content_order, group_means
from histoshift.methods.extremes import ordinary_rows
from histoshift.methods.familiarity import MIN_REFERENCE
from histoshift.methods.source_summary import SourceSummary
from histoshift.metrics.groups import independent_groups

_MOST_FITTED = 40_000


@dataclass(frozen=True)
class TargetSite:
    """A target's ``images``, the ``look`` of its source, and what is ``known`` of some images."""

    images: EmbeddedSet
    look: SourceLook
    known: KnownLabels

    @cached_property
    def copies(self) -> np.ndarray:
        """Each image's group of near-duplicates."""
        return copy_groups(self.images)[0]

    @cached_property
    def unfamiliar(self) -> UnfamiliarCheck:
        groups = independent_groups(self.images.column("case"), self.copies)[self._usable]
        tiles = self.images.tiles.of_images(self._usable)
        # A few slides have tiles enough to be a reference, but too few cases to hold out.
        few = len(np.unique(groups)) < MIN_REFERENCE < len(tiles.owner) / 4
        tile_groups = np.arange(len(tiles.owner)) if few else groups[tiles.owner]
        return UnfamiliarCheck.beside(self.look, tiles, tile_groups)

    def fit_summary(self, estimator: Any, summary: SourceSummary) -> Adapter:
        """Fit an estimator that has ``Ability.SOURCE_SUMMARY``."""
        tiles = self.images.tiles
        rows = self._unlabelled(thinned(tiles.values, self._usable[tiles.owner]))
        copies = tile_copies(self.copies, tiles.owner)[rows]
        fit = partial(estimator.fit_summary, summary, X_target=tiles.values[rows], target_copies=copies)
        if not self.known.labels:
            return fit()

        labelled = [(own, label) for own, label in zip(tiles.by_image(), self._given, strict=True) if label]
        # The first fit only ranks the tiles, and its aims may name a class that it has not met.
        plain = clone(estimator).set_params(prevalence=None, sensitivity=None)
        if any(len(own) > 1 for own, _ in labelled):
            plain.fit_summary(summary, X_target=tiles.values[rows], target_copies=copies)
        chosen = [
            own[telling_tiles(tiles.values[own], label, label in self.known.focal, plain)] for own, label in labelled
        ]
        known = np.concatenate(chosen)
        return fit(X_known=tiles.values[known], y_known=self._given[tiles.owner[known]])

    def resemblance(self, summary: SourceSummary) -> float:
        """How like the source the target is. No label changes this."""
        seen = self.images.column("split") != "test"
        return resemblance_of(self.images.tiles.of_images(seen), self.copies[seen], summary, self.unfamiliar)

    def vouching_labels(self, summary: SourceSummary, classifier: Any) -> int:
        """How many different images were given one of the source's classes, if those bear the ``classifier`` out."""
        if Ability.KNOWN_LABELS not in classifier.supports or not classifier.borne_out_:
            return 0
        return len(np.unique(self.copies[np.isin(self._given, summary.classes)]))

    def known_by_content(self) -> dict[str, str]:
        """What ``Predictor.known`` holds."""
        digests = np.array([digest.tobytes().hex() for digest in image_digests(self.images)])
        labelled = self._given != ""

        # Of two equal files, the one that was itself answered for has the last word.
        known = dict.fromkeys(digests[self._with_copies(labelled)].tolist(), COPY)
        known |= dict.fromkeys(digests[self._with_copies(self._rejected)].tolist(), COPY_OF_UNUSABLE)
        known |= dict.fromkeys(digests[self._rejected].tolist(), NOT_USABLE)
        return known | dict(sorted(zip(digests[labelled].tolist(), self._given[labelled].tolist(), strict=True)))

    def _unlabelled(self, rows: np.ndarray) -> np.ndarray:
        """Those of these tiles that are not known, blank or blurred, unless that leaves none."""
        tiles = self.images.tiles
        # A slide's label leaves most of its tiles unknown.
        told = self._with_copies(self._given != "") & (np.bincount(tiles.owner) == 1)
        left = rows & ~told[tiles.owner] & ~self.unfamiliar.poor(tiles).any(axis=1)
        return left if left.any() else rows

    @cached_property
    def _usable(self) -> np.ndarray:
        """The images that may shape a fit."""
        rejected = self._with_copies(self._rejected) & (self._given == "")
        usable = (self.images.column("split") != "test") & ~rejected
        if not usable.any():
            raise InputError(f"Every image of {self.images.origin} is labelled '{NOT_USABLE}'. Give other images.")
        return usable

    @cached_property
    def _given(self) -> np.ndarray:
        """Each image's supplied class, or ``""``."""
        return np.array([self.known.labels.get(name, "") for name in self.images.table["image"]])

    @cached_property
    def _rejected(self) -> np.ndarray:
        return np.array([name in self.known.unusable for name in self.images.table["image"]])

    def _with_copies(self, marked: np.ndarray) -> np.ndarray:
        return np.isin(self.copies, self.copies[marked])


def resemblance_of(tiles: Features, copies: np.ndarray, summary: SourceSummary, check: UnfamiliarCheck) -> float:
    """How like the source these tiles' tissue is. ``copies`` has one number an image, and each group counts once."""
    rows = thinned(tiles.values, np.logical_not(check.poor(tiles).any(axis=1)))
    if not rows.any():
        return np.nan

    distinct = group_means(tiles.values[rows], tile_copies(copies, tiles.owner)[rows])
    return summary.resemblance(distinct[ordinary_rows(summary.outline(), distinct)])


def thinned(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """An even sample of the marked rows. A copy of a million would fill the memory, and teach no more."""
    if rows.sum() <= _MOST_FITTED:
        return rows
    order = content_order(values)
    stride = -(-rows.sum() // _MOST_FITTED)
    return np.isin(np.arange(len(rows)), order[rows[order]][::stride])


def tile_copies(copies: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Images that are one tile keep their groups. The tiles of a larger image are all different."""
    return np.where(np.bincount(owner)[owner] == 1, copies[owner], -1 - np.arange(len(owner)))
