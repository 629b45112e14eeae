"""A model's own masks of a stage's patches, in the form that training takes."""

import copy
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import softmax

from histoshift.device import Device
from histoshift.networks.inference import FastNetwork
from histoshift.progress import track
from histoshift.segmentation.segmenter import Network
from histoshift.segmentation.windows import KNOWN, LEFT_OUT, Window

_EDGE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
_STRIDE = 16
_LEAST_FOUND = 0.9


@dataclass(frozen=True)
class Guess:
    """Each pixel's class, whether it is in a core, and the class's probability; and the centres of the objects."""

    classes: np.ndarray
    cores: np.ndarray
    confidence: np.ndarray
    centres: np.ndarray

    @property
    def is_empty(self) -> bool:
        return not len(self.centres)

    def window(self, pixels: np.ndarray, least_confidence: tuple[float, float]) -> Window:
        """Background and objects less sure than these two, and any margin that has no label, are left out.

        Doubt within 3 pixels of sure ground of its own class is an edge, and counts. Otherwise objects would creep
        outwards round by round. A doubtful crack across an object has no such ground, and so can heal.
        """
        objects = self.classes > 0
        sure = self.confidence >= np.take(least_confidence, objects)
        near = (cv2.dilate((sure & side).view(np.uint8), _EDGE) for side in (objects, ~objects))
        status = np.where(np.where(objects, *near), KNOWN, LEFT_OUT)

        margin = (len(pixels) - len(self.classes)) // 2
        truth = np.dstack([self.classes, self.cores, status]).astype(np.uint8)
        truth = np.pad(truth, [(margin, margin), (margin, margin), (0, 0)])
        return Window(pixels, truth, self.centres + margin, np.full((1, 2), len(pixels) / 2))


def guess(
    net: Network,
    patches: list[np.ndarray],
    least_area: float,
    device: Device,
    zooms: tuple[float, ...] = (1.0,),
    flipped: bool = False,
) -> list[Guess]:
    """Segment the patches or, if ``flipped``, their mirror images. Specks under ``least_area`` are background.

    The logits are the mean over views at each of the ``zooms``. A view that finds clearly less than the first has
    objects too small to see, and would teach the model to lose them, so it is dropped.
    An unpadded network sees only its own size.
    """
    direction = -1 if flipped else 1
    patches = [patch[:, ::direction] for patch in patches]
    zooms = (1.0,) if net.margin else zooms
    views = [_view(net, patches, zoom, turns, device) for turns, zoom in enumerate(zooms)]

    areas = [np.mean([_foreground(logits) for logits in view]) for view in views]
    usable = [view for view, area in zip(views, areas, strict=True) if area >= _LEAST_FOUND * areas[0]]
    side = len(patches[0]) - 2 * net.margin

    def mean(of_patch: tuple[np.ndarray, ...]) -> np.ndarray:
        full_size = [[_scaled(plane, side, cv2.INTER_LINEAR) for plane in logits] for logits in of_patch]
        return np.mean(full_size, axis=0)[..., ::direction]

    return [_read(mean(of_patch), least_area) for of_patch in zip(*usable, strict=True)]


def _view(net: Network, patches: list[np.ndarray], zoom: float, turns: int, device: Device) -> list[np.ndarray]:
    """Each patch's logits, when it is zoomed and given some quarter ``turns``. They are turned back again."""
    side = len(patches[0])
    if zoom != 1:
        side = _STRIDE * max(1, round(zoom * side / _STRIDE))

    seen = (np.rot90(_scaled(patch, side, cv2.INTER_AREA), turns) for patch in patches)
    outputs = FastNetwork(copy.deepcopy(net), device, (side, side, 3), batch=8).map(seen)
    return [np.rot90(logits, -turns, (1, 2)) for logits in track(outputs, "Labelling patches", len(patches))]


def _foreground(logits: np.ndarray) -> float:
    return np.mean(logits[1:-1].max(axis=0) > logits[0])


def _scaled(image: np.ndarray, side: int, method: int) -> np.ndarray:
    return cv2.resize(image, (side, side), interpolation=method)


def _read(logits: np.ndarray, least_area: float) -> Guess:
    chances = softmax(logits[:-1], axis=0)
    classes = chances.argmax(axis=0).astype(np.uint8, order="C")

    _, numbers, facts, centres = cv2.connectedComponentsWithStats(classes)
    large = facts[:, cv2.CC_STAT_AREA] >= least_area
    classes *= large[numbers]

    confidence = np.take_along_axis(chances, classes[None], axis=0)[0].astype(np.float16)
    return Guess(classes, (logits[-1] > 0) & (classes > 0), confidence, centres[1:][large[1:]])
