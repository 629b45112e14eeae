"""Fit a whole predictor on two embedded sites."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from histoshift import methods
from histoshift.catalog import METHODS
from histoshift.classification.predictor import Predictor
from histoshift.classification.unfamiliar import Screen
from histoshift.errors import SettingError, unknown
from histoshift.features.copies import copy_groups, image_digests
from histoshift.features.tiles import WHOLE, Tiling
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.tables.severity import Severity
from histoshift.methods import Adapter, RobustUDALSP, Unadapted
from histoshift.methods.base import content_order
from histoshift.methods.familiarity import MIN_REFERENCE
from histoshift.metrics.groups import independent_groups
from histoshift.networks.weights import Encoder

_MOST_FITTED = 40_000
Parameters = str | Mapping[str, float] | None


def make_estimator(method: str, params: Parameters = None) -> Adapter:
    """A method's estimator, with any of its numeric parameters set from ``name=value,...``."""
    estimator = getattr(methods, METHODS[method].estimator)()
    defaults = {name: value for name, value in estimator.get_params().items() if isinstance(value, int | float)}
    pairs = (
        [pair.partition("=")[::2] for pair in params.split(",")] if isinstance(params, str) else (params or {}).items()
    )
    for name, value in pairs:
        name = "lam" if name.strip() == "lambda" else name.strip()
        if name not in defaults:
            raise unknown(f"parameter of {method}", name, defaults)
        try:
            number = type(defaults[name])(float(value))
            if number != float(value) or not 0 <= number < np.inf:
                raise ValueError(value)
        except (ValueError, OverflowError) as error:
            kind = "a number" if isinstance(defaults[name], float) else "a whole number"
            raise SettingError(f"'{value}' is not a value for {name}. Write {name}= and {kind}, 0 or more.") from error
        estimator.set_params(**{name: number})
    return estimator


@dataclass
class SitePair:
    """An embedded source and target. ``given`` has a label for each target image that is known, else ``""``.

    ``tiling`` is how new images of the target site are to be cut.
    """

    source: EmbeddedSet
    target: EmbeddedSet
    given: np.ndarray | None = None
    tiling: Tiling = WHOLE

    @cached_property
    def copies(self) -> list[np.ndarray]:
        """The group of near-duplicates of each source image and of each target image."""
        return copy_groups(self.source, self.target)

    @cached_property
    def labels(self) -> np.ndarray:
        """The label of each source tile."""
        return self.source.column("label")[self.source.tiles.owner]

    @cached_property
    def screen(self) -> Screen:
        groups = independent_groups(self.target.column("case"), self.copies[1])[self._usable]
        tiles = self.target.tiles.of_images(self._usable)
        # A few slides have tiles enough to be a reference, but too few cases to hold out.
        few = len(np.unique(groups)) < MIN_REFERENCE < len(tiles.owner) / 4
        return Screen.fit(self.source.tiles, tiles, np.arange(len(tiles.owner)) if few else groups[tiles.owner])

    def fit(self, estimator: Adapter) -> Adapter:
        """Fit one estimator, handing it as much as it can use."""
        source, target = self.source.tiles, self.target.tiles
        usable = self._usable[target.owner]
        if isinstance(estimator, RobustUDALSP | Unadapted):
            # Neither learns more from more rows than these, and a copy of a million would fill the memory.
            order = content_order(target.values) if usable.sum() > _MOST_FITTED else np.zeros(0, int)
            usable[np.delete(order[usable[order]], np.s_[:: -(-usable.sum() // _MOST_FITTED)])] = False
        if not isinstance(estimator, RobustUDALSP):
            return estimator.fit(source.values, self.labels, X_target=target.values[usable])
        given = self._given[target.owner]
        supplied = given != ""
        unlabelled = usable & ~self._told[target.owner] & ~self.screen.reasons(target)[:, :2].any(axis=1)
        unlabelled = unlabelled if unlabelled.any() else usable
        return estimator.fit(
            source.values,
            self.labels,
            X_target=target.values[unlabelled],
            cases=independent_groups(self.source.column("case"), self.copies[0])[source.owner],
            copies=_tile_copies(self.copies[0], source.owner),
            target_copies=_tile_copies(self.copies[1], target.owner)[unlabelled],
            X_known=target.values[supplied] if supplied.any() else None,
            y_known=given[supplied],
        )

    def predictor(
        self, method: str, classifier: Adapter, unadapted: Adapter | None, severity: Severity, encoder: Encoder | None
    ) -> Predictor:
        """The whole predictor around a fitted classifier."""
        told = zip(image_digests(self.target)[self._told], self._given[self._told].tolist(), strict=True)
        known = {digest.tobytes().hex(): label for digest, label in sorted(told, key=lambda pair: pair[1])}
        made_by = self.source.tiles.encoder, self.source.tiles.identity, encoder
        return Predictor(method, classifier, unadapted, self.screen, severity, *made_by, known, self.tiling)

    @property
    def _usable(self) -> np.ndarray:
        return self.target.column("split") != "test"

    @property
    def _given(self) -> np.ndarray:
        return np.full(len(self.target), "") if self.given is None else self.given

    @property
    def _told(self) -> np.ndarray:
        """The known images and their copies."""
        return np.isin(self.copies[1], self.copies[1][self._given != ""])


def _tile_copies(copies: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Images that are one tile keep their groups. The tiles of a larger image are all different."""
    return np.where(np.bincount(owner)[owner] == 1, copies[owner], -1 - np.arange(len(owner)))
