"""Equations 2 and 3 of the stepwise fine-tuning paper, a pixel at a time."""

import numpy as np


def haematoxylin_light(pixels):
    stains = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
    stains /= np.sqrt((stains**2).sum(axis=1))[:, None]
    density = -np.log10(np.maximum(pixels, 1) / 255)
    return 10 ** -np.maximum(np.linalg.solve(stains.T, density[..., None])[..., 0, 0], 0)


def phansalkar(light, radius):
    padded = np.pad(light, radius, mode="reflect")
    dark = np.zeros(light.shape, bool)
    for y, x in np.ndindex(light.shape):
        window = padded[y : y + 2 * radius + 1, x : x + 2 * radius + 1]
        mu, sigma = window.mean(), window.std()
        dark[y, x] = light[y, x] < mu * (1 + 2 * np.exp(-10 * mu) + 0.25 * (sigma / 0.5 - 1))
    return dark
