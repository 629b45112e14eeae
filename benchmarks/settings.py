"""Choose the default method's settings leaving one site out, on the development seeds."""

from itertools import product

import pandas as pd

from benchmarks.common import DEVELOPMENT_SEEDS, SITES, colon_sites, parser, print_table
from benchmarks.sweep import HEADER, summary, sweep

GRID = {"p": (16, 24), "anchor": (0.05, 0.12), "edge": (0.25, 0.5, 1)}
ABLATIONS = {"defaults": {}, "no smoothing": {"p": 0}, "links never weaken": {"edge": 0}, "aligned": {"max_iter": 1}}


def merit(table):
    """Mean accuracy, with the rare class's recall at either end counted as two more prevalences."""
    *accuracy, _, sensitivity, specificity = summary(table)
    return (sum(accuracy) + sensitivity + specificity) / (len(accuracy) + 2)


def main():
    sites = colon_sites(parser(__doc__).parse_args().data)
    grid = [dict(zip(GRID, values, strict=True)) for values in product(*GRID.values())]
    tables = [sweep(sites, "robust", DEVELOPMENT_SEEDS, params) for params in grid]
    print_table([*HEADER, "merit"], ([params, *summary(t), merit(t)] for params, t in zip(grid, tables, strict=True)))
    held_out = []
    for site in SITES:
        best = max(range(len(grid)), key=lambda i: merit(tables[i].query(f"source != '{site}' and target != '{site}'")))
        print(f"Without {site}: {grid[best]}")
        held_out.append(tables[best].query(f"target == '{site}'"))
    rows = [["each target under settings chosen without it", *summary(pd.concat(held_out))]]
    rows += [[name, *summary(sweep(sites, "robust", DEVELOPMENT_SEEDS, params))] for name, params in ABLATIONS.items()]
    print_table(HEADER, rows)


if __name__ == "__main__":
    main()
