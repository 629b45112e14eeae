"""Photo-sized synthetic mosaics of real colon tiles, at a known and at an unknown scale."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import histoshift
from benchmarks.common import PAIRS, colon_sites, parser, print_table
from benchmarks.sweep import fitted
from histoshift.methods import RobustUDALSP
from histoshift.metrics.pooling import pool_tiles

# (zoom, columns, rows). Each mosaic is 1,344 px wide.
LAYOUTS = ((0.5, 12, 3), (1, 6, 4), (2, 3, 3))


def write_mosaics(site, folder, zoom, columns, rows, count):
    rng, side, paths = np.random.default_rng(100), round(224 * zoom), site.images.paths
    for number in range(count):
        canvas, sick = Image.new("RGB", (columns * side, rows * side)), number % 2
        for place, row in enumerate(rng.choice(np.flatnonzero(site.y == sick), columns * rows, replace=False)):
            canvas.paste(
                Image.open(paths[row]).resize((side, side), Image.Resampling.LANCZOS),
                (place % columns * side, place // columns * side),
            )
        canvas.save(folder / f"{number}.jpg", quality=92)


def scales(data, sites, pairs, count):
    for source, target in pairs:
        for zoom, columns, rows in LAYOUTS:
            with tempfile.TemporaryDirectory() as name:
                (Path(name) / "photos").mkdir()
                write_mosaics(sites[target], Path(name) / "photos", zoom, columns, rows, count)
                row = [f"{source} to {target}", zoom]
                for given in ({"source_mpp": 1.0, "target_mpp": 1 / zoom}, {}):
                    inputs = data / "colon" / f"{source}.csv", Path(name) / "photos", Path(name) / "run"
                    result = histoshift.adapt(*inputs, overwrite=True, **given)
                    truth = [int(Path(image).stem) % 2 == 1 for image in result.table["image"]]
                    row.append(100 * np.mean((result.table["label"] == "malignant") == truth))
                yield [*row, f"{result.record['scale_ratio']:.2f}"]


def foci(sites):
    """Tiles are drawn from held-out cases and are aligned with the grid. 200 mosaics a cell."""
    rng, sizes = np.random.default_rng(100), (4, 20, 80, 320, 1280)
    for source, target in PAIRS:
        site, half = sites[target], sites[target].cases % 2 == 0
        model = fitted(RobustUDALSP(), sites[source], site, site.draw(15, 100, among=half))
        healthy, sick = (model.predict_proba(site.X[~half & (site.y == c)]) for c in (0, 1))

        def called(size, foci, healthy=healthy, sick=sick):
            tiles = (np.vstack([rng.choice(healthy, size - foci), rng.choice(sick, foci)]) for _ in range(200))
            return 100 * np.mean([pool_tiles(one, np.array([0, 1]))[1] > 0.5 for one in tiles])

        yield [
            f"{source} to {target}",
            *(100 - called(size, 0) for size in sizes),
            *(called(size, 1) for size in sizes[:3]),
        ]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--mosaics", type=int, default=20)
    options = arguments.parse_args()
    sites = colon_sites(options.data)
    header = [
        "pair",
        *(f"specificity, {n} tiles" for n in (4, 20, 80, 320, 1280)),
        *(f"one in {n} found" for n in (4, 20, 80)),
    ]
    print_table(header, foci(sites), 0)
    pairs = (("tampa", "shenyang"), ("shenyang", "tampa"))
    print_table(
        ["pair", "zoom", "known scale", "estimated", "estimated zoom"],
        scales(options.data, sites, pairs, options.mosaics),
    )


if __name__ == "__main__":
    main()
