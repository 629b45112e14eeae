"""Specificity and sensitivity by case, for 1 to 50 images a case, beside the rule that the worst image decides.

The predictions are real. The cases are synthetic: each is drawn, with replacement, from one target's predictions.
A malignant case has exactly one malignant image. The benign images of a case are those of one real patient where the
sheet names patients who have five or more, or else are from the whole site.
"""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.common import ORGANS, draws, organ_sites, parser, print_table
from benchmarks.sweep import DRAW, predictions
from histoshift.classification.cases import case_table
from histoshift.metrics.calibration import SURE

SIZES = (1, 2, 5, 10, 20, 50)
PREVALENCES = (5, 15, 50)
CLASSES = ["benign", "malignant"]
#: Of each class, for each draw and size.
CASES = 100
LEAST_IMAGES = 5


def image_table(draw):
    """A draw's rows of ``predictions.csv``."""
    p = draw["p"].to_numpy().round(6)
    flag = np.select([draw["unfamiliar"], np.maximum(p, 1 - p) < SURE], ["unfamiliar", "uncertain"], "")
    label = np.where(p > 0.5, "malignant", "benign")
    return pd.DataFrame(
        {"image": draw["row"].to_numpy(), "label": label, "p_benign": 1 - p, "p_malignant": p, "flag": flag}
    )


def benign_pools(draw, patients):
    """The places in the draw of each patient's benign images. With no ``patients``, all are one pool."""
    benign = np.flatnonzero(draw["y"] == 0)
    if patients is None:
        return [benign]
    owners = patients[draw["row"].to_numpy()[benign]]
    pools = [benign[owners == patient] for patient in np.unique(owners)]
    return [pool for pool in pools if len(pool) >= LEAST_IMAGES]


def called_cases(draw, pools, size, rng):
    """One row a case, with its ``truth``, its call, and the highest probability among its images."""
    truth = np.arange(2 * CASES) >= CASES
    members = np.array([rng.choice(pools[pool], size) for pool in rng.integers(len(pools), size=len(truth))])
    members[truth, 0] = rng.choice(np.flatnonzero(draw["y"] == 1), CASES)

    table = image_table(draw).iloc[members.ravel()].reset_index(drop=True)
    table["case"] = np.repeat(np.arange(len(truth)), size)
    cases = case_table(table, pd.DataFrame(), CLASSES, np.array([0, 1]))
    return cases.assign(truth=truth, highest=draw["p"].to_numpy()[members].max(axis=1))


def figures(cases):
    truth = cases["truth"]
    by_worst = cases["n_malignant"] > 0
    called = cases["label"] == "malignant"
    flagged = cases["flag"] != ""
    return {
        "specificity, worst image": (~by_worst[~truth]).mean(),
        "specificity": (~called[~truth]).mean(),
        "benign, cleared and unflagged": (~called & ~flagged)[~truth].mean(),
        "one malignant image found, worst image": by_worst[truth].mean(),
        "one malignant image found": called[truth].mean(),
        "found or flagged": (called | flagged)[truth].mean(),
        "AUC, worst image": roc_auc_score(truth, cases["highest"]),
        "AUC": roc_auc_score(truth, cases["p_malignant"]),
    }


def measured(table, patients):
    """The ``figures`` in % for each draw and size. ``patients`` has each image's patient, by the name of its site."""
    results = {}
    for (source, target, seed, prevalence), draw in table.groupby(DRAW):
        rng = np.random.default_rng([seed, prevalence])
        pools = benign_pools(draw, patients[target]) if target in patients else []
        for size in SIZES if pools else ():
            results[target, source, seed, prevalence, size] = figures(called_cases(draw, pools, size, rng))
    return 100 * pd.DataFrame(results).T.rename_axis(["target", "source", "seed", "prevalence", "size"])


def print_figures(title, results):
    tables = list(results.groupby("target"))
    if len(tables) > 1:
        tables.insert(0, ("all targets", results))

    for target, own in tables:
        means = own.groupby("size").mean().T
        print_table([f"{title}, {target}", *SIZES], ([name, *row] for name, row in means.iterrows()))


def main():
    arguments = parser(__doc__, seeds="100-104", organs=True)
    arguments.add_argument("--method", default="robust")
    options = arguments.parse_args()

    for name in options.organs:
        sites = organ_sites(options.data, name)
        table = predictions(draws(sites, options.seeds, PREVALENCES, ORGANS[name].size), [options.method])
        print_figures(f"{name}, from the whole site", measured(table, dict.fromkeys(sites)))

        # Tampa's cases are only the turned copies of one image.
        patients = {site: sites[site].images.column("case") for site in ("shenyang", "parana") if site in sites}
        print_figures(f"{name}, from one patient", measured(table, patients))


if __name__ == "__main__":
    main()
