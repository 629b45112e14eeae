"""How a field looks, apart from what it shows: its colour, its contrast and its focus."""

import cv2
import numpy as np

_SIDE = 224
# Rough spreads between fields of tissue, which put the nine measures on one scale.
_UNITS = np.array([30, 12, 12, *[0.3] * 6], np.float32)
# Real tissue has a detail over 4, in lightness from 0 to 255, and a sharpness over -0.7.
_BLANK_DETAIL, _BLURRED_SHARPNESS = 1.5, -1.1


def appearance(image: np.ndarray) -> np.ndarray:
    """The mean and log spread of each CIELAB channel, and the log contrast at three scales from fine to coarse."""
    shrink = _SIDE / max(min(image.shape[:2]), _SIDE)
    lab = cv2.cvtColor(cv2.resize(image, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2LAB)
    light = cv2.extractChannel(lab, 0).astype(np.float32)
    levels = [light, *(cv2.GaussianBlur(light, (0, 0), sigma) for sigma in (1, 2, 4))]
    contrast = [cv2.meanStdDev(levels[i] - levels[i + 1])[1].item() + 0.1 for i in range(3)]
    mean, spread = (column.ravel() for column in cv2.meanStdDev(lab))
    return np.r_[mean, np.log(spread + 0.5), np.log(contrast)].astype(np.float32) / _UNITS


def quality(appearances: np.ndarray) -> np.ndarray:
    """Each field's detail, its contrast at the scale of nuclei, and sharpness, the log ratio of fine to coarse."""
    fine, middle, coarse = (appearances * _UNITS)[:, 6:].T
    return np.column_stack([np.exp(middle), fine - coarse])


def quality_limits(source: np.ndarray) -> np.ndarray:
    """The least acceptable (detail, sharpness). They are lowered where the source itself has blank or soft fields."""
    detail, sharpness = np.quantile(quality(source), 0.02, axis=0)
    return np.array([min(_BLANK_DETAIL, detail / 2), min(_BLURRED_SHARPNESS, sharpness - 0.3)])
