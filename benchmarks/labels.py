"""What ten target labels bring when the queue chooses them, what ten random ones do, and how long a refit takes."""

import numpy as np
import pandas as pd

from benchmarks.common import ORGANS, draws, organ_sites, parser, print_table, timed
from benchmarks.sweep import DRAW, accuracies, by_method, draw_means, fitted, scored
from histoshift.methods import RobustUDALSP
from histoshift.methods.label_queue import most_useful

QUEUE_PREVALENCES = (15, 50, 85)
QUEUE_TARGET = 200
ROUNDS = 2
A_ROUND = 5
TIMED_ROWS = 10_000


def untold(target, rows, told):
    """The ``rows`` that are neither labelled nor copies of one that is."""
    return rows[~np.isin(target.copies[rows], target.copies[told])]


def taught(source, target, rows, told):
    """Fit as ``adapt --known`` does, with the labels of the ``told`` rows."""
    known = {"X_known": target.X[told], "y_known": target.y[told]} if len(told) else {}
    return fitted(RobustUDALSP(), source, target, untold(target, rows, told), **known)


def queued(source, target, rows):
    """Twice, fit and take the first five of the queue."""
    told = rows[:0]
    for _ in range(ROUNDS):
        model = taught(source, target, rows, told)
        left = untold(target, rows, told)
        askable = left[~pd.Series(target.copies[left]).duplicated()]
        X = target.X[askable]
        told = np.r_[told, askable[most_useful(model, X, model.predict_proba(X), A_ROUND)]]
    return told


def at_random(source, target, rows):
    """The rows of a draw are already shuffled."""
    return rows[: ROUNDS * A_ROUND]


def before_and_after(targets, choose):
    """The calls on the other images of each draw, without and with the labels that ``choose`` asks for."""
    parts = []
    for source, target, rows, keys in targets:
        told = choose(source, target, rows)
        others = untold(target, rows, told)
        for method, given in {"no labels": told[:0], "ten labels": told}.items():
            p = taught(source, target, rows, given).predict_proba(target.X[others])[:, 1]
            parts.append(pd.DataFrame(keys | {"method": method, "y": target.y[others], "p": p}))
    return by_method(scored(pd.concat(parts, ignore_index=True)))


def balanced_accuracies(table):
    """At each prevalence, their mean, and the mean at each target site."""
    balanced = table.groupby([*DRAW, "y"])["right"].mean().groupby(DRAW).mean()
    return [*balanced.groupby("prevalence").mean(), balanced.mean(), *balanced.groupby("target").mean()]


def sensitivity(table, prevalence):
    rare = table.query(f"prevalence == {prevalence} and y == 1")
    return draw_means(rare, rare["right"]).mean()


def print_queued(name, sites, seeds):
    tables = before_and_after(draws(sites, seeds, QUEUE_PREVALENCES, QUEUE_TARGET), queued)
    header = [f"{name}, by the queue: balanced accuracy", *QUEUE_PREVALENCES, "mean", *sorted(sites)]
    print_table(header, ([method, *balanced_accuracies(table)] for method, table in tables))


def print_random(name, sites, seeds):
    organ = ORGANS[name]
    rarest = organ.prevalences[1]
    tables = before_and_after(draws(sites, seeds, organ.prevalences, organ.size), at_random)
    header = [f"{name}, at random: accuracy", *organ.prevalences, "mean", f"sensitivity at {rarest}%"]
    print_table(header, ([method, *accuracies(table), sensitivity(table, rarest)] for method, table in tables))


def print_refit_time(sites):
    """The target is synthetic: a real site's rows, drawn again and again with a little noise."""
    source, target, *_ = sites.values()
    rng = np.random.default_rng(100)
    rows = rng.choice(len(target.X), TIMED_ROWS)
    X = target.X[rows] + 0.3 * target.X.std(axis=0) * rng.standard_normal(target.X[rows].shape, np.float32)

    given = {"X_target": X[10:], "X_known": X[:10], "y_known": target.y[rows[:10]]}
    seconds = [timed(RobustUDALSP().fit_summary, source.summary, **given)[0] for _ in range(5)]
    print(f"\nA refit on {len(X):,} synthetic rows of {X.shape[1]}: {np.median(seconds):.2f} s, the median of five.")


def main():
    options = parser(__doc__, seeds="100-119", organs=True).parse_args()
    for name in options.organs:
        sites = organ_sites(options.data, name)
        print_queued(name, sites, options.seeds)
        print_random(name, sites, options.seeds)
    print_refit_time(sites)


if __name__ == "__main__":
    main()
