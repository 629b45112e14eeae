"""Calibration, the prevalence interval, referral, unfamiliar images, drift and the duplicate finder."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from sklearn.metrics import pair_confusion_matrix

from benchmarks.common import PAIRS, PREVALENCES, SITES, colon_sites, parser, print_table
from histoshift.catalog import DEFAULT_ENCODER
from histoshift.classification.unfamiliar import UnfamiliarCheck
from histoshift.features.copies import copy_groups
from histoshift.features.embedding import Embedder
from histoshift.features.encoders import open_encoder
from histoshift.features.tiles import Tiling
from histoshift.hardware import Hardware
from histoshift.io.feature_files import Features
from histoshift.io.images.photos import encode_image, read_image
from histoshift.io.inputs import read_images
from histoshift.metrics.calibration import SURE, brier_score, calibration_error, prevalence_interval

DRAW = ["source", "target", "seed"]


def both(table):
    return np.column_stack([1 - table["p"], table["p"]])


def calibration(sweep, sites):
    robust, plain = (sweep.query(f"method == '{name}'") for name in ("robust", "none"))
    for prevalence, table in robust.groupby("prevalence"):
        draws = [draw for _, draw in table.groupby(DRAW)]
        shares = [prevalence_interval(both(d), sites[d["target"].iloc[0]].cases[d["row"]])[1] for d in draws]
        value, low, high = pd.DataFrame(shares).to_numpy().T
        yield [
            prevalence,
            np.mean([calibration_error(draw["y"].to_numpy(), both(draw)) for draw in draws]),
            *(brier_score(t["y"].to_numpy(), both(t)) for t in (table, plain[plain["prevalence"] == prevalence])),
            np.mean(abs(value - prevalence / 100)),
            np.mean((low <= prevalence / 100) & (prevalence / 100 <= high)),
            np.median(high - low),
        ]


def referral(sweep):
    robust = sweep.query("method == 'robust'")
    confidence = both(robust).max(axis=1)
    for sure in (0.5, 0.7, 0.8, SURE, 0.95, 0.99):
        yield [f"{sure:.2f}", 100 * np.mean(confidence < sure), robust["right"][confidence >= sure].mean()]


def embedded(pictures):
    with tempfile.TemporaryDirectory() as folder:
        for number, pixels in enumerate(pictures):
            (Path(folder) / f"{number:04}.jpg").write_bytes(encode_image(pixels, "JPEG"))
        return Embedder(open_encoder(DEFAULT_ENCODER), Hardware()).embed(read_images(folder), Tiling()).tiles


def strays(data, sites):
    """Kidney crops that are mostly tissue, synthetic blank fields, and colon images blurred on purpose."""
    rng, crops = np.random.default_rng(100), []
    fields = [read_image(path) for path in sorted((data / "kidney" / "aidpath" / "images").iterdir())]
    while len(crops) < 100:
        field, side = fields[rng.integers(len(fields))], rng.choice([224, 448])
        top, left = (rng.integers(length - side) for length in field.shape[:2])
        crop = cv2.resize(field[top : top + side, left : left + side], (224, 224), interpolation=cv2.INTER_AREA)
        crops += [crop] if (crop.min(axis=2) < 220).mean() > 0.5 else []
    blanks = [
        np.clip(rng.uniform(190, 255, 3) + rng.normal(0, 2, (224, 224, 3)), 0, 255).astype(np.uint8) for _ in range(20)
    ]
    sharp = [read_image(site.images.paths[row]) for site in sites.values() for row in site.draw(50, 100, 10)]
    return {
        "kidney": embedded(crops),
        "blank": embedded(blanks),
        "blurred": embedded(cv2.GaussianBlur(p, (0, 0), 3) for p in sharp),
    }


def picked(*parts):
    """Join rows of several sets of features."""
    extras = {name: np.concatenate([tiles.extras[name][rows] for tiles, rows in parts]) for name in ["appearance"]}
    values = np.concatenate([tiles.values[rows] for tiles, rows in parts])
    return Features(values, np.arange(len(values)), "", "", extras)


def unfamiliar(sites, others):
    for source, target in PAIRS:
        site, found = sites[target], []
        for seed, prevalence in enumerate(PREVALENCES, 100):
            rng, rows = np.random.default_rng(seed), site.draw(prevalence, seed)
            mixed = [
                (others[name], rng.choice(len(others[name].values), n, replace=False))
                for name, n in (("kidney", 12), ("blank", 4))
            ]
            tiles = picked((site.images.tiles, rows), *mixed)
            screen = UnfamiliarCheck.fit(sites[source].images.tiles, tiles, np.r_[site.cases[rows], -1 - np.arange(16)])
            flagged = screen.reasons(tiles).any(axis=1)
            rare = flagged[:300][site.y[rows] == (prevalence < 50)].mean() if prevalence in (5, 95) else np.nan
            blurred = screen.reasons(others["blurred"]).any(axis=1).mean()
            found.append([flagged[300:312].mean(), flagged[312:].mean(), blurred, flagged[:300].mean(), rare])
        yield [f"{source} to {target}", *100 * np.nanmean(found, axis=0)]


def drift(sites):
    """How often a batch of 30 from unseen cases is said to have drifted."""
    for source, target in PAIRS:
        site, third = sites[target], sites[next(name for name in SITES if name not in (source, target))]
        half = site.cases % 2 == 0
        rows, new = site.draw(50, 100, among=half), site.draw(50, 101, 60, among=~half)
        tiles = picked((site.images.tiles, rows))
        screen = UnfamiliarCheck.fit(sites[source].images.tiles, tiles, site.cases[rows])
        paler = embedded((255 * (read_image(site.images.paths[row]) / 255) ** 0.5).astype(np.uint8) for row in new)
        warned = []
        for seed in range(20):
            some = np.random.default_rng(seed).permutation(60)[:30]
            same = [(site.images.tiles, site.draw(prevalence, seed, 30, among=~half)) for prevalence in (50, 0)]
            batches = [*same, (paler, some), (third.images.tiles, third.draw(50, seed, 30))]
            warned.append([screen.has_drifted(picked(batch)) for batch in batches])
        yield [f"{source} to {target}", *100 * np.mean(warned, axis=0)]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--sweep", help="the file that 'benchmarks.sweep --save' wrote")
    options = arguments.parse_args()
    sites = colon_sites(options.data)
    if options.sweep:
        sweep = pd.read_csv(options.sweep).query("organ == 'colon'")
        header = [
            "prevalence",
            "calibration error",
            "Brier",
            "Brier unadapted",
            "prevalence error",
            "coverage",
            "width",
        ]
        print_table(header, calibration(sweep, sites), 3)
        print_table(["refer under", "% referred", "% right of the rest"], referral(sweep))
    print_table(
        ["% flagged", "kidney", "blank", "blurred", "colon", "rare class"],
        unfamiliar(sites, strays(options.data, sites)),
    )
    print_table(["% warned", "same site", "same, all benign", "half the stain", "third site"], drift(sites))
    tampa = sites["tampa"]
    (_, wrong), (missed, right) = pair_confusion_matrix(tampa.images.column("case"), tampa.copies)
    print(f"\nPairs of copies in tampa: precision {right / (right + wrong):.3f}, recall {right / (right + missed):.3f}")
    groups = copy_groups(*(site.images for site in sites.values()))
    print("Distinct images:", {name: f"{len(set(g))} of {len(g)}" for name, g in zip(sites, groups, strict=True)})
    print("Groups that span sites:", sum(len(set(g)) for g in groups) - len(set(np.concatenate(groups))))


if __name__ == "__main__":
    main()
