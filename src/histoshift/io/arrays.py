"""Named arrays, as the cache and a model's files hold them."""

import numpy as np
import safetensors.numpy

Arrays = dict[str, np.ndarray]


def pack(arrays: Arrays) -> bytes:
    """Arrays as the bytes of a safetensors file, which stores memory as it lies and so needs C order."""
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})
