"""The report of ``adapt`` and ``predict``."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoshift.executor import imap
from histoshift.io.image_sets import ImageSet
from histoshift.report.page import thumbnail, write_report
from histoshift.runs.records import PredictRecord

_GALLERY = 12
_MOST_GALLERIES = 12
_MOST_ROWS = 200
_FIELDS = ["image", "label", "unadapted", "confidence", "flag", "reason"]


def write_classification_report(
    folder: Path,
    record: PredictRecord,
    images: ImageSet,
    table: pd.DataFrame,
    cases: pd.DataFrame | None,
    figures: dict[str, Any],
) -> None:
    """``table`` has the run's predictions for ``images``, and ``figures`` its pictures by name."""
    probabilities = table[[f"p_{name}" for name in record.classes]].to_numpy()
    called = table["label"].to_numpy()[:, None] == np.array(record.classes)
    table = table.assign(confidence=probabilities[called])

    changed = table[(table["label"] != table["unadapted"]) & (table["unadapted"] != "")]
    changed = changed.sort_values("confidence", ascending=False)

    write_report(
        folder,
        "classification",
        run=record,
        total=len(table),
        counts=table["label"].value_counts().to_dict(),
        unadapted=table["unadapted"].value_counts().drop("", errors="ignore").to_dict(),
        changed=changed[_FIELDS].head(_MOST_ROWS).to_dict("records"),
        changed_count=len(changed),
        galleries=_galleries(_groups_to_show(table, changed, record.classes), images),
        has_pictures=images.has_pixels,
        flags=table["flag"].value_counts().to_dict(),
        known=int((table["known"] == "yes").sum()),
        case_counts={} if cases is None else cases["label"].value_counts().to_dict(),
        mixed=[] if cases is None else _mixed(cases, record.classes).head(_MOST_ROWS).to_dict("records"),
        figures=figures,
    )


def _groups_to_show(table: pd.DataFrame, changed: pd.DataFrame, classes: list[str]) -> dict[str, pd.DataFrame]:
    groups = {"changed": changed.head(2 * _GALLERY)}
    for flag in ("uncertain", "unfamiliar"):
        groups[flag] = table[table["flag"] == flag].nsmallest(_GALLERY, "confidence")

    for name in classes[:_MOST_GALLERIES]:
        ranked = table[table["label"] == name].sort_values("confidence", ascending=False)
        spread = np.linspace(0, len(ranked) - 1, min(_GALLERY, len(ranked))).astype(int)
        groups[f"class {name}"] = ranked.iloc[spread]
    return groups


def _galleries(groups: dict[str, pd.DataFrame], images: ImageSet) -> dict[str, list[dict[str, Any]]]:
    """Each group's rows, with their thumbnails. An image that is in several groups is read once."""
    rows = sorted({row for group in groups.values() for row in group.index}) if images.has_pixels else []
    pictures = dict(zip(rows, imap(thumbnail, [images.paths[row] for row in rows]), strict=True))
    return {
        title: [entry | {"picture": pictures.get(row, "")} for row, entry in group[_FIELDS].to_dict("index").items()]
        for title, group in groups.items()
    }


def _mixed(cases: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """The cases whose images disagree."""
    return cases[cases[[f"n_{name}" for name in classes]].max(axis=1) < cases["images"]]
