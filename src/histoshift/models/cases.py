"""One result a case."""

import pandas as pd

from histoshift.io.labels import disease_classes


def case_table(predictions: pd.DataFrame, classes: list[str], positive: str | None) -> pd.DataFrame:
    """``cases.csv``. One image decides each case and is named; nothing is averaged.

    That image is the most suspicious: one called diseased if there is any, unflagged if possible. Where no class is
    known to be a disease, it is the surest image of the case's commonest class.
    """
    table = predictions[predictions["case"] != ""]
    diseases = disease_classes(classes, positive)
    if diseases:
        called = table["label"].isin(diseases)
        suspicion = table[[f"p_{name}" for name in diseases]].sum(axis=1)
        trusted = table["flag"].eq("").where(called, table["flag"].ne("unfamiliar"))
    else:
        called = table.groupby(["case", "label"])["image"].transform("size")
        suspicion, trusted = table[[f"p_{name}" for name in classes]].max(axis=1), table["flag"].eq("")
    ranks = pd.DataFrame({"called": called, "trusted": trusted, "suspicion": suspicion})
    deciding = table.loc[ranks.sort_values(list(ranks), ascending=False).index].drop_duplicates("case")
    counts = pd.crosstab(table["case"], table["label"]).reindex(columns=classes, fill_value=0)
    counts = counts.add_prefix("n_").assign(
        images=counts.sum(axis=1), n_flagged=table["flag"].ne("").groupby(table["case"]).sum()
    )
    columns = ["case", "label", "image", *(f"p_{name}" for name in classes), "flag"]
    return deciding[columns].join(counts, on="case").sort_values("case", ignore_index=True)
