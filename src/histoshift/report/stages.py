"""Pictures of a study's stages."""

from typing import Any

import cv2
import numpy as np
import pandas as pd

from histoshift.io.annotations.qupath import colour_of
from histoshift.report.figures import COLOURS, panels, plain_text, rendered
from histoshift.report.page import jpeg

_SIDE = 168
_DICE_LINES = {"this model": "dice", "healthy model": "dice_before", "painting everything": "all_foreground_dice"}


def by_stage(charts: dict[str, dict[str, tuple[pd.DataFrame, str]]]) -> str:
    """One chart a title, with one line a label: a table with an ordered ``stage``, and the column to draw from it.

    That column's interval is in ``<column>_low`` and ``<column>_high``.
    """
    figure, axes = panels(len(charts), columns=2)
    for panel, (title, lines) in zip(axes, charts.items(), strict=True):
        for index, (label, (table, column)) in enumerate(lines.items()):
            colour = COLOURS[index % len(COLOURS)]
            place = table["stage"].cat.codes + 0.04 * index
            value, low, high = (table[column + end].astype(float) for end in ("", "_low", "_high"))
            panel.plot(place, value, "osD^"[index % 4] + "-", color=colour, label=plain_text(label))
            panel.vlines(place, low, high, color=colour)

        names = list(map(plain_text, table["stage"].cat.categories))
        panel.set_xticks(range(len(names)), names, rotation=45 * (len("".join(names)) > 45))
        panel.set(title=plain_text(title), xlabel="stage")
        if any(lines):
            panel.legend(frameon=False)
    return rendered(figure)


def patch_picture(pixels: np.ndarray, classes: np.ndarray) -> str:
    """A patch with the edges of its mask, which may be smaller by a margin."""
    margin = (len(pixels) - len(classes)) // 2
    under_mask = pixels[margin : margin + len(classes), margin : margin + len(classes)]
    shown = cv2.resize(under_mask, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    mask = cv2.resize(classes, (_SIDE, _SIDE), interpolation=cv2.INTER_NEAREST)

    for code in np.unique(mask[mask > 0]):
        edges = cv2.findContours((mask == code).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
        cv2.drawContours(shown, edges, -1, colour_of(int(code) - 1), 2, cv2.LINE_AA)
    return jpeg(shown)


def dice_by_stage(rows: list[dict[str, Any]], order: list[str]) -> str:
    """The paper's Figure 4: one chart a disease. ``order`` is that of the rows' stages."""
    table = pd.json_normalize(rows, sep="_").rename(columns=lambda name: name.removesuffix("_value"))
    table["stage"] = pd.Categorical(table["stage"], order, ordered=True)
    charts = {
        f"Dice {disease}": {label: (stages, column) for label, column in _DICE_LINES.items() if column in stages}
        for disease, stages in table.groupby("disease")
    }
    return by_stage(charts)
