"""The stepwise paper's Tables 2 and 3, on colon stages 0 to 2 against 3 and 4.

Each run is kept in ``--work`` and is not repeated. An intermediate step is trained once a seed, and reused.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import histoshift
from benchmarks.common import parser, print_table
from benchmarks.stages import once
from histoshift.io.files import read_json
from histoshift.metrics.groups import group_codes
from histoshift.metrics.splits import split_groups

SCHEMES = ("one stage", "tissue", "nuclei", "other sites", "frozen")
SCORES = ("auc", "accuracy", "precision", "sensitivity")


def write_sheets(data, work, seed):
    """The small training set is a tenth of the large one. Both have the same validation and test cases."""
    folder, rng = (data / "colon-stages").resolve(), np.random.default_rng(seed)
    table = pd.read_csv(folder / "all.csv").drop(columns="mask")
    table["image"], table["label"] = (
        [folder / name for name in table["image"]],
        np.where(table["stage"] > 2, "malignant", "benign"),
    )
    columns = (table[name].to_numpy(dtype=str) for name in ("label", "case", "split"))
    table["split"] = split_groups(next(columns), group_codes(next(columns)), next(columns), seed)
    training = table[table["split"] == "train"]
    small = pd.concat([training.groupby("label").sample(frac=0.1, random_state=seed), table[table["split"] != "train"]])
    others = [path for site in ("tampa", "torino") for path in sorted((data / "colon" / site).resolve().glob("*/*"))]
    drawn = pd.DataFrame({"image": rng.choice(others, 1200, replace=False)})
    labelled = drawn.assign(label=[path.parent.name for path in drawn["image"]])
    sheets = {"large": table, "small": small, "unlabelled": drawn, "labelled": labelled}
    for name, rows in sheets.items():
        rows.to_csv(work / f"{name}-{seed}.csv", index=False)
    return {name: work / f"{name}-{seed}.csv" for name in sheets}


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--work", type=Path, required=True)
    arguments.add_argument("--arch", default="resnet18")
    arguments.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments.add_argument("--sizes", nargs="+", default=["small", "large"])
    arguments.add_argument("--schemes", nargs="+", choices=SCHEMES, default=SCHEMES)
    arguments.add_argument("--epochs", type=int, nargs=3, default=[3, 10, 4], help="intermediate, small and large")
    options = arguments.parse_args()
    work, epochs = options.work.resolve(), dict(zip(("via", "small", "large"), options.epochs, strict=True))
    work.mkdir(parents=True, exist_ok=True)

    def run(size, scheme, seed):
        sheets = write_sheets(options.data, work, seed)
        settings = {"arch": options.arch, "seed": seed, "epochs": epochs[size]}
        if scheme == "frozen":
            settings |= {"freeze": True, "epochs": None}
        elif scheme != "one stage" and size == "large":
            settings["arch"] = run("small", scheme, seed) / "steps" / "1"
        elif scheme != "one stage":
            sets = {
                "tissue": options.data / "tissue",
                "nuclei": sheets["unlabelled"],
                "other sites": sheets["labelled"],
            }
            settings |= {"via_nuclei" if scheme == "nuclei" else "via": sets[scheme], "via_epochs": epochs["via"]}
        out = work / f"{options.arch}-{size}-{scheme.replace(' ', '-')}-{seed}"
        return once(histoshift.finetune, sheets[size], out=out, **settings)

    rows = []
    for size in options.sizes:
        for scheme in options.schemes:
            tests = [read_json(run(size, scheme, seed) / "run.json")["test"] for seed in options.seeds]
            values = np.array([[test[name]["value"] or 0.0 for name in SCORES] for test in tests])
            rows.append([size, scheme, *values.mean(axis=0), values[:, 0].round(3)])
    print_table(["size", "scheme", "AUC", "accuracy", "precision", "recall", "AUC by seed"], rows, 3)


if __name__ == "__main__":
    main()
