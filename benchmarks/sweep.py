"""The prevalence sweep: each ordered pair of an organ's sites, with targets from 0 to 100% malignant."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import ORGANS, PREVALENCES, draws, organ_sites, parser, print_table
from benchmarks.common import seed_range as seed_range
from benchmarks.label_shift import jcpot, reestimated_prior
from histoshift.classification.method_settings import make_estimator
from histoshift.classification.source_look import SourceLook
from histoshift.classification.unfamiliar import UnfamiliarCheck
from histoshift.methods import RobustUDALSP, Unadapted
from histoshift.methods.base import group_means
from histoshift.methods.resemblance import DOUBTFUL
from histoshift.metrics.calibration import SURE

DRAW = ["source", "target", "seed", "prevalence"]
RARE = ["sensitivity at 5%", "specificity at 95%"]
HEADER = ["method", *PREVALENCES, "mean", *RARE]
TRUST = ["AUC", "unflagged", "wrong and unflagged"]


def fitted(model, source, target, rows, among=None, **known):
    """Fit as ``adapt`` does: the default method is told which images are copies, and the source's cases.

    ``rows`` are the target's. ``among`` are the source's, by default all.
    """
    if isinstance(model, RobustUDALSP):
        known["target_copies"] = target.copies[rows]
        if among is None:
            return model.fit_summary(source.summary, X_target=target.X[rows], **known)
        known |= {"cases": source.cases[among], "copies": source.copies[among]}

    among = slice(None) if among is None else among
    return model.fit(source.X[among], source.y[among], X_target=target.X[rows], **known)


@cache
def unadapted(source):
    return Unadapted().fit(source.X, source.y, X_target=source.X)


def chances(method, source, target, rows, params=None):
    """Each row's probability of being malignant. ``method`` is one of the product's, ``em`` or ``jcpot``."""
    X = target.X[rows]
    if method == "jcpot":
        return jcpot(source.X, source.y, X)[:, 1]
    if method == "em":
        return reestimated_prior(unadapted(source).predict_proba(X), source.y)[:, 1]
    if method == "none":
        return unadapted(source).predict_proba(X)[:, 1]
    return fitted(make_estimator(method, params), source, target, rows).label_distributions_[:, 1]


@cache
def source_look(source):
    return SourceLook.of(source.images.tiles)


def unfamiliar(source, target, rows):
    """Which rows the product would flag as unfamiliar. If the target may be other tissue, that is all of them."""
    if source.summary.resemblance(group_means(target.X[rows], target.copies[rows])) < DOUBTFUL:
        return np.ones(len(rows), bool)
    tiles = target.tiles(rows)
    return UnfamiliarCheck.beside(source_look(source), tiles, target.cases[rows]).reasons(tiles).any(axis=1)


def predictions(targets, methods, params=None):
    """One row for each method and each image of the ``targets``, which are as ``draws`` gives them."""
    parts = []
    for source, target, rows, keys in targets:
        images = keys | {"row": rows, "y": target.y[rows], "unfamiliar": unfamiliar(source, target, rows)}
        for method in methods:
            p = chances(method, source, target, rows, params)
            parts.append(pd.DataFrame(images | {"method": method, "p": p}))
    return scored(pd.concat(parts, ignore_index=True))


def sweep(sites, method, seeds, params=None):
    """The colon sweep of one method."""
    return predictions(draws(sites, seeds, PREVALENCES, ORGANS["colon"].size), [method], params)


def scored(table):
    return table.assign(right=100.0 * ((table["p"] > 0.5) == table["y"]))


def by_method(table):
    return [(method, rows.reset_index(drop=True)) for method, rows in table.groupby("method", sort=False)]


def draw_means(table, values):
    """The mean of ``values`` in each draw. Draws differ in size, and all count the same."""
    return values.groupby([table[key] for key in DRAW if key in table]).mean()


def accuracies(table):
    """Accuracy at each prevalence, and their mean."""
    accuracy = draw_means(table, table["right"]).groupby("prevalence").mean()
    return [*accuracy, accuracy.mean()]


def rare_recalls(table):
    """The figures of ``RARE``."""
    return [table.query(f"prevalence == {p} and y == {y}")["right"].mean() for p, y in ((5, 1), (95, 0))]


def summary(table):
    return [*accuracies(table), *rare_recalls(table)]


def trust(table):
    """The figures of ``TRUST``, in %. The AUC is the mean over the draws that have both classes."""
    mixed = table[table["prevalence"].between(1, 99)].groupby(DRAW)
    auc = np.mean([roc_auc_score(draw["y"], draw["p"]) for _, draw in mixed])

    unflagged = (np.maximum(table["p"], 1 - table["p"]) >= SURE) & ~table["unfamiliar"]
    shares = [draw_means(table, chosen).mean() for chosen in (unflagged, unflagged & (table["right"] == 0))]
    return [100 * figure for figure in (auc, *shares)]


def paired(first, second, sites):
    """The difference in accuracy on the same draws. Its 95% interval resamples each target site's cases."""
    rng = np.random.default_rng(0)
    difference = first["right"] - second["right"]
    share = 1 / first.groupby(DRAW)["right"].transform("size")

    sums = sizes = 0
    for name, rows in first.groupby("target"):
        cases = sites[name].cases[rows["row"]]
        count = sites[name].cases.max() + 1
        weights = rng.multinomial(count, np.full(count, 1 / count), 2000)
        sums += weights @ np.bincount(cases, (share * difference)[rows.index], count)
        sizes += weights @ np.bincount(cases, share[rows.index], count)

    low, high = np.percentile(sums / sizes, [2.5, 97.5])
    return f"{np.average(difference, weights=share):+.2f} ({low:+.2f} to {high:+.2f})"


def ceiling(site):
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    return 100 * np.mean(cross_val_predict(model, site.X, site.y, groups=site.cases, cv=GroupKFold(5)) == site.y)


def print_sweep(title, prevalences, groups):
    """A row for each of the ``(name, rows)`` groups."""
    has_rare = {5, 95} <= set(prevalences)
    header = [title, *prevalences, "mean", *(RARE if has_rare else []), *TRUST]
    print_table(header, ([name, *(summary if has_rare else accuracies)(rows), *trust(rows)] for name, rows in groups))


def print_against_others(tables, sites, prevalences):
    robust = tables["robust"]
    pairs = [(" to ".join(pair), rows) for pair, rows in robust.groupby(["source", "target"])]
    print_sweep("robust", prevalences, pairs)

    print()
    for method, other in tables.items():
        if method != "robust":
            balanced = [table.query("prevalence == 50") for table in (robust, other)]
            at_half = f"; at 50%: {paired(*balanced, sites)}" if len(balanced[0]) else ""
            print(f"robust minus {method}: {paired(robust, other, sites)}{at_half}")


def main():
    arguments = parser(__doc__, seeds="100-119", organs=True)
    arguments.add_argument("--methods", default="none,em,jcpot,udalsp,robust")
    arguments.add_argument("--encoder", help="by default, the product's")
    arguments.add_argument("--prevalences", type=int, nargs="+", help="by default, those of the organ's protocol")
    arguments.add_argument("--save", help="write every prediction to this CSV, for benchmarks.trust")
    options = arguments.parse_args()

    tables = []
    for name in options.organs:
        organ = ORGANS[name]
        sites = organ_sites(options.data, name, options.encoder)
        prevalences = sorted(options.prevalences or organ.prevalences)
        targets = draws(sites, options.seeds, prevalences, organ.size)
        table = predictions(targets, options.methods.split(","))
        tables.append(table.assign(organ=name))

        methods = dict(by_method(table))
        print_sweep(name, prevalences, methods.items())
        if "robust" in methods:
            print_against_others(methods, sites, prevalences)
        print("Supervised, five folds by case:", {site.name: round(float(ceiling(site)), 1) for site in sites.values()})

    if options.save:
        pd.concat(tables).to_csv(options.save, index=False)


if __name__ == "__main__":
    main()
