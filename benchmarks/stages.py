"""Gradual adaptation on the colon stages: the paper's ablations, beside a supervised model.

Each run is kept in ``--work`` and is not repeated, so seeds can be run side by side and tabled afterwards.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import histoshift
from benchmarks.common import parser, print_table, timed
from histoshift.io.annotations.reading import read_outlines
from histoshift.io.annotations.shapes import paint
from histoshift.io.files import read_json
from histoshift.io.images.photos import read_image
from histoshift.io.images.slide import Slide
from histoshift.metrics.intervals import percentiles, resampled_weights

ABLATIONS = {
    "default": {},
    "no gap estimation": {"rounds": 2},
    "no control": {"control": False},
    "plain step": {"step": "plain"},
}
METHODS = ("source only", "direct", *ABLATIONS, "supervised")


def once(function, *arguments, out, **options):
    if not (out / "run.json").exists():
        print(f"{out.name}: {timed(function, *arguments, out, **options)[0]:.0f} s", flush=True)
    return out


def trained(method, seed, sheets, work):
    out = work / f"{method.replace(' ', '-')}-{seed}"
    if method == "supervised":
        return once(histoshift.segment_train, sheets["all"], out=out, seed=seed, all_stages=True, epochs=25)
    source = once(histoshift.segment_train, sheets["all"], out=work / f"source-only-{seed}", seed=seed)
    if method == "direct":
        # Straight to carcinoma, with as many rounds as the whole chain took.
        chain = read_json(trained("default", seed, sheets, work) / "run.json")["stages"]
        rounds = sum(len(stage["rounds"]) for stage in chain)
        return once(histoshift.segment_adapt, source, sheets["ends"], out=out, seed=seed, rounds=rounds)
    if method in ABLATIONS:
        return once(histoshift.segment_adapt, source, sheets["train"], out=out, seed=seed, **ABLATIONS[method])
    return source


def image_scores(model, test, sheet):
    """Each test image's Dice of the foreground, and the mean of that and the background's."""
    found = once(histoshift.segment_run, model, sheet, out=model.with_name(f"{model.name}-test"))
    rows = []
    for mask, file in zip(test["mask"], pd.read_csv(found / "slides.csv")["geojson"], strict=True):
        truth = read_image(Path(mask))[..., 0] > 0
        called = np.zeros(truth.shape, bool)
        outlines = read_outlines(found / file, Slide(*truth.shape[::-1], [1], None, False))
        paint(called, [shape for _, shape in outlines], True, (0, 0), 1)
        rows.append([dice(called, truth), (dice(called, truth) + dice(~called, ~truth)) / 2, dice(truth | True, truth)])
    return np.array(rows)


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum()) if (a | b).any() else 1.0


def gain(ours, theirs, cases):
    difference = ours - theirs
    means = [w @ difference / w.sum(axis=1) for w in resampled_weights(pd.factorize(cases)[0])]
    low, high = percentiles(np.concatenate(means))
    return f"{difference.mean():+.3f} ({low:+.3f} to {high:+.3f})"


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--work", type=Path, required=True)
    arguments.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options = arguments.parse_args()
    folder = (options.data / "colon-stages").resolve()
    table = pd.read_csv(folder / "all.csv")
    table = table.assign(**{name: [str(folder / cell) for cell in table[name]] for name in ("image", "mask")})
    train, test = (table[table["split"] == part] for part in ("train", "test"))
    parts = {"all": table, "train": train, "ends": train[train["stage"].isin([0, 4])], "test": test}
    options.work.mkdir(parents=True, exist_ok=True)
    sheets = {name: options.work / f"{name}.csv" for name in parts}
    for name, rows in parts.items():
        if not sheets[name].exists():
            rows.to_csv(sheets[name], index=False)
    scores = {
        method: np.stack(
            [image_scores(trained(method, s, sheets, options.work), test, sheets["test"]) for s in options.seeds]
        )
        for method in options.methods
    }
    stages, cases = [(test["stage"] == stage).to_numpy() for stage in range(5)], test["case"].to_numpy()
    rows = [
        [
            name,
            *(own[:, s, 0].mean() for s in stages),
            own[:, stages[4], 1].mean(),
            own[:, stages[4], 0].mean(axis=1).round(3),
        ]
        for name, own in scores.items()
    ]
    rows.append(["all foreground", *(next(iter(scores.values()))[0, s, 2].mean() for s in stages), "", ""])
    print_table(["mean Dice", *range(5), "4, with background", "4, by seed"], rows, 3)
    if "default" in scores:
        means = {name: own[..., 0].mean(axis=0) for name, own in scores.items()}
        rows = [
            [name, *(gain(means["default"][s], own[s], cases[s]) for s in stages[1:])]
            for name, own in means.items()
            if name != "default"
        ]
        print_table(["default less", *range(1, 5)], rows)


if __name__ == "__main__":
    main()
