"""The prevalence sweep: six ordered pairs of colon sites, targets of 300 images, 0 to 100% malignant."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.common import PAIRS, PREVALENCES, colon_sites, parser, print_table
from histoshift.catalog import method_name
from histoshift.classification.method_settings import make_estimator
from histoshift.methods import RobustUDALSP


def fitted(model, source, target, rows, among=slice(None), **known):
    """Fit as ``adapt`` does: the default method is told which images are copies, and the source's cases."""
    if isinstance(model, RobustUDALSP):
        known |= {"cases": source.cases[among], "copies": source.copies[among], "target_copies": target.copies[rows]}
    return model.fit(source.X[among], source.y[among], X_target=target.X[rows], **known)


def sweep(sites, method, seeds, params=None, prevalences=PREVALENCES):
    """One row an image of each draw."""
    model, parts = make_estimator(method, params), []
    for source, target in PAIRS:
        for seed in seeds:
            for prevalence in prevalences:
                rows = sites[target].draw(prevalence, seed)
                p = fitted(model, sites[source], sites[target], rows).label_distributions_[:, 1]
                draw = {"source": source, "target": target, "seed": seed, "prevalence": prevalence}
                parts.append(pd.DataFrame(draw | {"row": rows, "y": sites[target].y[rows], "p": p}))
    return scored(pd.concat(parts, ignore_index=True))


def scored(table):
    return table.assign(right=100.0 * ((table["p"] > 0.5) == table["y"]))


HEADER = ["method", *PREVALENCES, "mean", "sensitivity at 5%", "specificity at 95%"]


def summary(table):
    rare = [table.query(f"prevalence == {p} and y == {y}")["right"].mean() for p, y in ((5, 1), (95, 0))]
    accuracy = table.groupby("prevalence")["right"].mean()
    return [*accuracy, accuracy.mean(), *rare]


def paired(first, second, sites):
    """The difference in accuracy on the same draws. Its 95% interval resamples each target site's cases."""
    rng, difference = np.random.default_rng(0), first["right"] - second["right"]
    sums = sizes = 0
    for name, rows in first.groupby("target"):
        cases, count = sites[name].cases[rows["row"]], sites[name].cases.max() + 1
        weights = rng.multinomial(count, np.full(count, 1 / count), 2000)
        sums += weights @ np.bincount(cases, difference[rows.index], count)
        sizes += weights @ np.bincount(cases, minlength=count)
    low, high = np.percentile(sums / sizes, [2.5, 97.5])
    return f"{difference.mean():+.2f} ({low:+.2f} to {high:+.2f})"


def ceiling(site):
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    return 100 * np.mean(cross_val_predict(model, site.X, site.y, groups=site.cases, cv=GroupKFold(5)) == site.y)


def seed_range(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--methods", default="none,udalsp,robust")
    arguments.add_argument("--encoder", default="dinov2-small")
    arguments.add_argument("--seeds", type=seed_range, default="100-119")
    arguments.add_argument("--save", help="write every prediction to this CSV, for benchmarks.trust")
    options = arguments.parse_args()
    sites, tables = colon_sites(options.data, options.encoder), {}

    def rows():
        for method in map(method_name, options.methods.split(",")):
            tables[method] = sweep(sites, method, options.seeds)
            yield [method, *summary(tables[method])]

    print_table(HEADER, rows())
    if options.save:
        pd.concat(tables, names=["method", "index"]).to_csv(options.save)
    print("\nSupervised, five folds by case:", {name: round(float(ceiling(site)), 1) for name, site in sites.items()})
    if "robust" not in tables:
        return
    robust = tables.pop("robust")
    for method, other in tables.items():
        print(f"robust minus {method}: {paired(robust, other, sites)}")
        print(f"  at 50%: {paired(*(table.query('prevalence == 50') for table in (robust, other)), sites)}")
    cells = robust.pivot_table("right", ["source", "target"], "prevalence")
    print_table(["robust", *PREVALENCES], ([" to ".join(pair), *row] for pair, row in cells.iterrows()))
    if "none" in tables:
        gain = cells - tables["none"].pivot_table("right", ["source", "target"], "prevalence")
        print(f"\nWorst pair and prevalence against none: {gain.min(axis=None):+.2f} at {gain.stack().idxmin()}")


if __name__ == "__main__":
    main()
