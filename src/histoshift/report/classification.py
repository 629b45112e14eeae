"""The report of ``adapt`` and ``predict``."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from histoshift.executor import imap
from histoshift.io.image_sets import ImageSet
from histoshift.report.page import thumbnail, write_report

_GALLERY = 12
_MOST_GALLERIES = 12
_MOST_ROWS = 200


def write_classification_report(
    folder: Path,
    record: dict[str, Any],
    images: ImageSet,
    table: pd.DataFrame,
    cases: pd.DataFrame | None,
    figures: dict[str, Any],
) -> None:
    """``record`` is the run's ``run.json`` and ``table`` its predictions for ``images``."""
    classes = record["classes"]
    table = table.assign(
        confidence=table[[f"p_{name}" for name in classes]].to_numpy()[
            table["label"].to_numpy()[:, None] == np.array(classes)
        ]
    )
    changed = table[(table["label"] != table["unadapted"]) & (table["unadapted"] != "")].sort_values(
        "confidence", ascending=False
    )
    groups = {"changed": changed.head(2 * _GALLERY)}
    groups |= {
        flag: table[table["flag"] == flag].nsmallest(_GALLERY, "confidence") for flag in ("uncertain", "unfamiliar")
    }
    for name in classes[:_MOST_GALLERIES]:
        ranked = table[table["label"] == name].sort_values("confidence", ascending=False)
        groups[f"class {name}"] = ranked.iloc[np.linspace(0, len(ranked) - 1, min(_GALLERY, len(ranked))).astype(int)]
    paths = images.paths if images.has_pixels else []
    shown = sorted({row for group in groups.values() for row in group.index}) if paths else []
    pictures = dict(zip(shown, imap(thumbnail, [paths[row] for row in shown]), strict=True))
    fields = ["image", "label", "unadapted", "confidence", "flag", "reason"]
    galleries = {
        title: [entry | {"picture": pictures.get(row, "")} for row, entry in group[fields].to_dict("index").items()]
        for title, group in groups.items()
    }
    write_report(
        folder,
        "classification",
        run=record,
        total=len(table),
        counts=table["label"].value_counts().to_dict(),
        unadapted=table["unadapted"].value_counts().drop("", errors="ignore").to_dict(),
        changed=changed[fields].head(_MOST_ROWS).to_dict("records"),
        changed_count=len(changed),
        galleries=galleries,
        has_pictures=bool(pictures),
        flags=table["flag"].value_counts().to_dict(),
        known=int((table["known"] == "yes").sum()),
        case_counts={} if cases is None else cases["label"].value_counts().to_dict(),
        mixed=[] if cases is None else _mixed(cases, classes).head(_MOST_ROWS).to_dict("records"),
        figures=figures,
    )


def _mixed(cases: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    return cases[cases[[f"n_{name}" for name in classes]].max(axis=1) < cases["images"]]
