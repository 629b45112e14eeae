"""For images that were cut into tiles: the table of tiles, heat maps, and tiles for QuPath."""

from typing import Any

import numpy as np
import pandas as pd
import shapely

from histoshift.classification.predictor import Predictor
from histoshift.errors import ImageError
from histoshift.features.tiles import read_tile
from histoshift.io.annotations.qupath import colour_of, feature, write_geojson
from histoshift.io.annotations.shapes import Outline
from histoshift.io.files import write_bytes
from histoshift.io.image_sets import EmbeddedSet
from histoshift.io.images.opening import open_slide
from histoshift.io.images.photos import encode_image, resize
from histoshift.io.tables.sheets import write_table
from histoshift.metrics.pooling import tile_heat
from histoshift.progress import track
from histoshift.report.overlays import heat_map
from histoshift.report.page import data_url, jpeg
from histoshift.results.file_names import output_names
from histoshift.runs.folder import Run

_SHOWN = 6
_SAMPLES = 6
_SIDE = 168


def write_tiles(
    run: Run, predictor: Predictor, images: EmbeddedSet, probabilities: np.ndarray
) -> list[tuple[str, str]]:
    """Given each tile's ``probabilities``, return the names and heat maps of the images with the hottest tiles."""
    names = images.column("image")
    boxes = images.tiles.extras["box"]
    labels = predictor.classifier.decide(probabilities)

    table = pd.DataFrame(boxes, columns=["x", "y", "width", "height"]).assign(label=labels)
    table.insert(0, "image", names[images.tiles.owner])
    table[[f"p_{name}" for name in predictor.classes]] = probabilities.round(6)
    write_table(run.draft / "tiles.csv", table)

    heat = tile_heat(probabilities, predictor.levels)
    by_image = images.tiles.by_image()
    hottest = set(np.argsort([-heat[rows].max() for rows in by_image])[:_SHOWN])
    stems = output_names(images)

    shown = []
    for image, rows in enumerate(track(by_image, "Drawing heat maps", len(images))):
        shapes = (_tile_feature(boxes[row], labels[row], probabilities[row], predictor.classes) for row in rows)
        write_geojson(run.draft / "tiles" / f"{stems[image]}.geojson", shapes)
        if not images.has_pixels:
            continue

        try:
            with open_slide(images.paths[image]) as slide:
                picture = encode_image(heat_map(slide, boxes[rows], heat[rows]), "JPEG")
        except ImageError as error:
            run.warn(f"No heat map for {names[image]}: {error}.")
            continue
        write_bytes(run.draft / "heatmaps" / f"{stems[image]}.jpg", picture)
        if image in hottest:
            shown.append((str(names[image]), data_url(picture, "jpeg")))
    return shown


def sample_tiles(images: EmbeddedSet) -> list[str]:
    """A few tiles as the encoder saw them, for checking two sites' scales by eye."""
    if not images.has_pixels:
        return []

    tiles = images.tiles
    pictures = []
    for row in np.random.default_rng(0).permutation(len(tiles.owner))[:_SAMPLES]:
        box = tiles.extras["box"][row]
        if "crop" in tiles.extras:
            box = _middle(box, tiles.extras["crop"][row])
        with open_slide(images.paths[tiles.owner[row]]) as slide:
            pixels = read_tile(slide, box, _SIDE)
        pictures.append(jpeg(resize(pixels, _SIDE, _SIDE)))
    return pictures


def _middle(box: np.ndarray, side: float) -> np.ndarray:
    """The square of this ``side`` in the middle of a box: one of the crops that a field was read as."""
    sides = np.minimum(box[2:], side)
    return np.r_[box[:2] + (box[2:] - sides) / 2, sides].astype(box.dtype)


def _tile_feature(box: np.ndarray, label: str, probabilities: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """One tile as QuPath imports it."""
    x, y, width, height = box
    outline = Outline(label, shapely.box(x, y, x + width, y + height))
    measurements = {f"p_{name}": chance for name, chance in zip(classes, probabilities, strict=True)}
    return feature(outline, colour_of(classes.index(label)), "tile", measurements)
