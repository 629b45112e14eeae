"""Find objects in an image of any size, holding only a few tiles and the outlines in memory."""

import copy
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
import shapely
from scipy.special import softmax

from histoshift.device import Device
from histoshift.executor import imap
from histoshift.histology.tissue import Tissue
from histoshift.io.annotations.shapes import paint, polygons_of, trace
from histoshift.io.images.slide import Slide
from histoshift.networks.inference import FastNetwork
from histoshift.progress import track
from histoshift.segmentation.scale import Scale
from histoshift.segmentation.segmenter import Network

_INNER = 704
_HALO = 32
_STRIDE = 16
_LARGEST_SPLIT = 16_000_000


@dataclass(frozen=True)
class Found:
    """An object: its class's number from 0, its outline, and the network's mean probability within it."""

    code: int
    shape: shapely.Polygon
    confidence: float


@dataclass(frozen=True)
class _Grid:
    """Tiles of ``width`` by ``height`` over an image whose ``extent`` is (width, height), all in working pixels."""

    extent: tuple[int, int]
    width: int
    height: int
    corners: list[tuple[int, int]]


class Finder:
    """Runs a trained network over tiles. Each tile's edge is thrown away, and its pieces are joined as polygons."""

    def __init__(self, net: Network, scale: Scale, device: Device) -> None:
        self.net = net
        self.scale = scale
        self.device = device
        self._building = threading.Lock()
        self._network = lru_cache(8)(lambda size: FastNetwork(copy.deepcopy(net), device, (*size[::-1], 3), batch=4))

    def find(self, slide: Slide, tissue: Tissue | None, name: str = "", shift: int = 0) -> list[Found]:
        """Outlines in the slide's own pixels, top to bottom. ``shift`` moves the tile grid, in working pixels."""
        shrink = self.scale.of_image(slide.mpp, slide.is_slide)
        grid = self._grid(slide, tissue, shrink, shift)

        pieces: list[Found] = []
        cores: list[shapely.Polygon] = []
        for corner, logits in self._logits(slide, grid, shrink, name):
            pieces += _pieces(logits[:-1], corner)
            cores += trace(logits[-1] > 0, corner)

        frame = shapely.box(0, 0, slide.width, slide.height)
        objects = []
        for found in self._objects(pieces, cores):
            shape = shapely.transform(_smoothed(found.shape), lambda xy: xy * shrink)
            parts = polygons_of(shapely.make_valid(shape) & frame)
            objects += [replace(found, shape=part) for part in parts if part.area >= self.scale.least_area * shrink**2]
        return sorted(objects, key=lambda found: found.shape.bounds[1::-1])

    def _grid(self, slide: Slide, tissue: Tissue | None, shrink: float, shift: int) -> _Grid:
        """A slide's tiles of bare glass are left out."""
        extent = math.ceil(slide.width / shrink), math.ceil(slide.height / shrink)
        width = self._inner(extent[0] + shift)
        height = self._inner(extent[1] + shift)
        if self.net.margin:
            width = height = max(width, height)

        corners = [(x, y) for y in range(-shift, extent[1], height) for x in range(-shift, extent[0], width)]
        if slide.is_slide and tissue:
            size = width * shrink, height * shrink
            corners = [(x, y) for x, y in corners if tissue.share((x * shrink, y * shrink, *size)) > 0]
        return _Grid(extent, width, height, corners)

    def _inner(self, length: int) -> int:
        """The side of equal tiles that cover ``length``, of a size that the network can take."""
        tiles = math.ceil(length / _INNER)
        side = math.ceil(length / tiles)
        # Unpadded convolutions turn 16 k + 188 pixels into 16 k + 4.
        return math.ceil(side / _STRIDE) * _STRIDE + (4 if self.net.margin else 0)

    def _logits(
        self, slide: Slide, grid: _Grid, shrink: float, name: str
    ) -> Iterator[tuple[tuple[int, int], np.ndarray]]:
        """Each tile's corner and logits. It is read with a border, which is cut off with whatever is past the image."""
        border = self.net.margin or _HALO
        size = grid.width + 2 * border, grid.height + 2 * border
        cut = border - self.net.margin

        def read(corner: tuple[int, int]) -> np.ndarray:
            box = (corner[0] - border) * shrink, (corner[1] - border) * shrink, size[0] * shrink, size[1] * shrink
            return slide.read(box, size, mirror=True)

        with self._building:
            network = self._network(size)
        outputs = track(network.map(imap(read, grid.corners, workers=1)), f"Segmenting {name}", len(grid.corners))
        for logits, (x, y) in zip(outputs, grid.corners, strict=True):
            width = min(grid.width, grid.extent[0] - x)
            height = min(grid.height, grid.extent[1] - y)
            yield (x, y), logits[:, cut : cut + height, cut : cut + width]

    def _objects(self, pieces: list[Found], cores: list[shapely.Polygon]) -> Iterator[Found]:
        """Join each class's pieces across the tiles' seams, and part the results by their cores."""
        least = self.scale.least_area
        seeds = shapely.STRtree([core for core in _joined(cores) if core.area >= least / 2])

        for code in sorted({piece.code for piece in pieces}):
            of_class = [piece for piece in pieces if piece.code == code]
            tree = shapely.STRtree([piece.shape for piece in of_class])
            for joined in _joined(list(tree.geometries)):
                if joined.area < least:
                    continue
                confidence = _mean_confidence([of_class[index] for index in tree.query(joined, "contains")])
                shape = _without_small_holes(joined, least)
                near = seeds.geometries[seeds.query(shape)]
                inside = [core for core in near if shape.contains(core.point_on_surface())]
                yield from (Found(code, part, confidence) for part in split_by_cores(shape, inside))


def split_by_cores(shape: shapely.Polygon, cores: list[shapely.Polygon]) -> list[shapely.Polygon]:
    """Part touching objects: each pixel goes to the nearest core."""
    left, top, right, bottom = map(int, shape.bounds)
    if len(cores) < 2 or (right - left) * (bottom - top) > _LARGEST_SPLIT:
        return [shape]

    inside, seeds = np.zeros((2, bottom - top, right - left), np.uint8)
    paint(inside, [shape], 1, (left, top), 1)
    paint(seeds, cores, 1, (left, top), 1)
    nearest = cv2.distanceTransformWithLabels(1 - seeds, cv2.DIST_L2, 5)[1] * inside
    return [part for label in range(1, nearest.max() + 1) for part in trace(nearest == label, (left, top))]


def _mean_confidence(pieces: list[Found]) -> float:
    return float(np.average([piece.confidence for piece in pieces], weights=[piece.shape.area for piece in pieces]))


def _without_small_holes(shape: shapely.Polygon, least_area: float) -> shapely.Polygon:
    holes = [ring for ring in shape.interiors if shapely.Polygon(ring).area >= least_area]
    return shapely.Polygon(shape.exterior, holes)


def _pieces(logits: np.ndarray, corner: tuple[int, int]) -> Iterator[Found]:
    best = logits.max(axis=0)
    for code in range(1, len(logits)):
        mask = logits[code] == best
        for shape in trace(mask, corner):
            left, top, right, bottom = (np.array(shape.bounds) - corner * 2).astype(int)
            near = logits[:, top:bottom, left:right][:, mask[top:bottom, left:right]]
            yield Found(code - 1, shape, float(softmax(near, axis=0)[code].mean()))


def _joined(shapes: list[shapely.Polygon]) -> list[shapely.Polygon]:
    return polygons_of(shapely.disjoint_subset_union_all(shapes)) if shapes else []


def _smoothed(shape: shapely.Polygon) -> shapely.Polygon:
    """Half a pixel of smoothing takes off the staircase."""

    def midpoints(ring: shapely.LinearRing) -> np.ndarray:
        points = shapely.get_coordinates(shapely.remove_repeated_points(shapely.segmentize(ring, 1)))
        return (points[:-1] + points[1:]) / 2

    return shapely.Polygon(midpoints(shape.exterior), list(map(midpoints, shape.interiors))).simplify(0.2)
