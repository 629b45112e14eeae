"""Charts, as data URLs. Colours are Okabe and Ito's, which colour-blind readers can tell apart."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from histoshift.report.page import data_url

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
_MOST_POINTS = 1500
_MOST_LABELLED = 12
_HISTOGRAM_BINS = 40


def panels(count: int, width: float = 4.8, height: float = 3.8, columns: int = 4) -> tuple[Figure, list[Any]]:
    """A figure with ``count`` axes, each of this size in inches, in at most ``columns`` columns."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")

    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def rendered(figure: Figure) -> str:
    """A figure as a data URL."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return data_url(buffer.getvalue(), "png")


def plain_text(name: str) -> str:
    """Keep a user's word from being read as mathematics, or hidden from a legend."""
    return " " + name.replace("$", r"\$")


def sample_rows(count: int) -> np.ndarray:
    """Few enough rows to draw."""
    return np.sort(np.random.default_rng(0).permutation(count)[:_MOST_POINTS])


def margin_histogram(classes: Sequence[str], margins: np.ndarray, called: np.ndarray, sure: np.ndarray) -> str:
    """The unadapted model's ``margins`` between two classes, coloured by the adapted one's calls.

    ``called`` has each row's class number, and ``sure`` marks the calls that are not uncertain.
    """
    figure, (panel,) = panels(1, 7.2, 3.0)
    groups = [margins[sure & (called == 0)], margins[~sure], margins[sure & (called == 1)]]
    names = [f"called{plain_text(classes[0])}", "uncertain", f"called{plain_text(classes[1])}"]
    edges = np.histogram_bin_edges(np.r_[margins, 0], _HISTOGRAM_BINS)

    panel.hist(groups, edges, stacked=True, color=[COLOURS[0], "#BBBBBB", COLOURS[1]], label=names)
    panel.axvline(0, color="black", linewidth=0.8, label="the source's boundary")
    panel.set(xlabel="the unadapted model's log-odds", ylabel="count")
    panel.locator_params(axis="y", integer=True)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return rendered(figure)


def learning_curves(history: pd.DataFrame) -> str:
    """Loss and the score by epoch, for training and, if there was any, validation."""
    measures = [name for name in history if name not in ("epoch", "kept") and not name.startswith("val_")]
    figure, axes = panels(len(measures), 4.2, 3.2)

    for panel, name in zip(axes, measures, strict=True):
        for column, label, colour in zip((name, f"val_{name}"), ("training", "validation"), COLOURS, strict=False):
            if column in history:
                panel.plot(history["epoch"], history[column], ".-", color=colour, label=label)
        panel.axvline(history["epoch"][history["kept"]].item(), color="grey", linestyle=":")
        panel.set(xlabel="epoch", ylabel=name)
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)

    axes[0].legend(frameon=False)
    return rendered(figure)


def confusion_grid(matrices: dict[str, np.ndarray], classes: Sequence[str]) -> str:
    """One confusion matrix a title, shaded by each true class's share."""
    side = min(6, 2 + 0.35 * len(classes))
    figure, axes = panels(len(matrices), side, side - 0.2)
    names = list(map(plain_text, classes))

    for panel, (title, counts) in zip(axes, matrices.items(), strict=True):
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        panel.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        panel.set(title=title, xlabel="called", ylabel="truly")
        if len(classes) <= _MOST_LABELLED:
            panel.set_xticks(range(len(names)), names, rotation=0 if len(names) == 2 else 90)
            panel.set_yticks(range(len(names)), names)
            for (row, column), count in np.ndenumerate(counts):
                ink = "w" if shares[row, column] > 0.5 else "k"
                panel.text(column, row, count, ha="center", va="center", color=ink)
    return rendered(figure)


def roc_curves(truth: np.ndarray, scores: dict[str, np.ndarray]) -> str:
    """One curve a title. ``truth`` marks the positives."""
    from sklearn.metrics import roc_curve

    figure, (panel,) = panels(1, 4.6, 4.2)
    for (title, values), colour, style in zip(scores.items(), COLOURS, ("-", "--"), strict=False):
        panel.plot(*roc_curve(truth, values)[:2], style, color=colour, label=title)
    panel.plot([0, 1], [0, 1], ":", color="grey")

    panel.set(xlabel="false positive rate (1 - specificity)", ylabel="true positive rate (recall)", aspect="equal")
    panel.legend(frameon=False, loc="lower right")
    return rendered(figure)
