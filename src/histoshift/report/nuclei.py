"""Pictures of how nuclei were found and clustered."""

import cv2
import numpy as np
import pandas as pd

from histoshift.histology.nuclei import Separation, contours
from histoshift.io.annotations.qupath import colour_of
from histoshift.report.figures import COLOURS, panels, rendered, sample_rows
from histoshift.report.page import jpeg

_SIDE = 336


def separation_figures(pixels: np.ndarray, separation: Separation) -> list[tuple[str, str]]:
    """The paper's Figure 3, carried on to the outlines."""
    colours = np.random.default_rng(0).integers(70, 256, (separation.labels.max() + 1, 3), np.uint8)
    colours[0] = 0

    zoom = _SIDE / max(pixels.shape[:2])
    views = [pixels, separation.haematoxylin, 255 * separation.dark, colours[separation.labels], pixels]
    views = [cv2.resize(view, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR) for view in views]

    rings = [np.round(ring * zoom).astype(np.int32) for ring in contours(separation.labels)]
    cv2.polylines(views[-1], rings, True, colour_of(0), 1, cv2.LINE_AA)

    titles = "The image", "Haematoxylin", "Threshold", "Watershed", "Outlines"
    return list(zip(titles, map(jpeg, views), strict=True))


def cluster_scatter(table: pd.DataFrame) -> str:
    """Each patch's nuclei, by their number and their area, coloured by its ``label``."""
    figure, (panel,) = panels(1, 5.6, 4)
    groups = table.iloc[sample_rows(len(table))].groupby("label")
    for (name, patches), colour, marker in zip(groups, COLOURS, "o^x", strict=False):
        percent = 100 * patches["share"]
        panel.scatter(patches["per_mm2"], percent, s=12, color=colour, marker=marker, alpha=0.6, label=name)

    panel.set(xlabel="nuclei a mm²", ylabel="area of nuclei, %")
    panel.legend(frameon=False)
    return rendered(figure)
