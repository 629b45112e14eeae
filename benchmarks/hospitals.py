"""Unseen TCGA hospitals: each with 25 slides or more is the target once, and all the other slides are the source.

A slide is the mean of its regions. Nothing is drawn at random.
"""

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

from benchmarks.common import parser, print_table
from histoshift.methods import RobustUDALSP, Unadapted
from histoshift.methods.base import group_means
from histoshift.metrics.calibration import SURE

LEAST_SLIDES = 25


def slide_means(data, organ):
    sheet = pd.read_csv(data / "tcga" / f"{organ}.csv")
    regions = np.load(data / "tcga" / f"{organ}.npy").astype(np.float32)
    return sheet, group_means(regions, np.repeat(np.arange(len(sheet)), sheet["regions"]))


def models(source, X, X_target):
    """Each method, fitted on the ``source``'s rows of the sheet and their features ``X``."""
    labels, cases, sites = (source[column].to_numpy(str) for column in ("label", "case", "hospital"))
    return {
        "none": Unadapted().fit(X, labels, X_target=X_target),
        "robust": RobustUDALSP().fit(X, labels, X_target=X_target, cases=cases),
        "robust, told the sites": RobustUDALSP().fit(X, labels, X_target=X_target, cases=cases, sites=sites),
    }


def calls(sheet, X):
    """One row for each method and each slide of a target. ``expected`` is the accuracy that the source foretold."""
    sizes = sheet["hospital"].value_counts()
    parts = []
    for hospital in sizes.index[sizes >= LEAST_SLIDES]:
        held = (sheet["hospital"] == hospital).to_numpy()
        for method, model in models(sheet[~held], X[~held], X[held]).items():
            part = sheet[held].assign(method=method, called=model.transduction_)
            part["sure"] = model.label_distributions_.max(axis=1) >= SURE
            part["expected"] = getattr(model, "source_accuracy_", np.nan)
            parts.append(part)
    return pd.concat(parts)


def figures(table):
    wrong = table["called"] != table["label"]
    shares = [
        balanced_accuracy_score(table["label"], table["called"]),
        1 - wrong.mean(),
        table["expected"].mean(),
        table["sure"].mean(),
        (table["sure"] & wrong).mean(),
    ]
    return [table["hospital"].nunique(), *(100 * share for share in shares)]


def rows(data):
    for organ in ("kidney", "lung"):
        for method, table in calls(*slide_means(data, organ)).groupby("method", sort=False):
            yield [organ, method, *figures(table)]


def main():
    scores = ["balanced accuracy", "accuracy", "foretold by the source", "not uncertain", "wrong and not uncertain"]
    print_table(["organ", "method", "hospitals", *scores], rows(parser(__doc__).parse_args().data))


if __name__ == "__main__":
    main()
