"""From two sites to a whole predictor, with the unadapted model beside it."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from histoshift.catalog import PAPER_ENCODER
from histoshift.classification.known_labels import KnownLabels
from histoshift.classification.method_settings import ChosenMethod
from histoshift.classification.predictor import Predictor, classify
from histoshift.classification.site_features import EmbeddedSites, SiteEmbedder
from histoshift.classification.sites import require_classes
from histoshift.classification.target_site import TargetSite
from histoshift.features.scale import tiling_of
from histoshift.features.tiles import Tiling
from histoshift.io.inputs import class_counts, without_test_rows
from histoshift.io.tables.severity import Severity
from histoshift.methods import Adapter, Unadapted
from histoshift.methods.source_summary import SourceSummary

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adapted:
    """A ``predictor``, and its ``table`` of the calls for the ``site`` that it was adapted to.

    Attributes
    ----------
    cut : Tiling or None
        How the target's images were cut. It is ``None`` if they came as features.
    estimated_scale : bool
        Whether that rests on an estimate.
    source_side : float or None
        The side of the source's tiles, in pixels.
    """

    predictor: Predictor
    table: pd.DataFrame
    site: TargetSite
    cut: Tiling | None
    estimated_scale: bool
    source_side: float | None


def adapt_sites(
    embedder: SiteEmbedder, method: ChosenMethod, severity: Severity, known: KnownLabels
) -> tuple[Adapted, EmbeddedSites]:
    """Embed both sites as ``method`` needs, and fit it."""
    sites = _embedded(embedder, method)
    require_classes(sites.pair.source, list(class_counts(without_test_rows(embedder.source))))
    pair = replace(sites.pair, known=known.ranked(class_counts(sites.pair.source), severity))

    log.info("Fitting %s.", method.name)
    head = sites.trained.head if sites.trained else None
    classifier = head if head and (method.deep or method.name == "none") else pair.fit(method.estimator)

    # A deep method's own features are adapted already, so its unadapted model works on others.
    before = embedder.frozen(PAPER_ENCODER, whole=True).pair if method.deep else pair
    unadapted = head if head and not method.deep else before.fit(Unadapted())

    predictor = Predictor(
        method=method.name,
        classifier=classifier,
        unadapted=None if method.deep else unadapted,
        severity=severity,
        encoder_name=pair.source.tiles.encoder,
        identity=pair.source.tiles.identity,
        encoder=sites.encoder,
        tiling=pair.tiling,
        **fitted_on(pair.site, pair.summary, classifier),
    )
    table = predictor.predict(pair.target)
    if method.deep:
        table["unadapted"], _ = classify(unadapted, before.target.tiles, severity)

    source_side = tiling_of(pair.source.tiles, None).pixels
    adapted = Adapted(predictor, table, pair.site, sites.cut, sites.estimated_scale, source_side)
    return adapted, replace(sites, pair=pair)


def fitted_on(site: TargetSite, summary: SourceSummary, classifier: Adapter) -> dict[str, Any]:
    """The fields of a ``Predictor`` that follow from its target and its source, whatever the method."""
    return {
        "unfamiliar": site.unfamiliar,
        "known": site.known_by_content(),
        "source": summary,
        "source_look": site.look,
        "resemblance": site.resemblance(summary),
        "vouching_labels": site.vouching_labels(summary, classifier),
    }


def _embedded(embedder: SiteEmbedder, method: ChosenMethod) -> EmbeddedSites:
    if method.deep:
        return embedder.deep(method.name)
    return embedder.finetuned() if method.paper else embedder.frozen()
