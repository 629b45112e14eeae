"""Counts and areas by case and by stage. The case is the statistical unit."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from histoshift.errors import counted
from histoshift.io.image_sets import ImageSet, joined_rows
from histoshift.io.tables.sheets import write_table
from histoshift.report.stages import by_stage
from histoshift.results.case_totals import case_totals, write_cases
from histoshift.runs.folder import Run
from histoshift.segmentation.chains import staged


def write_trends(run: Run, study: ImageSet, slides: pd.DataFrame) -> dict[str, Any] | None:
    """Write ``cases.csv`` and, if ``study`` has stages, ``stages.csv``. Return the latter's rows and its picture.

    ``slides`` has the results of the images of ``study``.
    """
    rows = joined_rows(study.table, study.lost)
    if "stage" not in rows or not any(rows["stage"]):
        write_cases(run, study, slides[["objects"]])
        return None
    if (scaled := bool(slides["mpp"].notna().any())) and (lacking := int(slides["mpp"].isna().sum())):
        run.warn(f"Counts and areas by stage leave out {counted(lacking, 'image')} with no resolution. Give an 'mpp'.")
        slides = slides[slides["mpp"].notna()]

    pixel = slides["mpp"] ** 2 if scaled else 1.0
    results = slides[["objects"]].assign(area=slides["objects_px"] * pixel, tissue=slides["tissue_px"] * pixel)
    cases = case_totals(staged(rows, run.record["stage_order"]), results)
    density, size = ("objects_per_mm2", "mean_area_um2") if scaled else ("objects_per_megapixel", "mean_area_px")
    objects = cases["objects"].astype(float)
    cases[density] = 1e6 * objects / cases.pop("tissue").astype(float).replace(0, np.nan)
    cases[size] = cases.pop("area").astype(float) / objects.replace(0, np.nan)
    cases = cases[[*cases.columns.drop(["n_skipped", "incomplete"]), "n_skipped", "incomplete"]]

    groups = cases.groupby(["disease", "stage"], observed=True)
    stages = groups.agg(cases=("objects", "count"), images=("images", "sum"))
    stages["objects"] = groups["objects"].sum(min_count=1)
    for name in (density, size):
        mean, half = groups[name].mean(), groups[name].sem() * stdtrit(groups[name].count() - 1, 0.975)
        stages = stages.assign(**{name: mean, f"{name}_low": (mean - half).clip(0), f"{name}_high": mean + half})
    stages = stages.assign(n_skipped=groups["n_skipped"].sum()).reset_index()
    write_table(run.draft / "cases.csv", cases.astype({"stage": str}))
    write_table(run.draft / "stages.csv", stages.astype({"stage": str}))

    units = ("mm²", "µm²") if scaled else ("megapixel", "pixels")
    titles = {density: f"Objects a {units[0]} of tissue", size: f"Mean area, {units[1]}"}
    lines = {title: {str(d): (own, name) for d, own in stages.groupby("disease")} for name, title in titles.items()}
    return {"rows": stages[stages["cases"] > 0].to_dict("records"), "titles": titles, "picture": by_stage(lines)}
