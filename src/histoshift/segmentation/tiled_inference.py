"""Find objects in an image of any size, holding only a few tiles and the outlines in memory."""

import copy
import threading
from collections.abc import Iterator
from dataclasses import dataclass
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
from histoshift.networks.unet import OriginalUNet, UNet
from histoshift.progress import track
from histoshift.segmentation.scale import Scale

_INNER, _HALO, _STRIDE = 704, 32, 16
_LARGEST_SPLIT = 16_000_000


@dataclass(frozen=True)
class Found:
    """An object: its class's number from 0, its outline, and the network's mean probability within it."""

    code: int
    shape: shapely.Polygon
    confidence: float


class Finder:
    """Runs a trained network over tiles. Each tile's edge is thrown away, and its pieces are joined as polygons."""

    def __init__(self, net: UNet | OriginalUNet, scale: Scale, device: Device) -> None:
        self.net, self.scale, self.device = net, scale, device
        self._building = threading.Lock()
        self._network = lru_cache(8)(lambda size: FastNetwork(copy.deepcopy(net), device, (*size[::-1], 3), batch=4))

    def find(self, slide: Slide, tissue: Tissue | None, name: str = "", shift: int = 0) -> list[Found]:
        """Outlines in the slide's own pixels, top to bottom. ``shift`` moves the tile grid, in working pixels."""
        step = self.scale.of_image(slide.mpp, slide.is_slide)
        extent = [int(np.ceil(length / step)) for length in (slide.width, slide.height)]
        wide, tall = (self._inner(length + shift) for length in extent)
        if self.net.margin:
            wide = tall = max(wide, tall)
        corners = [(x, y) for y in range(-shift, extent[1], tall) for x in range(-shift, extent[0], wide)]
        if slide.is_slide and tissue:
            corners = [(x, y) for x, y in corners if tissue.share((x * step, y * step, wide * step, tall * step)) > 0]
        border = self.net.margin or _HALO
        size, cut = (wide + 2 * border, tall + 2 * border), border - self.net.margin

        def read(corner: tuple[int, int]) -> np.ndarray:
            box = (corner[0] - border) * step, (corner[1] - border) * step, size[0] * step, size[1] * step
            return slide.read(box, size, mirror=True)

        with self._building:
            network = self._network(size)
        outputs = network.map(imap(read, corners, workers=1))
        pieces: list[Found] = []
        cores: list[shapely.Polygon] = []
        for logits, corner in zip(track(outputs, f"Segmenting {name}", len(corners)), corners, strict=True):
            inner = logits[
                :, cut : cut + min(tall, extent[1] - corner[1]), cut : cut + min(wide, extent[0] - corner[0])
            ]
            pieces += _pieces(inner[:-1], corner)
            cores += trace(inner[-1] > 0, corner)
        frame, found = shapely.box(0, 0, slide.width, slide.height), []
        for one in self._objects(pieces, cores):
            # Half a pixel of smoothing takes off the staircase.
            shape = shapely.transform(_smoothed(one.shape), lambda xy: xy * step)
            found += [
                Found(one.code, part, one.confidence)
                for part in polygons_of(shapely.make_valid(shape) & frame)
                if part.area >= self.scale.least_area * step**2
            ]
        return sorted(found, key=lambda one: one.shape.bounds[1::-1])

    def _inner(self, length: int) -> int:
        """The side of equal tiles that cover ``length``, of a size that the network can take."""
        side = -(-length // -(-length // _INNER))
        # Unpadded convolutions turn 16 k + 188 pixels into 16 k + 4.
        return -(-side // _STRIDE) * _STRIDE + (4 if self.net.margin else 0)

    def _objects(self, pieces: list[Found], cores: list[shapely.Polygon]) -> Iterator[Found]:
        least = self.scale.least_area
        seeds = shapely.STRtree([core for core in _joined(cores) if core.area >= least / 2])
        for code in sorted({piece.code for piece in pieces}):
            own = [piece for piece in pieces if piece.code == code]
            tree = shapely.STRtree([piece.shape for piece in own])
            for shape in _joined(list(tree.geometries)):
                if shape.area < least:
                    continue
                parts = [own[i] for i in tree.query(shape, "contains")]
                confidence = float(np.average([p.confidence for p in parts], weights=[p.shape.area for p in parts]))
                shape = shapely.Polygon(
                    shape.exterior, [h for h in shape.interiors if shapely.Polygon(h).area >= least]
                )
                inside = [
                    core for core in seeds.geometries[seeds.query(shape)] if shape.contains(core.point_on_surface())
                ]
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
    def midpoints(ring: shapely.LinearRing) -> np.ndarray:
        points = shapely.get_coordinates(shapely.remove_repeated_points(shapely.segmentize(ring, 1)))
        return (points[:-1] + points[1:]) / 2

    return shapely.Polygon(midpoints(shape.exterior), list(map(midpoints, shape.interiors))).simplify(0.2)
