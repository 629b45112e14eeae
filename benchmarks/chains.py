"""Adaptation on the kidney slide: synthetic diseases, the paper's search over them, and one real change of site.

No staged kidney data is public. Each synthetic stage is the real slide under a stronger made-up change.
"""

from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile

import histoshift
from benchmarks.common import parser, print_table
from benchmarks.kidney import scores
from benchmarks.stages import once
from histoshift.io.images.opening import open_slide

STAGES = (1, 2, 3)


def fibrosis(pixels, strength):
    """The stain drifts from magenta to blue, and detail blurs."""
    mixed = cv2.addWeighted(pixels, 1 - strength, np.ascontiguousarray(pixels[..., ::-1]), strength, 0)
    return cv2.GaussianBlur(mixed, (0, 0), 0.01 + 2.2 * strength)


def oedema(pixels, strength):
    """The tissue pales, and pale holes open in it."""
    noise = np.random.default_rng(0).normal(size=(len(pixels) // 10, pixels.shape[1] // 10)).astype(np.float32)
    holes = cv2.resize(noise, pixels.shape[1::-1], interpolation=cv2.INTER_CUBIC) > 2.4 - 1.5 * strength
    pale = cv2.convertScaleAbs(pixels, alpha=1 - 0.5 * strength, beta=120 * strength)
    return np.where(holes[..., None], np.uint8(238), pale)


def sclerosis(pixels, strength):
    """The tissue darkens and turns grainy."""
    grain = np.random.default_rng(0).normal(size=(len(pixels) // 3, pixels.shape[1] // 3)).astype(np.float32)
    dark = cv2.LUT(pixels, (255 * np.linspace(0, 1, 256) ** (1 + 1.5 * strength)).astype(np.uint8))
    return (dark + 30 * strength * cv2.resize(grain, pixels.shape[1::-1])[..., None]).clip(0, 255).astype(np.uint8)


DISEASES = {disease.__name__: disease for disease in (fibrosis, oedema, sclerosis)}


def write_study(kidney, work, name):
    """Stages are made from the training part of the slide, and are scored on its other part."""
    rows = [(kidney / "hubmap-train.tif", kidney / "hubmap-train.geojson", 0, "train")]
    for part, stage in product(("train", "test"), STAGES):
        path = work / f"{name}-{part}-{stage}.tif"
        rows.append((path, kidney / "hubmap-test.geojson" if part == "test" else "", stage, part))
        if not path.exists():
            with open_slide(kidney / f"hubmap-{part}.tif") as slide:
                pixels = DISEASES[name](slide.overview(10**6), stage / len(STAGES))
            scale = {"resolution": (1e4 / slide.mpp,) * 2, "resolutionunit": "centimeter"}
            tifffile.imwrite(path, pixels, tile=(512, 512), compression="jpeg", **scale)
    pd.DataFrame(rows, columns=["image", "mask", "stage", "split"]).to_csv(work / f"{name}.csv", index=False)
    return work / f"{name}.csv"


def search(dice, diseases, grid):
    """The paper's choice of (r_S, w_gap) for each disease. ``dice(disease, setting)`` is asked of the others only."""
    return {
        own: max(grid, key=lambda setting: np.mean([dice(other, setting) for other in diseases if other != own]))
        for own in diseases
    }


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--model", type=Path, required=True, help="the run folder of benchmarks.kidney")
    arguments.add_argument("--work", type=Path, required=True)
    arguments.add_argument("--diseases", nargs="*", choices=DISEASES, default=list(DISEASES))
    arguments.add_argument("--search", action="store_true", help="also search for r_S and w_gap")
    arguments.add_argument("--patches", type=int)
    options = arguments.parse_args()
    kidney, work = (options.data / "kidney").resolve(), options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)

    def by_stage(name, setting=(0.3, 0.6)):
        study, chosen = write_study(kidney, work, name), dict(zip(("source_share", "gap_weight"), setting, strict=True))
        out = work / f"{name}-{setting[0]}-{setting[1]}-{options.patches}"
        once(histoshift.segment_adapt, options.model, study, out=out, prior="circle", patches=options.patches, **chosen)
        return [
            [row[key]["value"] or 0.0 for key in ("dice_before", "dice", "area_ratio")]
            for row in histoshift.evaluate(out, study).stages
        ]

    header = [
        "synthetic disease",
        *(f"{stage} {model}" for stage in STAGES for model in ("source", "adapted", "area ratio")),
    ]
    print_table(header, ([name, *np.ravel(by_stage(name))] for name in options.diseases), 3)
    if options.search:
        grid = list(product((0.3, 0.6), (0.6, 2.0)))
        best = search(lambda name, setting: np.mean(by_stage(name, setting), axis=0)[1], options.diseases, grid)
        rows = ([name, *setting, np.mean(by_stage(name, setting), axis=0)[1]] for name, setting in best.items())
        print_table(["synthetic disease", "r_S", "w_gap", "Dice"], rows, 3)
        return

    def site(mpp):
        rows = [(kidney / "hubmap-train.tif", kidney / "hubmap-train.geojson", 0, "")]
        rows += [(path, "", 1, mpp) for path in sorted((kidney / "aidpath" / "images").iterdir())]
        pd.DataFrame(rows, columns=["image", "mask", "stage", "mpp"]).to_csv(work / f"aidpath-{mpp}.csv", index=False)
        out = once(
            histoshift.segment_adapt,
            options.model,
            work / f"aidpath-{mpp}.csv",
            out=work / f"aidpath-{mpp}",
            prior="circle",
        )
        return [mpp, *(scores(model, kidney / "aidpath", mpp)[0] for model in (options.model, out))]

    print_table(["aidpath at", "source", "adapted"], map(site, (0.5, 0.25)), 3)


if __name__ == "__main__":
    main()
