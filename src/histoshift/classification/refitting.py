"""Adapt to a target from the summaries that an earlier run stored, with no source image."""

import logging
import math
from dataclasses import dataclass, replace

from histoshift.classification.adaptation import Adapted, fitted_on
from histoshift.classification.earlier_run import EarlierRun
from histoshift.classification.known_labels import KnownLabels
from histoshift.classification.method_settings import ChosenMethod
from histoshift.classification.new_images import encoder_for, require_model_features
from histoshift.classification.target_site import TargetSite
from histoshift.features.embedding import Embedder
from histoshift.features.scale import lasting_tiling, target_tiling, tiling_of
from histoshift.features.tiles import WHOLE, Tiling
from histoshift.hardware import Hardware
from histoshift.io.feature_files import Features
from histoshift.io.image_sets import EmbeddedSet, HashedSet
from histoshift.io.tables.severity import Severity
from histoshift.options import EncoderLike
from histoshift.runs.records import AdaptRecord

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Refit:
    """An ``earlier`` run and a ``target``.

    Attributes
    ----------
    same_target : bool
        Whether it is that run's own target.
    encoder : str, path, module or None
        It stands in for weights that the run lacks.
    mpp : float or None
        The user's scale for the target.
    """

    earlier: EarlierRun
    target: HashedSet
    same_target: bool
    encoder: EncoderLike | None
    mpp: float | None
    hardware: Hardware

    def adapt(self, method: ChosenMethod, severity: Severity, known: KnownLabels) -> Adapted:
        before = self.earlier.predictor
        holder = str(self.earlier.folder)
        source = self.earlier.look.synthetic_tiles(before.encoder_name, before.identity)
        self.target.mpps(self.mpp)

        if isinstance(self.target, EmbeddedSet):
            encoder = before.encoder if self.encoder is None else encoder_for(before, holder, self.encoder)
            images, used, estimated = self.target, None, False
        else:
            encoder = encoder_for(before, holder, self.encoder)
            embedder = Embedder(encoder, self.hardware)
            used, estimated = self._tiling(source, embedder)
            images = embedder.embed(self.target, used)
        require_model_features(before, holder, images)

        log.info("Fitting %s.", method.name)
        site = TargetSite(images, self.earlier.look, known.ranked(self.earlier.summary.classes.tolist(), severity))
        classifier = site.fit_summary(method.estimator, self.earlier.summary)
        tiling = (
            WHOLE if before.tiling.whole else lasting_tiling(used, source, images.tiles, self.mpp, estimated=estimated)
        )
        predictor = replace(
            before,
            method=method.name,
            classifier=classifier,
            severity=severity,
            encoder=encoder,
            tiling=tiling,
            **fitted_on(site, self.earlier.summary, classifier),
        )
        # Part of a target, too small to be judged, is still the tissue that the whole was found to be.
        if self.same_target and math.isnan(predictor.resemblance):
            predictor.resemblance = before.resemblance

        source_side = tiling_of(source, None).pixels
        return Adapted(predictor, predictor.predict(images), site, used, estimated, source_side)

    def _tiling(self, source: Features, embedder: Embedder) -> tuple[Tiling, bool]:
        """How to cut the target, and whether that rests on an estimate. The same target is cut as it was."""
        record = self.earlier.record
        if self.earlier.predictor.tiling.whole:
            return WHOLE, False

        if self.same_target and isinstance(record, AdaptRecord) and record.target_tiling is not None:
            used = Tiling.from_stored(record.target_tiling)
            if used.mpp == self.mpp:
                return used, record.scale_ratio is not None
        return target_tiling(source, None, self.target, self.mpp, embedder)
