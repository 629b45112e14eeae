"""Table 1 of the UDALSP paper, from an ImageCLEF-DA folder. It has not been run on the real data set.

The folder holds ``i``, ``p`` and ``c``. Each has a subfolder a class, or is flat and has a ``list/iList.txt`` whose
lines are a path and a class number.
"""

from pathlib import Path

import pandas as pd

import histoshift
from benchmarks.common import parser, print_table

TASKS = ("ip", "pi", "ic", "ci", "cp", "pc")
METHODS = "tca,jda,gfk,otgl,jgsa,pgcd,meda,artl,dan,jan,cdan,dcan,udalsp"


def domain(folder, name, out):
    listing = folder / "list" / f"{name}List.txt"
    if not listing.exists():
        return folder / name
    lines = [line.rsplit(maxsplit=1) for line in listing.read_text().splitlines() if line.strip()]
    rows = [((folder / name / Path(path).name).resolve(), label) for path, label in lines]
    out.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows, columns=["image", "label"]).to_csv(out / f"{name}.csv", index=False)
    return out / f"{name}.csv"


def table_1(folder, out, methods=METHODS, **options):
    """Accuracy in %, one row a task. Tasks that are already finished in ``out`` are read back."""
    inputs, rows = {name: domain(folder, name, out) for name in "ipc"}, {}
    for source, target in TASKS:
        run = out / f"{source}-{target}"
        if not (run / "compare.csv").exists():
            histoshift.compare(
                inputs[source], inputs[target], run, truth=inputs[target], methods=methods, preset="paper", **options
            )
        rows[f"{source}>{target}".upper()] = 100 * pd.read_csv(run / "compare.csv", index_col="method")["accuracy"]
    table = pd.DataFrame(rows).T
    table.loc["Average"] = table.mean(skipna=False)
    return table


def main():
    arguments = parser(__doc__, data=False)
    arguments.add_argument("folder", type=Path)
    arguments.add_argument("--out", type=Path, required=True)
    arguments.add_argument("--methods", default=METHODS)
    arguments.add_argument("--epochs", type=int)
    arguments.add_argument("--repeats", type=int, default=10)
    table = table_1(**vars(arguments.parse_args()))
    print_table(["task", *table], table.itertuples())


if __name__ == "__main__":
    main()
