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
View = tuple[np.ndarray, np.ndarray]


def panels(count: int, width: float = 4.8, height: float = 3.8, columns: int = 4) -> tuple[Figure, list[Any]]:
    """A figure with ``count`` axes."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(width * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, index + 1) for index in range(count)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def rendered(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return data_url(buffer.getvalue(), "png")


def plain_text(name: str) -> str:
    """Keep a user's word from being read as mathematics, or hidden from a legend."""
    return " " + name.replace("$", r"\$")


def sample_rows(count: int) -> np.ndarray:
    """Few enough rows to draw."""
    return np.sort(np.random.default_rng(0).permutation(count)[:_MOST_POINTS])


def site_map(classes: Sequence[str], in_target: np.ndarray, start: View, end: View, scores: np.ndarray) -> str:
    """Both sites in two dimensions, as the encoder sees them and as the adapted classifier does.

    ``start`` and ``end`` are each row's features and class before and after. ``scores`` are the adapted classifier's.
    """
    features, codes = end[0], (start[1], end[1])
    figure, axes = panels(2)
    if len(classes) == 2:
        margin = scores[:, 1] - scores[:, 0]
        groups = 2 * in_target + codes[1]
        rest = features.copy()
        for group in np.unique(groups):
            rest[groups == group] -= features[groups == group].mean(axis=0)
        after = np.column_stack([margin, _principal(rest)[:, 0]])
        axes[1].axvline(0, color="grey", linewidth=0.8)
        direction = f"←{plain_text(classes[0])}     score    {plain_text(classes[1])} →"
        axes[1].set(xlabel=direction, ylabel="variation within a class")
    else:
        after = _principal(scores)
        axes[1].set(xlabel="first component of the scores", ylabel="second component")
    axes[0].set(xlabel="first component of the features", ylabel="second component")
    titles = ("Before adaptation", "After adaptation")
    for panel, points, labels, title in zip(axes, (_principal(start[0]), after), codes, titles, strict=True):
        panel.set(title=title, xticks=[], yticks=[])
        for target in (False, True):
            for code, name in enumerate(classes):
                chosen = points[(in_target == target) & (labels == code)]
                style = {"marker": "x", "linewidths": 0.8} if target else {"alpha": 0.25, "linewidths": 0}
                label = f"{'target' if target else 'source'}:{plain_text(name)}"
                panel.scatter(*chosen.T, s=16, color=COLOURS[code % len(COLOURS)], label=label, **style)
    if len(classes) <= len(COLOURS):
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return rendered(figure)


def _principal(rows: np.ndarray) -> np.ndarray:
    """The first two principal components, by subspace iteration."""
    centred = rows - rows.mean(axis=0)
    basis = np.random.default_rng(0).normal(size=(len(rows), 8)).astype(rows.dtype)
    for _ in range(5):
        basis = np.linalg.qr(centred @ (centred.T @ basis))[0]
    directions = np.linalg.svd(basis.T @ centred, full_matrices=False)[2][:2]
    return np.pad(centred @ directions.T, ((0, 0), (0, 2 - len(directions))))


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
                panel.text(
                    column, row, count, ha="center", va="center", color="w" if shares[row, column] > 0.5 else "k"
                )
    return rendered(figure)


def roc_curves(truth: np.ndarray, scores: dict[str, np.ndarray]) -> str:
    """One curve a title. ``truth`` marks the positives."""
    from sklearn.metrics import roc_curve

    figure, (panel,) = panels(1, 4.6, 4.2)
    for (title, own), colour, style in zip(scores.items(), COLOURS, ("-", "--"), strict=False):
        panel.plot(*roc_curve(truth, own)[:2], style, color=colour, label=title)
    panel.plot([0, 1], [0, 1], ":", color="grey")
    panel.set(xlabel="false positive rate (1 - specificity)", ylabel="true positive rate (recall)", aspect="equal")
    panel.legend(frameon=False, loc="lower right")
    return rendered(figure)
