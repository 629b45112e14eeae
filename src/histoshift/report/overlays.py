"""Pictures of outlines and heat maps on their tissue."""

from pathlib import Path

import cv2
import numpy as np
import shapely

from histoshift.io.annotations.qupath import colour_of
from histoshift.io.annotations.reading import read_outlines
from histoshift.io.annotations.shapes import Outline
from histoshift.io.images.opening import open_slide
from histoshift.io.images.slide import Slide
from histoshift.report.page import jpeg

_WHOLE_SIDE = 900
_DETAIL_SIDE = 168
_MOST_DETAILS = 6
_CROWDED = 60
_FILTER_SIDE = 120
#: OpenCV draws at fractions of a pixel from integers that are shifted by this many bits.
_FRACTION_BITS = 4
_BLUE = np.array([0, 114, 178])
_ORANGE = np.array([255, 110, 0])


def outline_pictures(slide: Slide, outlines: list[Outline], classes: list[str]) -> list[str]:
    """The whole image with its outlines and then, if it is large, close views of a few objects."""
    whole = slide.overview(_WHOLE_SIDE)
    draw_outlines(whole, outlines, classes, (0.0, 0.0), slide.width / whole.shape[1])
    if max(slide.width, slide.height) <= 2 * _WHOLE_SIDE:
        return [jpeg(whole)]

    chosen = outlines[:: max(1, len(outlines) // _MOST_DETAILS)][:_MOST_DETAILS]
    return [jpeg(whole), *(jpeg(_close_view(slide, shape, outlines, classes)) for _, shape in chosen)]


def _close_view(slide: Slide, shape: shapely.Geometry, outlines: list[Outline], classes: list[str]) -> np.ndarray:
    """A square twice as wide as one object."""
    left, top, right, bottom = shape.bounds
    side = 2 * max(right - left, bottom - top)
    corner = (left + right - side) / 2, (top + bottom - side) / 2

    pixels = slide.read((*corner, side, side), (_DETAIL_SIDE, _DETAIL_SIDE))
    draw_outlines(pixels, outlines, classes, corner, side / _DETAIL_SIDE)
    return pixels


def draw_outlines(
    pixels: np.ndarray, outlines: list[Outline], classes: list[str], corner: tuple[float, float], scale: float
) -> None:
    """``pixels`` start at ``corner`` and are ``scale`` wide. Other ``classes`` share one more colour."""
    thickness = 1 if len(outlines) > _CROWDED else 2
    for name in {name for name, _ in outlines}:
        shapes = [shape for label, shape in outlines if label == name]
        points, ring_of = shapely.get_coordinates(shapely.get_rings(shapely.get_parts(shapes)), return_index=True)
        shifted = np.round(2**_FRACTION_BITS * ((points - corner) / scale - 0.5)).astype(np.int32)
        rings = np.split(shifted, np.flatnonzero(np.diff(ring_of)) + 1)

        colour = colour_of(classes.index(name) if name in classes else len(classes))
        cv2.polylines(pixels, rings, True, colour, thickness, cv2.LINE_AA, _FRACTION_BITS)


def saved_outline_pictures(image: Path, geojson: Path, classes: list[str]) -> list[str]:
    with open_slide(image) as slide:
        return outline_pictures(slide, read_outlines(geojson, slide), classes)


def heat_map(slide: Slide, boxes: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The whole image, tinted by the ``heat`` of each tile in ``boxes``."""
    whole = slide.overview(_WHOLE_SIDE)
    return tinted(whole, boxes, heat, (0, 0), slide.width / whole.shape[1])


def tinted(
    pixels: np.ndarray, boxes: np.ndarray, heat: np.ndarray, corner: tuple[int, int], scale: float
) -> np.ndarray:
    """Part of an image in grey, with each tile tinted from blue at 0 to orange at 1."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, axis=2)
    size = grey.shape[1::-1]
    starts = ((boxes[:, :2] - corner) / scale).clip(0, size).astype(int)
    ends = np.ceil((boxes[:, :2] + boxes[:, 2:] - corner) / scale).clip(0, size).astype(int)
    visible = np.flatnonzero((ends > starts).all(axis=1))

    tint = grey.copy()
    for index in visible[np.argsort(heat[visible])]:
        left, top = starts[index]
        right, bottom = ends[index]
        tint[top:bottom, left:right] = (1 - heat[index]) * _BLUE + heat[index] * _ORANGE
    return cv2.addWeighted(grey, 0.55, tint, 0.45, 0)


def filter_strip(maps: np.ndarray) -> str:
    """Filters' responses side by side, each scaled to its own range."""
    framed = []
    for response in maps:
        scaled = (255 * response / max(response.max(), 1e-12)).astype(np.uint8)
        enlarged = cv2.resize(scaled, (_FILTER_SIDE, _FILTER_SIDE), interpolation=cv2.INTER_NEAREST)
        framed.append(np.pad(enlarged, 2, constant_values=255))
    return jpeg(np.hstack(framed))


def glow(pixels: np.ndarray, heat: np.ndarray) -> str:
    """An image above itself in grey, tinted orange where ``heat`` nears 1."""
    size = _DETAIL_SIDE, _DETAIL_SIDE
    pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None]

    weight = 0.7 * cv2.resize(heat, size)[..., None]
    glowing = (1 - weight) * grey + weight * _ORANGE
    return jpeg(np.vstack([pixels, glowing.astype(np.uint8)]))
