"""Colon under synthetic shifts: an offset of all the scores together, and other stain, focus and scale."""

import tempfile
from dataclasses import replace
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import ORGANS, Site, colon_sites, draws, embedded, parser
from benchmarks.directions import STAINS
from benchmarks.sweep import by_method, predictions, print_sweep
from histoshift.io.images.photos import encode_image, read_image, resize

PREVALENCES = (0, 15, 50, 85, 100)
#: In units of half the distance between the source's class means: at 1, the benign mean lies on the boundary.
OFFSETS = (-1, -0.5, 0.5, 1)


def restained(pixels, haematoxylin, eosin):
    density = -np.log((pixels + 1.0) / 256)
    changed = density @ (np.linalg.inv(STAINS) @ np.diag([haematoxylin, eosin, 1]) @ STAINS)
    return (256 * np.exp(-changed) - 1).clip(0, 255).astype(np.uint8)


def magnified(pixels, zoom):
    """The middle of the field, at the field's size."""
    height, width = pixels.shape[:2]
    top, left = (round(side * (1 - 1 / zoom) / 2) for side in (height, width))
    return resize(pixels[top : height - top, left : width - left], width, height, "bicubic")


CHANGES = {
    "unchanged": lambda pixels: pixels,
    "more haematoxylin, less eosin": lambda pixels: restained(pixels, 1.5, 0.6),
    "faded to half": lambda pixels: restained(pixels, 0.5, 0.5),
    "blurred by 1.2 px": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 1.2),
    "magnified 1.5 times": lambda pixels: magnified(pixels, 1.5),
}


def offset_draws(sites, seeds, offset):
    """The sweep's draws, with every target row moved along the line between the source's class means."""
    for source, target, rows, keys in draws(sites, seeds, PREVALENCES, ORGANS["colon"].size):
        direction = (source.X[source.y == 1].mean(axis=0) - source.X[source.y == 0].mean(axis=0)) / 2
        yield source, replace(target, X=target.X + offset * direction), rows, keys


def changed_sample(site, change, count):
    """A site of ``count`` images, half of them malignant. The same ones are taken for each change and each run."""
    rows = site.draw(50, 100, count)
    rows = rows[np.argsort(site.y[rows], kind="stable")]

    with tempfile.TemporaryDirectory() as name:
        for number, row in enumerate(rows):
            file = Path(name, site.images.column("label")[row], f"{number:04}.png")
            file.parent.mkdir(exist_ok=True)
            file.write_bytes(encode_image(change(read_image(site.images.paths[row])), "PNG"))
        images = embedded(name)
    return Site(site.name, images, images.tiles.values, site.y[rows], site.copies[rows], site.cases[rows])


def changed_draws(sites, seeds, change, count):
    """Each whole site as the source, with draws from each other site's changed sample."""
    samples = {name: changed_sample(site, change, count) for name, site in sites.items()}
    for source, target, rows, keys in draws(samples, seeds, PREVALENCES, count):
        yield sites[source.name], target, rows, keys


def print_shifts(title, targets, methods):
    """``targets`` has the draws of each shift, by its name."""
    tables = {name: dict(by_method(predictions(own, methods))) for name, own in targets.items()}
    groups = [(f"{name}: {method}", tables[name][method]) for name, method in product(tables, methods)]
    print_sweep(title, PREVALENCES, groups)


def main():
    arguments = parser(__doc__, seeds="100-104")
    arguments.add_argument("--parts", nargs="+", choices=["offset", "images"], default=["offset", "images"])
    arguments.add_argument("--methods", default="none,em,robust")
    arguments.add_argument("--images", type=int, default=160, help="how many of each site are changed and embedded")
    options = arguments.parse_args()
    sites = colon_sites(options.data)
    methods = options.methods.split(",")

    if "offset" in options.parts:
        targets = {f"{offset:+}": offset_draws(sites, options.seeds, offset) for offset in OFFSETS}
        print_shifts("synthetic offset", targets, methods)
    if "images" in options.parts:
        targets = {name: changed_draws(sites, options.seeds, how, options.images) for name, how in CHANGES.items()}
        print_shifts("synthetic change", targets, methods)


if __name__ == "__main__":
    main()
