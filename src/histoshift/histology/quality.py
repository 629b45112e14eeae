"""Measures of whether a field shows anything, and whether it is in focus."""

import cv2
import numpy as np

_SIDE = 224
# In CIELAB lightness scaled to 255. Real tissue gives a detail over 4 and a sharpness over -0.7.
_BLANK_DETAIL, _BLURRED_SHARPNESS = 1.5, -1.1


def measure_quality(image: np.ndarray) -> np.ndarray:
    """(detail, sharpness): the contrast at the scale of nuclei, and the log ratio of fine contrast to coarse."""
    shrink = _SIDE / max(min(image.shape[:2]), _SIDE)
    small = cv2.resize(image, None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    light = cv2.cvtColor(small, cv2.COLOR_RGB2LAB)[..., 0].astype(np.float32)
    levels = [light, *(cv2.GaussianBlur(light, (0, 0), sigma) for sigma in (1, 2, 4))]
    fine, middle, coarse = (float((levels[i] - levels[i + 1]).std()) + 0.1 for i in range(3))
    return np.array([middle, np.log(fine / coarse)], np.float32)


def quality_limits(source: np.ndarray) -> np.ndarray:
    """The least acceptable (detail, sharpness). They are lowered where the source itself has blank or soft fields."""
    detail, sharpness = np.quantile(source, 0.02, axis=0)
    return np.array([min(_BLANK_DETAIL, detail / 2), min(_BLURRED_SHARPNESS, sharpness - 0.3)])
