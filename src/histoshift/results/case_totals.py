"""``cases.csv`` of the commands that outline. Every case that was given is in it, whatever became of its images."""

import numpy as np
import pandas as pd

from histoshift.io.image_sets import ImageSet, joined_rows
from histoshift.io.inputs import MASK_REASON
from histoshift.io.tables.sheets import write_table
from histoshift.runs.folder import Run
from histoshift.segmentation.case_names import case_names


def case_totals(keys: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """Sum ``results`` by the columns of ``keys``, which has a row for every image that was given.

    A row of ``keys`` with no row of the same index in ``results`` counts as skipped. A case with no other has no sums.
    """
    has_result = keys.index.isin(results.index)
    rows = keys.assign(images=has_result, n_skipped=~has_result).join(results.convert_dtypes())
    groups = rows.groupby(list(keys), observed=True)
    totals = groups[["images"]].sum().join(groups[list(results)].sum(min_count=1))
    totals["n_skipped"] = groups["n_skipped"].sum()
    totals["incomplete"] = np.where(totals["n_skipped"] > 0, "yes", "")
    return totals.reset_index()


def write_cases(run: Run, images: ImageSet, results: pd.DataFrame) -> None:
    """Write the sums of ``results``, which has a row for each of ``images``, if the input names cases."""
    is_image = [not reason.startswith(MASK_REASON) for _, reason in images.skipped]
    rows = joined_rows(images.table, images.lost.loc[is_image])
    if "case" in rows and any(rows["case"]):
        write_table(run.draft / "cases.csv", case_totals(pd.DataFrame({"case": case_names(rows)}), results))
