"""Counts and areas by case and by stage. The case is the statistical unit."""

from dataclasses import dataclass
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

# The columns for the objects' density and for their size, with their titles.
_IN_MICRONS = {"objects_per_mm2": "Objects a mm² of tissue", "mean_area_um2": "Mean area, µm²"}
_IN_PIXELS = {"objects_per_megapixel": "Objects a megapixel of tissue", "mean_area_px": "Mean area, pixels"}


@dataclass(frozen=True)
class Trends:
    """For the report: the ``rows`` of ``stages.csv`` that have results, its measures' ``titles``, and their chart."""

    rows: list[dict[str, Any]]
    titles: dict[str, str]
    picture: str


def write_trends(run: Run, study: ImageSet, slides: pd.DataFrame, order: list[str]) -> Trends | None:
    """Write ``cases.csv`` and, if ``study`` has stages, ``stages.csv``.

    ``slides`` has the results of the images of ``study``, and ``order`` is that of the stages.
    """
    given = joined_rows(study.table, study.lost)
    if "stage" not in given or not any(given["stage"]):
        write_cases(run, study, slides[["objects"]])
        return None

    has_scale = slides["mpp"].notna()
    if has_scale.any() and not has_scale.all():
        lacking = counted(int((~has_scale).sum()), "image")
        run.warn(f"Counts and areas by stage leave out {lacking} with no resolution. Give an 'mpp'.")
        slides = slides[has_scale]

    titles = _IN_MICRONS if has_scale.any() else _IN_PIXELS
    pixel_area = slides["mpp"] ** 2 if has_scale.any() else 1.0
    cases = _by_case(staged(given, order), slides, pixel_area, *titles)
    stages = _by_stage(cases, list(titles))
    write_table(run.draft / "cases.csv", cases.astype({"stage": str}))
    write_table(run.draft / "stages.csv", stages.astype({"stage": str}))

    charts = {
        title: {str(disease): (rows, column) for disease, rows in stages.groupby("disease")}
        for column, title in titles.items()
    }
    return Trends(stages[stages["cases"] > 0].to_dict("records"), titles, by_stage(charts))


def _by_case(
    keys: pd.DataFrame, slides: pd.DataFrame, pixel_area: pd.Series | float, density: str, size: str
) -> pd.DataFrame:
    """Each case's objects, with their density and mean area in the columns named by ``density`` and ``size``."""
    areas = {"area": slides["objects_px"] * pixel_area, "tissue": slides["tissue_px"] * pixel_area}
    cases = case_totals(keys, slides[["objects"]].assign(**areas))

    objects = cases["objects"].astype(float)
    cases[density] = 1e6 * objects / cases.pop("tissue").astype(float).replace(0, np.nan)
    cases[size] = cases.pop("area").astype(float) / objects.replace(0, np.nan)

    last = ["n_skipped", "incomplete"]
    return cases[[*cases.columns.drop(last), *last]]


def _by_stage(cases: pd.DataFrame, measures: list[str]) -> pd.DataFrame:
    """Each stage's totals, and the mean over its cases of each of the ``measures``, with Student's 95% interval."""
    groups = cases.groupby(["disease", "stage"], observed=True)
    stages = groups.agg(cases=("objects", "count"), images=("images", "sum"))
    stages["objects"] = groups["objects"].sum(min_count=1)

    for name in measures:
        mean = groups[name].mean()
        margin = groups[name].sem() * stdtrit(groups[name].count() - 1, 0.975)
        stages[name] = mean
        stages[f"{name}_low"] = (mean - margin).clip(0)
        stages[f"{name}_high"] = mean + margin

    return stages.assign(n_skipped=groups["n_skipped"].sum()).reset_index()
