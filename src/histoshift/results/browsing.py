"""What ``view`` needs of a classification's features: each image's nearest source images, and a queue to label."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import safetensors.numpy

from histoshift.classification.unfamiliar import POOR
from histoshift.io.arrays import pack
from histoshift.io.files import write_bytes
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.tables.sheets import read_sheet, write_table
from histoshift.methods.base import Adapter, group_means
from histoshift.methods.kernels import largest, unit_rows
from histoshift.methods.label_queue import most_useful
from histoshift.runs.folder import Run
from histoshift.runs.loading import inside, load_record

_MOST_SOURCES = 4000
_NEAREST = 3
_QUEUE = 200
_BLOCK = 4096
_TABLE = "sources.csv"
_FEATURES = "sources.safetensors"


@dataclass(frozen=True)
class Sources:
    """Some source images, by full path and label, and their features. They stay outside the model's folder."""

    table: pd.DataFrame
    features: np.ndarray

    @classmethod
    def of(cls, source: EmbeddedSet) -> Self:
        rows = np.unique(np.linspace(0, len(source) - 1, _MOST_SOURCES).astype(int))
        kept = source.subset(np.isin(np.arange(len(source)), rows))
        table = pd.DataFrame({"image": list(map(str, kept.paths)), "label": kept.column("label")})
        return cls(table, _of_images(kept).astype(np.float16))

    @classmethod
    def load(cls, run: Path) -> Self | None:
        if not (_FEATURES in load_record(run).outputs and (run / _FEATURES).exists() and (run / _TABLE).exists()):
            return None
        return cls(read_sheet(inside(run, _TABLE)), safetensors.numpy.load_file(inside(run, _FEATURES))["features"])


def write_browsing(
    run: Run,
    model: Adapter,
    sources: Sources | None,
    images: EmbeddedSet,
    table: pd.DataFrame,
    copies: np.ndarray,
    by_tile: np.ndarray | None,
) -> None:
    """Write ``queue.csv`` and, given ``sources``, ``nearest.csv``.

    Given probabilities ``by_tile``, an image is matched by the tile that is surest of its class: a focus, not the mean.
    """
    rows = _of_images(images)
    classes = model.classes_.tolist()

    askable = (table["known"] == "") & ~table["reason"].isin(POOR) & (images.column("split") != "test")
    usable = np.flatnonzero(askable & ~pd.Series(copies).duplicated())
    probabilities = table[[f"p_{name}" for name in classes]].to_numpy()
    queue = usable[most_useful(model, rows[usable], probabilities[usable], _QUEUE)] if len(usable) else usable
    write_table(run.draft / "queue.csv", table[["image"]].iloc[queue])

    if sources is None or not images.has_pixels:
        return
    if by_tile is not None:
        called = zip(images.tiles.by_image(), pd.Index(classes).get_indexer(table["label"]), strict=True)
        rows = images.tiles.values[[tiles[by_tile[tiles, code].argmax()] for tiles, code in called]]
    write_table(run.draft / _TABLE, sources.table)
    write_bytes(run.draft / _FEATURES, pack({"features": sources.features}))
    write_table(run.draft / "nearest.csv", table[["image"]].join(_nearest(rows, sources.features)))


def _nearest(rows: np.ndarray, sources: np.ndarray) -> pd.DataFrame:
    """For each row, the numbers from 1 of its nearest sources, nearest first."""
    centre = sources.mean(axis=0, dtype=np.float32)
    directions = unit_rows(sources - centre)

    blocks = []
    for start in range(0, len(rows), _BLOCK):
        cosines = (rows[start : start + _BLOCK] - centre) @ directions.T
        near = largest(cosines, min(_NEAREST, len(directions)))
        order = np.argsort(-np.take_along_axis(cosines, near, axis=1))
        blocks.append(np.take_along_axis(near, order, axis=1))
    return pd.DataFrame(np.vstack(blocks) + 1).rename(columns=lambda index: f"source_{index + 1}")


def _of_images(images: EmbeddedSet) -> np.ndarray:
    """The mean of each image's tiles."""
    tiles = images.tiles
    return tiles.values if len(tiles.owner) == len(images) else group_means(tiles.values, tiles.owner)
