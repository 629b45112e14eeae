"""Nuclei against MoNuSeg's outlines, and their speed beside the same steps in scikit-image."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import in_process, parser, print_table, timed


def with_skimage(path, shrink):
    """File to contours. With ``shrink`` 2 it works at the same resolution as histoshift."""
    from scipy import ndimage
    from skimage import color, feature, filters, io, measure, segmentation, transform

    pixels = transform.downscale_local_mean(io.imread(path) / 255, (shrink, shrink, 1))
    light = np.exp(np.log(1e-6) * color.rgb2hed(pixels)[..., 0])
    light, side = filters.gaussian(light, 1.2 / shrink), 2 * (48 // shrink) + 1
    mean = ndimage.uniform_filter(light, side)
    deviation = np.sqrt(np.maximum(ndimage.uniform_filter(light**2, side) - mean**2, 0))
    core = ndimage.uniform_filter(ndimage.minimum_filter(light, 56 // shrink + 1), 56 // shrink + 1)
    dark = light < np.minimum(
        mean * (1 + 2 * np.exp(-10 * mean) + 0.25 * (deviation / 0.5 - 1)), 0.4 * core + 0.6 * mean
    )
    dark = filters.median(dark.view(np.uint8), np.ones((3, 3))) > 0
    height = filters.gaussian(ndimage.distance_transform_edt(dark), 4 / shrink)
    markers = np.zeros(dark.shape, int)
    peaks = feature.peak_local_max(height, min_distance=12 // shrink, exclude_border=False)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    regions = measure.regionprops(segmentation.watershed(-height, markers, mask=dark))
    return [measure.find_contours(np.pad(one.image, 1), 0.5) for one in regions if one.area >= 160 / shrink**2]


def fastest(function, paths):
    return min(timed(lambda: list(map(function, paths)))[0] for _ in range(3)) / len(paths)


def main():
    options = parser(__doc__, peers=True).parse_args()
    import histoshift
    from benchmarks.stages import dice
    from histoshift.features.nuclei import count_nuclei
    from histoshift.io.annotations.reading import read_outlines
    from histoshift.io.annotations.shapes import paint
    from histoshift.io.images.opening import open_slide

    paths, rows = sorted((options.data / "nuclei").resolve().glob("*.jpg")), []
    with tempfile.TemporaryDirectory() as out:
        table = histoshift.nuclei(options.data / "nuclei", out, mpp=0.25, cache=False).table
        for path, file, count in zip(paths, table["geojson"], table["count"], strict=True):
            with open_slide(path) as slide:
                sides = [read_outlines(own, slide) for own in (Path(out) / file, path.with_suffix(".xml"))]
            masks = np.zeros((2, slide.height, slide.width), bool)
            for mask, outlines in zip(masks, sides, strict=True):
                paint(mask, [shape for _, shape in outlines], True, (0, 0), 1)
            rows.append([path.stem[:12], dice(*masks), abs(count / len(sides[1]) - 1)])
    print_table(["image", "Dice", "count error"], [*rows, ["mean", *np.mean([row[1:] for row in rows], axis=0)]], 3)
    seconds = {"histoshift": fastest(lambda path: count_nuclei((path, 0.25)), paths)}
    seconds |= in_process("benchmarks.nuclei", "peer", *paths, python=options.peers)
    print_table(
        ["file to contours", "ms an image", "times"],
        ([k, 1000 * v, v / seconds["histoshift"]] for k, v in seconds.items()),
    )


if __name__ == "__main__" and sys.argv[1:2] == ["peer"]:
    times = {f"scikit-image at 1/{n}": fastest(lambda path, n=n: with_skimage(path, n), sys.argv[2:]) for n in (1, 2)}
    print(json.dumps(times))
elif __name__ == "__main__":
    main()
