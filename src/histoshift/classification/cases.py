"""One result a case, by a rule that grows no readier to find disease as the case's images grow in number."""

import numpy as np
import pandas as pd

from histoshift.classification.new_classes import NOT_USABLE
from histoshift.metrics.calibration import SURE

_DECIMALS = 6


def case_table(predictions: pd.DataFrame, lost: pd.DataFrame, classes: list[str], levels: np.ndarray) -> pd.DataFrame:
    """``cases.csv``. ``levels`` ranks the ``classes`` from 0, the mildest.

    A case takes the likeliest of the classes that its images were called, and names the image that speaks for it.
    It is flagged ``uncertain`` if one of them was called something worse.
    A case with a ``lost`` image is flagged ``incomplete``, and one that lost all has no class.
    """
    table = predictions[predictions["case"] != ""]
    calls = _calls(_Images(table, classes, levels), classes)

    called = pd.crosstab(table["case"], table["label"]).reindex(columns=classes, fill_value=0)
    lost_cases = lost["case"][lost["case"] != ""] if "case" in lost else pd.Series([], dtype=object)
    counts = pd.concat(
        [
            called.add_prefix("n_"),
            called.sum(axis=1).rename("images"),
            table["flag"].ne("").groupby(table["case"]).sum().rename("n_flagged"),
            lost_cases.value_counts().rename("n_skipped"),
        ],
        axis=1,
    )

    cases = calls.reindex(counts.index).fillna({"label": "", "image": "", "flag": ""})
    cases = pd.concat([cases, counts.fillna(0).astype(int)], axis=1)
    incomplete = counts["n_skipped"] > 0
    cases["flag"] = cases["flag"].mask(incomplete, "incomplete")
    cases["incomplete"] = np.where(incomplete, "yes", "")
    return cases.rename_axis("case").reset_index().sort_values("case", ignore_index=True)


class _Images:
    """A table of predictions as arrays. ``owner`` is each image's place in ``cases``, and ``codes`` its call."""

    def __init__(self, table: pd.DataFrame, classes: list[str], levels: np.ndarray) -> None:
        self.levels = levels
        self.owner, self.cases = pd.factorize(table["case"])
        self.names = table["image"].to_numpy(object)
        self.flags = table["flag"].to_numpy(object)
        self.codes = pd.Index(classes).get_indexer(table["label"])
        self.probabilities = table[[f"p_{name}" for name in classes]].to_numpy(float)

        notes = table.reindex(columns=["known", "reason"])
        self.supplied = notes["known"].eq("yes").to_numpy()
        # A field that is blank, or was marked as not usable, is no evidence either way.
        empty = notes["reason"].isin(["blank", NOT_USABLE]).to_numpy()
        self.heard = self.preferring(self.supplied | ~empty)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each case's sum of its images' ``values``."""
        sums = np.zeros((len(self.cases), *values.shape[1:]))
        np.add.at(sums, self.owner, values)
        return sums

    def preferring(self, wanted: np.ndarray) -> np.ndarray:
        """The ``wanted`` images, and all those of a case that has none."""
        return wanted | (self.sums(wanted) == 0)[self.owner]

    def has_class(self, among: np.ndarray) -> np.ndarray:
        """``(cases, classes)``: whether any of these images was called the class."""
        found = np.zeros((len(self.cases), len(self.levels)), bool)
        found[self.owner[among], self.codes[among]] = True
        return found


def _calls(images: _Images, classes: list[str]) -> pd.DataFrame:
    """Each case's label, deciding image, probabilities and flag, indexed by its name."""
    probabilities = _case_probabilities(images).round(_DECIMALS)
    codes = _case_classes(images, probabilities)
    deciding = _deciding_images(images, codes)

    calls = pd.DataFrame({"label": np.array(classes, object)[codes], "image": images.names[deciding]}, images.cases)
    calls[[f"p_{name}" for name in classes]] = probabilities
    calls["flag"] = _flags(images, probabilities, codes, deciding)
    return calls


def _case_probabilities(images: _Images) -> np.ndarray:
    """``(cases, classes)``. A level's probability is that of reaching it, less that of going past it."""
    levels = images.levels
    pooled = np.zeros((len(images.cases), len(levels)))

    past = np.zeros(len(images.cases))
    for level in np.unique(levels)[::-1]:
        reached = _chance_of_reaching(images, level) if level > levels.min() else np.ones(len(past))
        reached = np.maximum(reached, past)
        pooled[:, levels == level] = (reached - past)[:, None] * _shares_within(images, level)
        past = reached
    return pooled


def _chance_of_reaching(images: _Images, level: int) -> np.ndarray:
    """Each case's chance that some image is of this level or worse, by Simes' (1986) rule on the odds.

    Of ``n`` images, the ``k``-th most suspicious has its odds multiplied by ``k / n``, and the largest product stands.
    So a lone image must be ``n`` times as sure, while images that all agree count as one: they are not independent.
    """
    owner = images.owner[images.heard]
    chances = images.probabilities[images.heard][:, images.levels >= level].sum(axis=1).clip(0, 1)
    share_as_suspicious = pd.Series(-chances).groupby(owner).rank(method="max", pct=True).to_numpy()

    evidence = np.maximum(share_as_suspicious, _least_factor(chances, owner)) * chances
    reached = np.zeros(len(images.cases))
    np.maximum.at(reached, owner, evidence / (evidence + (1 - chances)))
    return reached


def _least_factor(chances: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """For each image, the odds of its case's least sure call over those of its surest. No discount goes below this.

    A false alarm is less sure than the calls around it. Where all are about equally sure, their odds show only the
    model's caution, as with a small source or an uncalibrated method, and a lone finding could never meet the demand.
    """
    bounded = chances.clip(10.0**-_DECIMALS, 1 - 10.0**-_DECIMALS)
    odds = pd.Series(np.maximum(bounded, 1 - bounded) / np.minimum(bounded, 1 - bounded)).groupby(owner)
    return (odds.transform("min") / odds.transform("max")).to_numpy()


def _shares_within(images: _Images, level: int) -> np.ndarray:
    """How the classes of one level share it: as the images at that level do, or as supplied labels there do."""
    own = images.probabilities[:, images.levels == level]
    voting = images.heard & images.preferring(images.supplied & (images.levels[images.codes] == level))
    votes = images.sums(own * (own.sum(axis=1) * voting)[:, None]) + 1e-300
    return votes / votes.sum(axis=1, keepdims=True)


def _case_classes(images: _Images, probabilities: np.ndarray) -> np.ndarray:
    """The likeliest class that an image was called, or a worse one whose lowered threshold the case reaches."""
    offered = images.has_class(images.heard)
    likeliest = np.where(offered, probabilities, -1).argmax(axis=1)

    worse = images.levels > images.levels[likeliest][:, None]
    lifted = offered & worse & (probabilities >= _lowered_thresholds(images))
    return np.where(lifted.any(axis=1), np.where(lifted, probabilities, -1).argmax(axis=1), likeliest)


def _lowered_thresholds(images: _Images) -> np.ndarray:
    """For each class, the least probability at which ``--sensitivity`` called it over a likelier one, or infinity."""
    of_call = images.probabilities[np.arange(len(images.codes)), images.codes]
    lowered = of_call < images.probabilities.max(axis=1)

    thresholds = np.full(len(images.levels), np.inf)
    np.minimum.at(thresholds, images.codes[lowered], of_call[lowered])
    return thresholds


def _deciding_images(images: _Images, codes: np.ndarray) -> np.ndarray:
    """Each case's row to look at: the worst that it overruled, or else the best of its own class."""
    levels = images.levels
    case_codes = codes[images.owner]
    overruled = levels[images.codes] > levels[case_codes]
    # Where nothing was found, the image that came nearest to a finding speaks for the case.
    cleared = (levels[case_codes] == 0) & levels.any()

    of_call = images.probabilities[np.arange(len(case_codes)), images.codes]
    of_disease = images.probabilities[:, levels > 0].sum(axis=1)
    keys = pd.DataFrame(
        {
            "overruled": np.where(overruled, levels[images.codes], 0),
            "agrees": images.codes == case_codes,
            "heard": images.heard,
            "supplied": images.supplied & ~cleared,
            "trusted": np.where(cleared, images.flags != "unfamiliar", images.flags == ""),
            "suspicion": np.where(cleared, of_disease, of_call),
        }
    )
    best_first = keys.sort_values(list(keys), ascending=False).index.to_numpy()
    _, firsts = np.unique(images.owner[best_first], return_index=True)
    return best_first[firsts]


def _flags(images: _Images, probabilities: np.ndarray, codes: np.ndarray, deciding: np.ndarray) -> np.ndarray:
    """A case that overruled an image is always ``uncertain``. One that rests on an unfamiliar image says so."""
    levels = images.levels
    overruled = levels[images.codes[deciding]] > levels[codes]
    unfamiliar = images.flags[deciding] == "unfamiliar"

    unsure = probabilities[np.arange(len(codes)), codes] < SURE
    sure_classes = images.has_class(images.flags == "") & (levels == levels[codes][:, None])
    # A case is in doubt with no sure call of its level, and with sure calls of two classes of which neither is worse.
    in_doubt = unsure | (sure_classes.sum(axis=1) != 1)
    return np.select([overruled, unfamiliar, in_doubt], ["uncertain", "unfamiliar", "uncertain"], "")
