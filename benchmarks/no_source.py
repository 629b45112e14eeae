"""``adapt`` from a run and from its export, against adapting from the source's images.

The run was adapted to a third site or, where the organ has only two, to another draw of the target's.
"""

import tempfile
from itertools import permutations, product
from pathlib import Path

import numpy as np

import histoshift
from benchmarks.common import ORGANS, organ_sites, parser, print_table, write_target

PREVALENCES = (15, 50, 85)


def compared(sheet, earlier, target, options, size, folder):
    """Accuracy from the source's ``sheet``, from a run of it on the ``earlier`` site, and from that run's export."""
    first = write_target(earlier, earlier.draw_up_to(50, 0, size), folder / "earlier.csv")
    run = histoshift.adapt(sheet, first, folder / "run")
    starts = [sheet, run, histoshift.export(run, folder / "export")]

    figures = []
    for seed, prevalence in product(options.seeds, options.prevalences):
        rows = target.draw_up_to(prevalence, seed, size)
        images = write_target(target, rows, folder / "target.csv")
        tables = [histoshift.adapt(start, images, folder / "new", overwrite=True).table for start in starts]

        calls = np.array([table["label"] == "malignant" for table in tables])
        figures.append([*np.mean(calls == target.y[rows], axis=1), np.mean(calls[0] == calls[2])])
    return 100 * np.mean(figures, axis=0)


def organ_rows(organ, options):
    sites = organ_sites(options.data, organ)
    figures = []
    for source, target in permutations(sites, 2):
        earlier = next((name for name in sites if name not in (source, target)), target)
        sheet = options.data / organ / f"{source}.csv"
        with tempfile.TemporaryDirectory() as folder:
            figures.append(compared(sheet, sites[earlier], sites[target], options, ORGANS[organ].size, Path(folder)))
        yield [f"{source} to {target}", *figures[-1]]
    yield ["mean", *np.mean(figures, axis=0)]


def main():
    arguments = parser(__doc__, seeds="100", organs=True)
    arguments.add_argument("--prevalences", type=int, nargs="+", default=PREVALENCES)
    options = arguments.parse_args()

    header = ["from the source", "from the run", "from the export", "same calls, source and export"]
    for organ in options.organs:
        print_table([organ, *header], organ_rows(organ, options))


if __name__ == "__main__":
    main()
