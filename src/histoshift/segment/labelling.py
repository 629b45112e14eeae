"""A model's own masks of a stage's patches, in the form that training takes."""

import copy
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import softmax

from histoshift.deep.inference import FastNetwork
from histoshift.deep.unet import OriginalUNet, UNet
from histoshift.device import Device
from histoshift.progress import track
from histoshift.segment.windows import KNOWN, LEFT_OUT, Window

_EDGE = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))


@dataclass(frozen=True)
class Guess:
    """Each pixel's class, whether it is in a core, and the class's probability; and the centres of the objects."""

    classes: np.ndarray
    cores: np.ndarray
    confidence: np.ndarray
    centres: np.ndarray

    def window(self, pixels: np.ndarray, least_confidence: tuple[float, float]) -> Window:
        """Background and objects less sure than these two, and any margin that has no label, are left out.

        Thin strips of doubt are edges, and keep their class. Otherwise objects would creep outwards round by round.
        """
        doubt = (self.confidence < np.take(least_confidence, self.classes > 0)).view(np.uint8)
        status = np.where(cv2.morphologyEx(doubt, cv2.MORPH_OPEN, _EDGE), LEFT_OUT, KNOWN)
        margin = (len(pixels) - len(self.classes)) // 2
        truth = np.pad(np.dstack([self.classes, self.cores, status]).astype(np.uint8), [(margin,) * 2] * 2 + [(0, 0)])
        return Window(pixels, truth, self.centres + margin, np.full((1, 2), len(pixels) / 2))


def guess(
    net: UNet | OriginalUNet, patches: list[np.ndarray], least_area: float, device: Device, flipped: bool = False
) -> list[Guess]:
    """Segment the patches or, if ``flipped``, their mirror images. Specks under ``least_area`` are background."""
    network, way = FastNetwork(copy.deepcopy(net), device, patches[0].shape, batch=8), -1 if flipped else 1
    outputs = track(network.map(patch[:, ::way] for patch in patches), "Labelling patches", len(patches))
    return [_read(logits[..., ::way], least_area) for logits in outputs]


def _read(logits: np.ndarray, least_area: float) -> Guess:
    chances = softmax(logits[:-1], axis=0)
    classes = chances.argmax(axis=0).astype(np.uint8)
    _, numbers, facts, centres = cv2.connectedComponentsWithStats(classes)
    large = facts[:, cv2.CC_STAT_AREA] >= least_area
    classes *= large[numbers]
    confidence = np.take_along_axis(chances, classes[None], axis=0)[0].astype(np.float16)
    return Guess(classes, (logits[-1] > 0) & (classes > 0), confidence, centres[1:][large[1:]])
