"""Fit an estimator on two embedded sites, handing it as much as it can use."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from histoshift.classification.known_labels import KnownLabels
from histoshift.classification.source_look import SourceLook
from histoshift.classification.target_site import TargetSite, thinned, tile_copies
from histoshift.features.copies import copy_groups
from histoshift.features.tiles import WHOLE, Tiling
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.tables.labels import one_spelling
from histoshift.methods import Ability, Adapter
from histoshift.methods.source_summary import SourceSummary
from histoshift.metrics.groups import independent_groups

#: Stands for an empty cell in a ``site`` column.
_NO_SITE = "(no site)"


@dataclass(frozen=True)
class SitePair:
    """An embedded source and target.

    Attributes
    ----------
    known : KnownLabels
        What was supplied for some of the target's images.
    tiling : Tiling
        How new images of the target site are to be cut.
    source_mpp : float or None
        The user's scale for the source.
    """

    source: EmbeddedSet
    target: EmbeddedSet
    known: KnownLabels = field(default_factory=KnownLabels)
    tiling: Tiling = WHOLE
    source_mpp: float | None = None

    @cached_property
    def copies(self) -> list[np.ndarray]:
        """The group of near-duplicates of each source image, and of each target image."""
        return copy_groups(self.source, self.target)

    @cached_property
    def labels(self) -> np.ndarray:
        """The label of each source tile."""
        return self.source.column("label")[self.source.tiles.owner]

    @cached_property
    def summary(self) -> SourceSummary:
        copies = self.copies[0]
        owner = self.source.tiles.owner
        sites = np.array([site or _NO_SITE for site in one_spelling(self.source.column("site").tolist())])
        return SourceSummary.of(
            self.source.tiles.values,
            self.labels,
            cases=independent_groups(self.source.column("case"), copies)[owner],
            copies=tile_copies(copies, owner),
            sites=sites[owner],
        )

    @cached_property
    def site(self) -> TargetSite:
        """The target as a fit sees it. It is the same whether the source's images or only their summaries are here."""
        return TargetSite(self.target, SourceLook.of(self.source.tiles, self.source_mpp), self.known)

    def fit(self, estimator: Adapter) -> Adapter:
        if Ability.SOURCE_SUMMARY in estimator.supports:
            return self.site.fit_summary(estimator, self.summary)

        rows = self.target.column("split")[self.target.tiles.owner] != "test"
        target = self.target.tiles.values
        if Ability.SAMPLED_TARGET in estimator.supports:
            rows = thinned(target, rows)
        return estimator.fit(self.source.tiles.values, self.labels, X_target=target[rows])
