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


def site_map(classes: Sequence[str], in_target: np.ndarray, start: View, end: View, scores: np.ndarray) -> str:
    """Both sites in two dimensions, as the encoder sees them and as the adapted classifier does.

    ``start`` and ``end`` are each row's features and class before and after. ``scores`` are the adapted classifier's.
    """
    figure, (before, after) = panels(2)

    before.set(title="Before adaptation", xlabel="first component of the features", ylabel="second component")
    _scatter_sites(before, _principal(start[0]), start[1], in_target, classes)

    features, codes = end
    if len(classes) == 2:
        points = _margin_and_spread(features, 2 * in_target + codes, scores)
        after.axvline(0, color="grey", linewidth=0.8)
        direction = f"←{plain_text(classes[0])}     score    {plain_text(classes[1])} →"
        after.set(xlabel=direction, ylabel="variation within a class")
    else:
        points = _principal(scores)
        after.set(xlabel="first component of the scores", ylabel="second component")
    after.set(title="After adaptation")
    _scatter_sites(after, points, codes, in_target, classes)

    if len(classes) <= len(COLOURS):
        figure.legend(*before.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return rendered(figure)


def _margin_and_spread(features: np.ndarray, groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each row's margin between two classes, and its place along the main variation within the ``groups``."""
    centred = features.copy()
    for group in np.unique(groups):
        centred[groups == group] -= features[groups == group].mean(axis=0)
    return np.column_stack([scores[:, 1] - scores[:, 0], _principal(centred)[:, 0]])


def _scatter_sites(
    panel: Any, points: np.ndarray, codes: np.ndarray, in_target: np.ndarray, classes: Sequence[str]
) -> None:
    """Pale dots for the source and crosses for the target, coloured by the class's number in ``codes``."""
    panel.set(xticks=[], yticks=[])
    for is_target in (False, True):
        site = "target" if is_target else "source"
        style = {"marker": "x", "linewidths": 0.8} if is_target else {"alpha": 0.25, "linewidths": 0}
        for code, name in enumerate(classes):
            chosen = points[(in_target == is_target) & (codes == code)]
            colour = COLOURS[code % len(COLOURS)]
            panel.scatter(*chosen.T, s=16, color=colour, label=f"{site}:{plain_text(name)}", **style)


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
