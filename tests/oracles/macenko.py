"""Macenko et al. (2009) on every pixel, in float64."""

import numpy as np


def stains(image):
    density = -np.log((image.reshape(-1, 3) + 1.0) / 240)
    stained = density[(density >= 0.15).all(axis=1)]
    plane = np.linalg.svd(stained - stained.mean(axis=0), full_matrices=False)[2][:2]
    plane *= np.sign(plane[0].sum())
    angles = np.percentile(np.arctan2(stained @ plane[1], stained @ plane[0]), [1, 99])
    vectors = sorted((np.cos(a) * plane[0] + np.sin(a) * plane[1] for a in angles), key=lambda v: -v[0])
    amounts = np.linalg.lstsq(np.transpose(vectors), density.T)[0]
    return np.transpose(vectors), amounts, np.percentile(amounts, 99, axis=1)


def normalise(image, reference):
    _, amounts, own_strengths = stains(image)
    vectors, _, wanted_strengths = stains(reference)

    density = vectors @ (amounts * (wanted_strengths / own_strengths)[:, None])
    return np.minimum(240 * np.exp(-density), 255).T.reshape(image.shape)
