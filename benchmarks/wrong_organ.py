"""What ``adapt`` says when the target is another organ than the source, beside targets of the same organ."""

import tempfile
from itertools import product
from pathlib import Path

import pandas as pd

import histoshift
from benchmarks.common import ORGANS, organ_sites, parser, print_table, write_target

LEVELS = ["do-not-use", "needs-labels", "unchecked"]
KIDNEY_SITES = ("beijing", "aidpath")


def targets(options, folder):
    """``(organ, site, path)`` for each draw of each colon and breast site, and for each whole kidney site."""
    for organ in ORGANS:
        sites = organ_sites(options.data, organ).values()
        for site, seed, prevalence in product(sites, options.seeds, options.prevalences):
            rows = site.draw_up_to(prevalence, seed, options.images)
            yield organ, site.name, write_target(site, rows, folder / f"{site.name}-{seed}-{prevalence}.csv")
    for name in KIDNEY_SITES:
        yield "kidney", name, options.data / "kidney" / name / "images"


def verdicts(options, folder):
    """One row for each run of a source against a target of another site."""
    sources = [(organ, name) for organ in ORGANS for name in ORGANS[organ].sites if name in options.sources]
    for (organ, name), (target_organ, target_name, path) in product(sources, targets(options, folder)):
        if name != target_name:
            run = histoshift.adapt(options.data / organ / f"{name}.csv", path, folder / "run", overwrite=True)
            flagged = 100 * (run.table["flag"] != "").mean()
            yield [organ, name, target_organ, target_name, run.record["verdict"]["level"], flagged]


def by_organs(runs):
    for organs, own in runs.groupby(["source organ", "target organ"], sort=False):
        counts = [(own["verdict"] == level).sum() for level in LEVELS]
        yield [*organs, *counts, own["% flagged"].mean(), own["% flagged"].min()]


def main():
    arguments = parser(__doc__, seeds="100")
    arguments.add_argument("--sources", nargs="+", default=[name for organ in ORGANS.values() for name in organ.sites])
    arguments.add_argument("--prevalences", type=int, nargs="+", default=[50])
    arguments.add_argument("--images", type=int, default=100, help="the most that a colon or breast target has")
    options = arguments.parse_args()

    header = ["source organ", "source", "target organ", "target", "verdict", "% flagged"]
    with tempfile.TemporaryDirectory() as folder:
        runs = pd.DataFrame(verdicts(options, Path(folder)), columns=header)
    print_table(header, runs.to_numpy())
    print_table(["source", "target", *LEVELS, "% flagged", "least % flagged"], by_organs(runs))


if __name__ == "__main__":
    main()
