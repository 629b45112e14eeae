"""One result a case."""

import numpy as np
import pandas as pd


def case_table(predictions: pd.DataFrame, lost: pd.DataFrame, classes: list[str], levels: np.ndarray) -> pd.DataFrame:
    """``cases.csv``. One image decides each case and is named; nothing is averaged.

    A case takes the worst class that an image was called; among classes of one of the ``levels``, the commonest.
    A case with a ``lost`` image is flagged ``incomplete``, and one that lost all has no class.
    """
    table = predictions[predictions["case"] != ""]
    chances = [f"p_{name}" for name in classes]
    deciding = _deciding_images(table, classes, levels).set_index("case")[["label", "image", *chances, "flag"]]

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

    cases = deciding.reindex(counts.index).fillna({"label": "", "image": "", "flag": ""})
    cases = pd.concat([cases, counts.fillna(0).astype(int)], axis=1)
    incomplete = counts["n_skipped"] > 0
    cases["flag"] = cases["flag"].mask(incomplete, "incomplete")
    cases["incomplete"] = np.where(incomplete, "yes", "")
    return cases.rename_axis("case").reset_index().sort_values("case", ignore_index=True)


def _deciding_images(table: pd.DataFrame, classes: list[str], levels: np.ndarray) -> pd.DataFrame:
    """One row of each case: of the worst level, of its commonest class, unflagged if possible, and most suspicious."""
    codes = pd.Index(classes).get_indexer(table["label"])
    chances = table[[f"p_{name}" for name in classes]].to_numpy()
    level = levels[codes]
    # Where nothing was found, the image that came nearest to a finding speaks for the case.
    cleared = (level == 0) & levels.any()

    keys = pd.DataFrame(index=table.index)
    keys["level"] = level
    keys["votes"] = table.groupby(["case", "label"])["image"].transform("size")
    keys["trusted"] = np.where(cleared, table["flag"] != "unfamiliar", table["flag"] == "")
    keys["suspicion"] = np.where(cleared, chances[:, levels > 0].sum(axis=1), chances[np.arange(len(codes)), codes])
    deciding = table.loc[keys.sort_values(list(keys), ascending=False).index].drop_duplicates("case")

    # Sure calls of two classes, of which neither is known to be worse, leave the case in doubt.
    worst = keys["level"] == keys["level"].groupby(table["case"]).transform("max")
    sure_classes = table[worst & (table["flag"] == "")].groupby("case")["label"].nunique()
    torn = deciding["case"].isin(sure_classes.index[sure_classes > 1]) & (deciding["flag"] == "")
    return deciding.assign(flag=deciding["flag"].mask(torn, "uncertain"))
