"""Give several methods their turns on one pair of sites."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from histoshift.catalog import METHODS, PAPER_ENCODER, STAINS, is_paper, method_name
from histoshift.classification.site_features import EmbeddedSites, SiteEmbedder
from histoshift.errors import HistoshiftError, SettingError, unknown
from histoshift.evaluation.trials import Trial, fit_on_features, train_end_to_end
from histoshift.io.tables.severity import Severity

log = logging.getLogger(__name__)

#: The ranges of the paper's Figure 10.
SWEEPS = {
    "p": (2, 4, 10, 20, 50),
    "alpha": (0.01, 0.1, 1, 10, 100, 1000, 10_000),
    "beta": (0.01, 0.1, 1, 5, 10, 100),
    "lam": (0.001, 0.01, 0.1, 1, 10),
}


@dataclass(frozen=True)
class Programme:
    """What to run: each of the ``methods`` in each of the ``stains``, and a deep one ``repeats`` times."""

    methods: list[str]
    stains: list[str]
    paper: bool
    sweep: bool
    repeats: int

    @classmethod
    def of(
        cls, methods: str | Sequence[str] | None, stain: str, preset: str | None, sweep: bool, repeats: int
    ) -> "Programme":
        """From the options of ``compare``."""
        paper = is_paper(preset)
        chosen = _chosen_methods(methods)
        if stain not in (*STAINS, "both"):
            raise unknown("stain", stain, (*STAINS, "both"))
        if repeats < 1:
            raise SettingError("Give --repeats of at least 1.")
        return cls(chosen, list(STAINS) if stain == "both" else [stain], paper, sweep or paper, repeats)


@dataclass(frozen=True)
class Comparison:
    """The methods' ``trials``, those in which UDALSP's parameters were ``swept``, and the ``sites`` in each stain."""

    trials: list[Trial]
    swept: list[Trial]
    sites: dict[str, EmbeddedSites]

    @property
    def first(self) -> EmbeddedSites:
        return next(iter(self.sites.values()))

    def source_test_accuracy(self) -> dict[str, float]:
        """That of the fine-tuned network in each stain, if there is one."""
        found = {stain: sites.test_accuracy() for stain, sites in self.sites.items()}
        return {stain: accuracy for stain, accuracy in found.items() if accuracy is not None}


def run_comparison(embedder: SiteEmbedder, programme: Programme, severity: Severity) -> Comparison:
    """The sites are embedded once a stain. It is an error only if every method fails."""
    comparison = Comparison([], [], {})
    for stain in programme.stains:
        encoding = replace(embedder.encoding, stain=stain)
        if stain == "none" and len(programme.stains) > 1:
            encoding = replace(encoding, reference=None)
        _run_in_one_stain(comparison, replace(embedder, encoding=encoding), programme, severity)

    if not any(trial.calls for trial in comparison.trials):
        failed = comparison.trials[0]
        raise HistoshiftError(f"Every method failed. {failed.method}: {failed.message}")
    return comparison


def _run_in_one_stain(comparison: Comparison, embedder: SiteEmbedder, programme: Programme, severity: Severity) -> None:
    stain = embedder.encoding.stain
    sites = comparison.sites[stain] = _shared_features(embedder, programme)

    for name in programme.methods:
        log.info("Running %s.", name)
        if METHODS[name].deep:
            comparison.trials.append(train_end_to_end(embedder, name, programme.repeats))
        else:
            comparison.trials.append(fit_on_features(sites, name, stain, severity))

    if programme.sweep:
        log.info("Sweeping UDALSP's parameters.")
        variations = [{name: value} for name, values in SWEEPS.items() for value in values]
        comparison.swept.extend(
            fit_on_features(sites, "udalsp", stain, severity, params) for params in [{}, *variations]
        )


def _shared_features(embedder: SiteEmbedder, programme: Programme) -> EmbeddedSites:
    if programme.paper:
        return embedder.finetuned()
    if all(METHODS[name].deep for name in programme.methods):
        return embedder.frozen(PAPER_ENCODER, whole=True)
    return embedder.frozen()


def _chosen_methods(methods: str | Sequence[str] | None) -> list[str]:
    if methods is None:
        return [name for name, method in METHODS.items() if not method.deep]
    if methods == "all":
        return list(METHODS)
    typed = methods.split(",") if isinstance(methods, str) else methods
    names = [name for name in typed if name.strip()] or [""]
    return list(dict.fromkeys(map(method_name, names)))
