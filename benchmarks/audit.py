"""The blinded audit's intervals by simulation, and the gain from the queue of images to label."""

import numpy as np

from benchmarks.common import PAIRS, colon_sites, parser, print_table
from benchmarks.sweep import fitted, seed_range
from histoshift.methods import RobustUDALSP
from histoshift.methods.label_queue import most_useful
from histoshift.metrics.audit import draw_sample, stratified_counts, weighted_scores

NAMES = ("accuracy", "sensitivity", "specificity", "precision", "negative_predictive_value")


def audits(y, called, cases, repeats):
    """For each audit of 50 and each score: whether its interval holds the whole target's value, and its width."""
    truth = [
        np.mean(y == called),
        called[y == 1].mean(),
        1 - called[y == 0].mean(),
        y[called == 1].mean(),
        1 - y[called == 0].mean(),
    ]
    for seed in range(repeats):
        rows = draw_sample(called, cases, 50, seed)
        scores = weighted_scores(stratified_counts(y[rows], called[rows], cases[rows], 2), np.bincount(called), 1, seed)
        ends = np.array([(scores[name]["low"], scores[name]["high"]) for name in NAMES], float)
        yield (ends[:, 0] - 1e-9 <= truth) & (truth <= ends[:, 1] + 1e-9), ends[:, 1] - ends[:, 0]


def gains(source, target, rows, model, seed):
    """Labels come from the first 200 images. Gains are on the last 100, and on all with the labelled ones right."""
    y, before = target.y[rows], model.transduction_
    orders = {
        "queue": most_useful(model, target.X[rows[:200]], model.label_distributions_[:200], 50),
        "random": np.random.default_rng(seed).permutation(200),
    }
    for name, order in orders.items():
        for count in (10, 20, 50):
            told = order[:count]
            known = {"X_known": target.X[rows[told]], "y_known": y[told]}
            after = fitted(RobustUDALSP(), source, target, np.delete(rows, told), **known).predict(target.X[rows])
            after[told] = y[told]
            change = 100.0 * (after == y) - 100.0 * (before == y)
            yield (name, count), (change[200:].mean(), change.mean())


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=seed_range, default="100-102")
    arguments.add_argument("--repeats", type=int, default=100)
    options = arguments.parse_args()
    sites, coverage, gained = colon_sites(options.data), [], {}
    for prevalence in (5, 50):
        results = []
        for (source, target), seed in ((pair, seed) for pair in PAIRS for seed in options.seeds):
            rows = sites[target].draw(prevalence, seed)
            model = fitted(RobustUDALSP(), sites[source], sites[target], rows)
            results += audits(sites[target].y[rows], model.transduction_, sites[target].cases[rows], options.repeats)
            for key, value in gains(sites[source], sites[target], rows, model, seed):
                gained.setdefault(key, []).append(value)
        covered, widths = (100 * np.array(part) for part in zip(*results, strict=True))
        coverage += [
            [f"{prevalence}%: covered", *covered.mean(axis=0)],
            [f"{prevalence}%: median width", *np.nanmedian(widths, axis=0)],
        ]
    print_table(["prevalence", *NAMES], coverage)
    rows = (
        [*key, *np.mean(values, axis=0), np.std(values, axis=0)[0] / np.sqrt(len(values))]
        for key, values in gained.items()
    )
    print_table(["choice", "labels", "gain on unlabelled", "gain on all", "standard error of the first"], rows, 2)


if __name__ == "__main__":
    main()
