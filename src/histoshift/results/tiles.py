"""For images that were cut into tiles: the table of tiles, heat maps, and tiles for QuPath."""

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

_SHOWN, _SAMPLES, _SIDE = 6, 6, 168


def write_tiles(
    run: Run, predictor: Predictor, images: EmbeddedSet, probabilities: np.ndarray
) -> list[tuple[str, str]]:
    """Given each tile's ``probabilities``, return the names and heat maps of the images with the hottest tiles."""
    tiles, classes, boxes = images.tiles, predictor.classes, images.tiles.extras["box"]
    labels, columns = predictor.classifier.decide(probabilities), [f"p_{name}" for name in classes]
    table = pd.DataFrame(boxes, columns=["x", "y", "width", "height"]).assign(label=labels)
    table.insert(0, "image", images.column("image")[tiles.owner])
    table[columns] = probabilities.round(6)
    write_table(run.draft / "tiles.csv", table)
    heat = tile_heat(probabilities, predictor.levels)
    groups, stems, paths, maps = tiles.by_image(), output_names(images), images.paths, []
    hottest = set(np.argsort([-heat[rows].max() for rows in groups])[:_SHOWN])
    for index, rows in enumerate(track(groups, "Drawing heat maps", len(groups))):
        features = (
            feature(
                Outline(labels[row], shapely.box(*boxes[row, :2], *boxes[row, :2] + boxes[row, 2:])),
                colour_of(classes.index(labels[row])),
                "tile",
                dict(zip(columns, probabilities[row], strict=True)),
            )
            for row in rows
        )
        write_geojson(run.draft / "tiles" / f"{stems[index]}.geojson", features)
        if images.has_pixels:
            try:
                with open_slide(paths[index]) as slide:
                    picture = encode_image(heat_map(slide, boxes[rows], heat[rows]), "JPEG")
            except ImageError as error:
                run.warn(f"No heat map for {table['image'][rows[0]]}: {error}.")
                continue
            write_bytes(run.draft / "heatmaps" / f"{stems[index]}.jpg", picture)
            maps += [(table["image"][rows[0]], data_url(picture, "jpeg"))] if index in hottest else []
    return maps


def sample_tiles(images: EmbeddedSet) -> list[str]:
    """A few tiles as the encoder saw them, for checking two sites' scales by eye."""
    tiles, paths, pictures = images.tiles, images.paths, []
    for row in np.random.default_rng(0).permutation(len(tiles.owner))[: _SAMPLES * images.has_pixels]:
        with open_slide(paths[tiles.owner[row]]) as slide:
            pixels = resize(read_tile(slide, tiles.extras["box"][row], _SIDE), _SIDE, _SIDE)
        pictures.append(jpeg(pixels))
    return pictures
