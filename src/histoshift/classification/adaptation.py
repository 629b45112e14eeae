"""From two sites to a whole predictor, with the unadapted model beside it."""

import logging
from dataclasses import dataclass, replace

import pandas as pd

from histoshift.catalog import PAPER_ENCODER
from histoshift.classification.fitting import SitePair
from histoshift.classification.method_settings import ChosenMethod
from histoshift.classification.predictor import Predictor, classify
from histoshift.classification.site_features import EmbeddedSites, SiteEmbedder
from histoshift.classification.sites import require_classes
from histoshift.io.inputs import class_counts, without_test_rows
from histoshift.io.tables.severity import Severity
from histoshift.methods import Adapter, Unadapted

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adapted:
    """A ``predictor``, its ``table`` of the target's calls, and the ``sites`` that it was fitted on.

    The ``unadapted`` classifier works on the features ``before`` adaptation, which differ only for a deep method.
    """

    predictor: Predictor
    table: pd.DataFrame
    sites: EmbeddedSites
    unadapted: Adapter
    before: SitePair


def adapt_sites(embedder: SiteEmbedder, method: ChosenMethod, severity: Severity, known: dict[str, str]) -> Adapted:
    """Embed both sites as ``method`` needs, and fit it. ``known`` has supplied labels by the target's image names."""
    sites = _embedded(embedder, method)
    require_classes(sites.pair.source, list(class_counts(without_test_rows(embedder.source))))
    pair = replace(sites.pair, known=known)

    log.info("Fitting %s.", method.name)
    head = sites.trained.head if sites.trained else None
    classifier = head if head and (method.deep or method.name == "none") else pair.fit(method.estimator)

    before = embedder.frozen(PAPER_ENCODER, whole=True).pair if method.deep else pair
    unadapted = head if head and not method.deep else before.fit(Unadapted())

    predictor = Predictor(
        method=method.name,
        classifier=classifier,
        unadapted=None if method.deep else unadapted,
        unfamiliar=pair.unfamiliar,
        severity=severity,
        encoder_name=pair.source.tiles.encoder,
        identity=pair.source.tiles.identity,
        encoder=sites.encoder,
        known=pair.known_by_content(),
        tiling=pair.tiling,
    )
    table = predictor.predict(pair.target)
    if method.deep:
        table["unadapted"], _ = classify(unadapted, before.target.tiles, severity)
    return Adapted(predictor, table, replace(sites, pair=pair), unadapted, before)


def _embedded(embedder: SiteEmbedder, method: ChosenMethod) -> EmbeddedSites:
    if method.deep:
        return embedder.deep(method.name)
    return embedder.finetuned() if method.paper else embedder.frozen()
