"""Random changes to training images that leave their class as it is."""

import cv2
import numpy as np

_LEVELS = np.arange(256, dtype=np.float32)[:, None] / 255


def jitter(image: np.ndarray, rng: np.random.Generator, stain: float = 0.0) -> np.ndarray:
    """Change brightness and contrast by up to 20%, and each channel's optical density by about ``stain``."""
    levels = _LEVELS ** np.exp(stain * (rng.normal() + 0.5 * rng.normal(size=3)))
    brightness, contrast = rng.uniform(0.8, 1.2, 2)
    middle = levels[round(float(image[::4, ::4].mean()))].mean()
    table = 255 * brightness * (middle + contrast * (levels - middle))
    return cv2.LUT(image, np.clip(table + 0.5, 0, 255).astype(np.uint8)[None])


def turned(image: np.ndarray, symmetry: int) -> np.ndarray:
    """One of a square's eight turns and mirror images. Tissue has no right way up."""
    return np.rot90(image[::-1] if symmetry >= 4 else image, symmetry % 4)
