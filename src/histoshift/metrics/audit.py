"""A small labelled sample, stratified by the predicted class and weighted back to the whole."""

import numpy as np

from histoshift.metrics.classification import Score

_DRAWS = 4000
_JEFFREYS = 0.5


def allocate(sizes: np.ndarray, total: int) -> np.ndarray:
    """The same number from each stratum, as far as their ``sizes`` allow, so that no rare class is missed."""
    shares, left = np.zeros(len(sizes), int), min(total, int(sizes.sum()))
    for done, stratum in enumerate(np.argsort(sizes, kind="stable")):
        shares[stratum] = min(sizes[stratum], left // (len(sizes) - done))
        left -= shares[stratum]
    return shares


def draw_sample(called: np.ndarray, groups: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Row numbers in a random order. Within a class each row is as likely as any other, and cases are spread evenly.

    The class's rows are lined up case by case, in a random order, and taken at even steps from a random start.
    """
    rng, chosen = np.random.default_rng(seed), []
    for code, count in enumerate(allocate(np.bincount(called), size)):
        rows = rng.permutation(np.flatnonzero(called == code))
        rows = rows[np.argsort(rng.permutation(groups.max() + 1)[groups[rows]], kind="stable")]
        chosen.append(rows[((rng.random() + np.arange(count)) * len(rows) / max(count, 1)).astype(int)])
    return rng.permutation(np.concatenate(chosen))


def stratified_counts(truth: np.ndarray, strata: np.ndarray, groups: np.ndarray, classes: int) -> np.ndarray:
    """``(strata, true classes)`` labels, scaled down so that each stratum has only as many as it has cases."""
    counts = np.zeros((classes, classes))
    for stratum in np.unique(strata):
        own = strata == stratum
        counts[stratum] = np.bincount(truth[own], minlength=classes) * len(np.unique(groups[own])) / own.sum()
    return counts


def weighted_scores(counts: np.ndarray, sizes: np.ndarray, positive: int | None, seed: int = 0) -> dict[str, Score]:
    """Scores of the whole, from ``stratified_counts`` and ``sizes``, the number of images called each class.

    Every interval is about further images like the run's, so it keeps a width even if all of the run was labelled.
    Every score is undefined until each class that was called has a label.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        observed = np.where(sizes[:, None], sizes[:, None] * counts / counts.sum(axis=1, keepdims=True), 0)
        values = _scores(observed[None], positive)
        replicates = [_scores(tables, positive) for tables in _plausible_tables(counts, sizes, seed)]

    scores: dict[str, Score] = {}
    for name, (value,) in values.items():
        ends = np.percentile([own[name] for own in replicates], [2.5, 97.5], axis=1)
        low, high = ends.min(), ends.max()
        found = {"value": float(value), "low": float(min(low, value)), "high": float(max(high, value))}
        scores[name] = dict.fromkeys(found) if np.isnan(value) else dict(found)
    return scores


def labels_to_bound_sensitivity(counts: np.ndarray, sizes: np.ndarray, positive: int, width: float) -> int | None:
    """About how many labels would narrow sensitivity's interval to ``width``, if the rates seen so far hold.

    It is ``None`` if labelling every image would not.
    """
    rates, total = counts / counts.sum(axis=1, keepdims=True).clip(1e-9), int(sizes.sum())
    for size in sorted({*np.round(np.geomspace(50, 10**6, 45), -1).astype(int).clip(max=total).tolist()}):
        score = weighted_scores(rates * allocate(sizes, size)[:, None], sizes, positive)["sensitivity"]
        if size > counts.sum() and score["value"] is not None and score["high"] - score["low"] <= width:  # type: ignore[operator]
            return size
    return None


def _plausible_tables(counts: np.ndarray, sizes: np.ndarray, seed: int) -> np.ndarray:
    """``(priors, draws, called, truly)`` shares of further images, drawn from the posterior under Jeffreys' prior.

    Both how often each class is called and what those calls truly are is uncertain. So a sample with no error is not
    taken as proof of none, nor a class that was never called as proof that it never will be.
    """
    rng = np.random.default_rng(seed)
    classes = len(sizes)
    draws = min(_DRAWS, 10**7 // classes**2)

    prior = np.where(np.eye(classes), _JEFFREYS, _JEFFREYS / (classes - 1))
    # With many strata, half an imagined error in each would outweigh the real ones, so a lighter prior is drawn too.
    priors = np.stack([prior, prior * min(1, 2 / max(1, int((sizes > 0).sum())))])
    truly = rng.gamma(counts + priors[:, None], size=(len(priors), draws, classes, classes)) + 1e-300
    truly /= truly.sum(axis=-1, keepdims=True)

    # One imagined call in all, however many classes there are.
    called = rng.dirichlet(sizes + 1 / classes, size=(len(priors), draws))
    return called[..., None] * truly


def _scores(tables: np.ndarray, positive: int | None) -> dict[str, np.ndarray]:
    """``tables`` is ``(draws, called, truly)``."""
    total = tables.sum(axis=(1, 2))
    scores = {"accuracy": np.trace(tables, axis1=1, axis2=2) / total}
    if positive is None:
        return scores
    hits, called, sick = (
        tables[:, positive, positive],
        tables[:, positive].sum(axis=1),
        tables[..., positive].sum(axis=1),
    )
    clear = total - called - sick + hits
    ratios = {"sensitivity": hits / sick, "specificity": clear / (total - sick), "precision": hits / called}
    return scores | ratios | {"negative_predictive_value": clear / (total - called), "prevalence": sick / total}
