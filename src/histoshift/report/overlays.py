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

_WHOLE, _DETAIL, _DETAILS, _CROWDED = 900, 168, 6, 60


def outline_pictures(slide: Slide, outlines: list[Outline], classes: list[str]) -> list[str]:
    """The whole image with its outlines and then, if it is large, close views of a few objects."""
    whole = slide.overview(_WHOLE)
    views = [(whole, (0.0, 0.0), slide.width / whole.shape[1])]
    if max(slide.width, slide.height) > 2 * _WHOLE:
        for _, shape in outlines[:: max(1, len(outlines) // _DETAILS)][:_DETAILS]:
            x0, y0, x1, y1 = shape.bounds
            side = 2 * max(x1 - x0, y1 - y0)
            corner = (x0 + x1 - side) / 2, (y0 + y1 - side) / 2
            views.append((slide.read((*corner, side, side), (_DETAIL, _DETAIL)), corner, side / _DETAIL))
    for pixels, corner, scale in views:
        draw_outlines(pixels, outlines, classes, corner, scale)
    return [jpeg(pixels) for pixels, _, _ in views]


def draw_outlines(
    pixels: np.ndarray, outlines: list[Outline], classes: list[str], corner: tuple[float, float], scale: float
) -> None:
    """``pixels`` start at ``corner`` and are ``scale`` wide. Other ``classes`` share one more colour."""
    for name in {name for name, _ in outlines}:
        rings = shapely.get_rings(shapely.get_parts([shape for own, shape in outlines if own == name]))
        points, ring = shapely.get_coordinates(rings, return_index=True)
        fine = np.round(16 * ((points - corner) / scale - 0.5)).astype(np.int32)
        colour = colour_of(classes.index(name) if name in classes else len(classes))
        cv2.polylines(
            pixels,
            np.split(fine, np.flatnonzero(np.diff(ring)) + 1),
            True,
            colour,
            1 if len(outlines) > _CROWDED else 2,
            cv2.LINE_AA,
            4,
        )


def saved_outline_pictures(image: Path, geojson: Path, classes: list[str]) -> list[str]:
    with open_slide(image) as slide:
        return outline_pictures(slide, read_outlines(geojson, slide), classes)


def heat_map(slide: Slide, boxes: np.ndarray, heat: np.ndarray) -> np.ndarray:
    whole = slide.overview(_WHOLE)
    return tinted(whole, boxes, heat, (0, 0), slide.width / whole.shape[1])


def tinted(
    pixels: np.ndarray, boxes: np.ndarray, heat: np.ndarray, corner: tuple[int, int], scale: float
) -> np.ndarray:
    """Part of an image in grey, with each tile tinted from blue at 0 to orange at 1."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None].repeat(3, axis=2)
    starts, ends = (boxes[:, :2] - corner) / scale, (boxes[:, :2] + boxes[:, 2:] - corner) / scale
    starts, ends = (edge.clip(0, grey.shape[1::-1]).astype(int) for edge in (starts, np.ceil(ends)))
    tint, seen = grey.copy(), np.flatnonzero((ends > starts).all(axis=1))
    for index in seen[np.argsort(heat[seen])]:
        colour = (1 - heat[index]) * np.array([0, 114, 178]) + heat[index] * np.array([255, 110, 0])
        tint[starts[index, 1] : ends[index, 1], starts[index, 0] : ends[index, 0]] = colour
    return cv2.addWeighted(grey, 0.55, tint, 0.45, 0)


def filter_strip(maps: np.ndarray) -> str:
    """Filters' responses side by side, each scaled to its own range."""
    scaled = ((255 * one / max(one.max(), 1e-12)).astype(np.uint8) for one in maps)
    return jpeg(
        np.hstack(
            [
                np.pad(cv2.resize(one, (120, 120), interpolation=cv2.INTER_NEAREST), 2, constant_values=255)
                for one in scaled
            ]
        )
    )


def glow(pixels: np.ndarray, heat: np.ndarray) -> str:
    """An image beside itself in grey, tinted orange where ``heat`` nears 1."""
    pixels = cv2.resize(pixels, (_DETAIL, _DETAIL), interpolation=cv2.INTER_AREA)
    weight = 0.7 * cv2.resize(heat, (_DETAIL, _DETAIL))[..., None]
    tinted = (1 - weight) * cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)[..., None] + weight * np.array([255, 110, 0])
    return jpeg(np.vstack([pixels, tinted.astype(np.uint8)]))
