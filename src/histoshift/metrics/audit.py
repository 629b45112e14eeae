"""A small labelled sample, stratified by the predicted class and weighted back to the whole."""

import numpy as np

from histoshift.metrics.classification import Score, undefined_score

_DRAWS = 4000
_JEFFREYS = 0.5


def allocate(sizes: np.ndarray, total: int) -> np.ndarray:
    """The same number from each stratum, as far as their ``sizes`` allow, so that no rare class is missed."""
    counts = np.zeros(len(sizes), int)
    left = min(total, int(sizes.sum()))

    # The smallest go first, so that what they cannot take is shared among the rest.
    for done, stratum in enumerate(np.argsort(sizes, kind="stable")):
        even_share = left // (len(sizes) - done)
        counts[stratum] = min(sizes[stratum], even_share)
        left -= counts[stratum]
    return counts


def draw_sample(called: np.ndarray, groups: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Row numbers in a random order. Within a class each row is as likely as any other, and cases are spread evenly.

    ``called`` has each row's predicted class, and ``groups`` its case, both as numbers from 0.
    """
    rng = np.random.default_rng(seed)

    chosen = []
    for code, count in enumerate(allocate(np.bincount(called), size)):
        rows = _lined_up_by_group(np.flatnonzero(called == code), groups, rng)
        # Even strides from a random start.
        places = (rng.random() + np.arange(count)) * len(rows) / max(count, 1)
        chosen.append(rows[places.astype(int)])
    return rng.permutation(np.concatenate(chosen))


def stratified_counts(truth: np.ndarray, strata: np.ndarray, groups: np.ndarray, classes: int) -> np.ndarray:
    """``(strata, true classes)`` labels, scaled down so that each stratum has only as many as it has cases.

    The arrays have one entry a labelled row: its true class, the class that it was called, and its case.
    """
    counts = np.zeros((classes, classes))
    for stratum in np.unique(strata):
        own = strata == stratum
        cases = len(np.unique(groups[own]))
        counts[stratum] = np.bincount(truth[own], minlength=classes) * cases / own.sum()
    return counts


def weighted_scores(counts: np.ndarray, sizes: np.ndarray, positive: int | None, seed: int = 0) -> dict[str, Score]:
    """Scores of the whole, from ``stratified_counts`` and ``sizes``, the number of images called each class.

    With no ``positive`` class there is only the accuracy.
    Every interval is about further images like the run's, so it keeps a width even if all of the run was labelled.
    Every score is undefined until each class that was called has a label.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        weighted_up = sizes[:, None] * counts / counts.sum(axis=1, keepdims=True)
        observed = np.where(sizes[:, None], weighted_up, 0)
        values = _scores(observed[None], positive)
        by_prior = [_scores(tables, positive) for tables in _plausible_tables(counts, sizes, seed)]

    scores = {}
    for name, (value,) in values.items():
        scores[name] = _with_widest_interval(value, [draws[name] for draws in by_prior])
    return scores


def labels_to_bound_sensitivity(counts: np.ndarray, sizes: np.ndarray, positive: int, width: float) -> int | None:
    """About how many labels would narrow sensitivity's interval to ``width``, if the rates seen so far hold.

    It is ``None`` if labelling every image would not. The other parameters are those of ``weighted_scores``.
    """
    rates = counts / counts.sum(axis=1, keepdims=True).clip(1e-9)
    round_numbers = np.round(np.geomspace(50, 10**6, 45), -1).astype(int)
    sample_sizes = np.unique(round_numbers.clip(max=int(sizes.sum())))

    for sample_size in sample_sizes[sample_sizes > counts.sum()].tolist():
        expected_counts = rates * allocate(sizes, sample_size)[:, None]
        score = weighted_scores(expected_counts, sizes, positive)["sensitivity"]
        if score["value"] is not None and score["high"] - score["low"] <= width:  # type: ignore[operator]
            return sample_size
    return None


def _lined_up_by_group(rows: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The ``rows`` case by case, with the cases and the rows of each in a random order."""
    shuffled = rng.permutation(rows)
    place_of_group = rng.permutation(groups.max() + 1)
    return shuffled[np.argsort(place_of_group[groups[shuffled]], kind="stable")]


def _with_widest_interval(value: float, by_prior: list[np.ndarray]) -> Score:
    """The interval holds the ``value``, and the middle 95% of the draws under each prior."""
    if np.isnan(value):
        return undefined_score()

    ends = np.percentile(by_prior, [2.5, 97.5], axis=1)
    low = min(ends.min(), value)
    high = max(ends.max(), value)
    return {"value": float(value), "low": float(low), "high": float(high)}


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
    strata = max(1, int((sizes > 0).sum()))
    priors = np.stack([prior, prior * min(1, 2 / strata)])

    truly = rng.gamma(counts + priors[:, None], size=(len(priors), draws, classes, classes)) + 1e-300
    truly /= truly.sum(axis=-1, keepdims=True)

    # One imagined call in all, however many classes there are.
    called = rng.dirichlet(sizes + 1 / classes, size=(len(priors), draws))
    return called[..., None] * truly


def _scores(tables: np.ndarray, positive: int | None) -> dict[str, np.ndarray]:
    """``tables`` is ``(draws, called, truly)``."""
    total = tables.sum(axis=(1, 2))
    accuracy = np.trace(tables, axis1=1, axis2=2) / total
    if positive is None:
        return {"accuracy": accuracy}

    called = tables[:, positive].sum(axis=1)
    sick = tables[..., positive].sum(axis=1)
    true_positives = tables[:, positive, positive]
    true_negatives = total - called - sick + true_positives
    return {
        "accuracy": accuracy,
        "sensitivity": true_positives / sick,
        "specificity": true_negatives / (total - sick),
        "precision": true_positives / called,
        "negative_predictive_value": true_negatives / (total - called),
        "prevalence": sick / total,
    }
