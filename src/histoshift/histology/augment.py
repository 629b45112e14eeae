"""Random changes to training images that leave their class as it is."""

import cv2
import numpy as np

_LEVELS = np.arange(256, dtype=np.float32)[:, None] / 255


def jitter(image: np.ndarray, rng: np.random.Generator, stain: float = 0.0) -> np.ndarray:
    """Change brightness and contrast by up to 20%, and each channel's optical density by about ``stain``."""
    # Scaling an optical density raises the light to a power. Most of the change is common to the three channels.
    density_scales = np.exp(stain * (rng.normal() + 0.5 * rng.normal(size=3)))
    levels = _LEVELS**density_scales

    brightness, contrast = rng.uniform(0.8, 1.2, 2)
    mean_level = round(float(image[::4, ::4].mean()))
    middle = levels[mean_level].mean()
    table = 255 * brightness * (middle + contrast * (levels - middle))

    rounded = np.clip(table + 0.5, 0, 255).astype(np.uint8)
    return cv2.LUT(image, rounded[None])


def turned(image: np.ndarray, symmetry: int) -> np.ndarray:
    """One of a square's eight turns and mirror images, by a ``symmetry`` from 0 to 7. Tissue has no right way up."""
    if symmetry >= 4:
        image = image[::-1]
    return np.rot90(image, symmetry % 4)
