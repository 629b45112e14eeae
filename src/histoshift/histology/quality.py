"""How a field looks, apart from what it shows: its colour, its contrast and its focus."""

from itertools import pairwise

import cv2
import numpy as np

_SIDE = 224
# Rough spreads between fields of tissue, which put the nine measures on one scale.
_UNITS = np.array([30, 12, 12, *[0.3] * 6], np.float32)
# Real tissue has a detail over 4, in lightness from 0 to 255, and a sharpness over -0.7.
_BLANK_DETAIL = 1.5
_BLURRED_SHARPNESS = -1.1


def appearance(image: np.ndarray) -> np.ndarray:
    """The mean and log spread of each CIELAB channel, and the log contrast at three scales from fine to coarse."""
    shrink = _SIDE / max(min(image.shape[:2]), _SIDE)
    small = cv2.resize(image, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    lab = cv2.cvtColor(small, cv2.COLOR_RGB2LAB)

    mean, spread = cv2.meanStdDev(lab)
    contrasts = _contrasts(cv2.extractChannel(lab, 0).astype(np.float32))

    measures = np.r_[mean.ravel(), np.log(spread.ravel() + 0.5), np.log(contrasts)]
    return measures.astype(np.float32) / _UNITS


def _contrasts(lightness: np.ndarray) -> list[float]:
    """The spread of what each of three ever wider blurs takes away."""
    blurred = [cv2.GaussianBlur(lightness, (0, 0), sigma) for sigma in (1, 2, 4)]

    contrasts = []
    for finer, coarser in pairwise([lightness, *blurred]):
        _, spread = cv2.meanStdDev(finer - coarser)
        contrasts.append(spread.item() + 0.1)
    return contrasts


def quality(appearances: np.ndarray) -> np.ndarray:
    """Each field's detail, its contrast at the scale of nuclei, and sharpness, the log ratio of fine to coarse.

    ``appearances`` has one ``appearance`` a row.
    """
    log_contrasts = (appearances * _UNITS)[:, 6:]
    fine, middle, coarse = log_contrasts.T
    return np.column_stack([np.exp(middle), fine - coarse])


def quality_limits(source: np.ndarray) -> np.ndarray:
    """The least acceptable (detail, sharpness). They are lowered where the source itself has blank or soft fields.

    ``source`` has the ``appearance`` of one source field a row.
    """
    detail, sharpness = np.quantile(quality(source), 0.02, axis=0)
    least_detail = min(_BLANK_DETAIL, detail / 2)
    least_sharpness = min(_BLURRED_SHARPNESS, sharpness - 0.3)
    return np.array([least_detail, least_sharpness])
