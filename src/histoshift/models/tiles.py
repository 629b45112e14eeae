"""From an image file to what a network takes."""

from pathlib import Path

import numpy as np

from histoshift.deep.weights import EncoderSpec
from histoshift.errors import ImageError
from histoshift.histology.copies import fingerprint
from histoshift.histology.quality import appearance
from histoshift.histology.stain import Stains, macenko
from histoshift.io.cache import Arrays
from histoshift.io.images import read_image, resize


def network_input(image: np.ndarray, spec: EncoderSpec) -> np.ndarray:
    """An image at the encoder's size, and in its reference stain if it has one."""
    pixels = resize(image, spec.size, spec.size, spec.interpolation)
    return macenko(pixels, Stains.from_list(spec.stain)) if spec.stain else pixels


def load_tiles(path: Path, spec: EncoderSpec | None) -> Arrays | ImageError:
    """An image's tiles: their measures and, given an encoder, their ``pixels``. The whole image is one tile."""
    try:
        image = read_image(path)
    except ImageError as error:
        return error
    tile = fingerprint(image) | {"appearance": appearance(image), "box": np.array([0, 0, *image.shape[1::-1]])}
    if spec:
        tile["pixels"] = network_input(image, spec)
    return {name: array[None] for name, array in tile.items()}
