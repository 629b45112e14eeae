"""Counts and areas by case and by stage. The case is the statistical unit."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from histoshift.errors import counted
from histoshift.io.labels import fold, one_spelling
from histoshift.io.runs import Run
from histoshift.io.sheets import write_table
from histoshift.io.staging import same_stage, stage_order
from histoshift.report.stages import by_stage


def staged(slides: pd.DataFrame, order: list[str]) -> pd.DataFrame:
    """``disease``, ``stage`` and ``case`` for each row of ``slides.csv``. Stages are ordered and spelt one way."""
    names: dict[str, str] = {}
    for stage in [*order, *sorted(set(slides["stage"]), key=lambda name: (stage_order(name), fold(name)))]:
        names[stage] = next((known for known in names.values() if same_stage(stage, known)), stage)
    stages = pd.Categorical(slides["stage"].map(names), list(dict.fromkeys(names.values())), ordered=True)
    cases = slides["case"].where(slides["case"] != "", slides["image"]) if "case" in slides else slides["image"]
    diseases = one_spelling(slides["disease"]) if "disease" in slides else ""
    return pd.DataFrame({"disease": diseases, "stage": stages, "case": cases}, index=slides.index)


def write_trends(run: Run, slides: pd.DataFrame) -> dict[str, Any] | None:
    """Write ``cases.csv`` and ``stages.csv`` if the study has stages. Return the latter's rows and its picture."""
    if "stage" not in slides or not any(slides["stage"]):
        return None
    if (scaled := bool(slides["mpp"].notna().any())) and (lacking := int(slides["mpp"].isna().sum())):
        run.warn(f"Counts and areas by stage leave out {counted(lacking, 'image')} with no resolution. Give an 'mpp'.")
        slides = slides[slides["mpp"].notna()]
    pixel = slides["mpp"] ** 2 if scaled else 1.0
    totals = staged(slides, run.record["stage_order"]).assign(
        images=1, objects=slides["objects"], area=slides["objects_px"] * pixel, tissue=slides["tissue_px"] * pixel
    )
    cases = totals.groupby(["disease", "stage", "case"], observed=True).sum().reset_index()
    density, size = ("objects_per_mm2", "mean_area_um2") if scaled else ("objects_per_megapixel", "mean_area_px")
    tissue, area = cases.pop("tissue").replace(0, np.nan), cases.pop("area")
    cases[density], cases[size] = 1e6 * cases["objects"] / tissue, area / cases["objects"].replace(0, np.nan)
    groups = cases.groupby(["disease", "stage"], observed=True)
    stages = groups.agg(cases=("case", "size"), images=("images", "sum"), objects=("objects", "sum"))
    for name in (density, size):
        mean, half = groups[name].mean(), groups[name].sem() * stdtrit(groups[name].count() - 1, 0.975)
        stages = stages.assign(**{name: mean, f"{name}_low": (mean - half).clip(0), f"{name}_high": mean + half})
    stages = stages.reset_index()
    write_table(run.stage / "cases.csv", cases.astype({"stage": str}))
    write_table(run.stage / "stages.csv", stages.astype({"stage": str}))
    units = ("mm²", "µm²") if scaled else ("megapixel", "pixels")
    titles = {density: f"Objects a {units[0]} of tissue", size: f"Mean area, {units[1]}"}
    lines = {title: {str(d): (own, name) for d, own in stages.groupby("disease")} for name, title in titles.items()}
    return {"rows": stages.to_dict("records"), "titles": titles, "picture": by_stage(lines)}
