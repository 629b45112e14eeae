"""What the benchmarks share: the organs' sites, the prevalence sweep's draws, timing and tables."""

import argparse
import csv
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations, product
from pathlib import Path

import numpy as np

SITES = ("tampa", "torino", "shenyang")
PAIRS = list(permutations(SITES, 2))
PREVALENCES = (0, 5, 15, 50, 85, 95, 100)
DEVELOPMENT_SEEDS = range(2)


@dataclass(frozen=True)
class Organ:
    """An organ's sweep: its sites, the percentages malignant, and the most images that a target has."""

    sites: tuple
    prevalences: tuple
    size: int


ORGANS = {
    "colon": Organ(SITES, PREVALENCES, 300),
    "breast": Organ(("parana", "porto"), (0, 15, 50, 85, 100), 200),
}


def seed_range(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def parser(description, data=True, peers=False, seeds=None, organs=False):
    """``seeds`` is the default of ``--seeds``, for a benchmark that has one."""
    arguments = argparse.ArgumentParser(description=description)
    if data:
        arguments.add_argument("data", type=Path, help="the data folder that docs/benchmarks.md describes")
    if peers:
        arguments.add_argument("--peers", required=True, help="the Python of a virtual environment with the peers")
    if seeds:
        arguments.add_argument("--seeds", type=seed_range, default=seeds, help="one draw for each, as in 100-104")
    if organs:
        arguments.add_argument("--organs", nargs="+", choices=ORGANS, default=list(ORGANS))
    return arguments


@dataclass(frozen=True, eq=False)
class Site:
    """An embedded site. ``y`` is 1 for malignant. ``cases`` join the sheet's cases and the duplicates found."""

    name: str
    images: object
    X: np.ndarray
    y: np.ndarray
    copies: np.ndarray
    cases: np.ndarray

    @classmethod
    def of(cls, name, images):
        from histoshift.features.copies import copy_groups
        from histoshift.metrics.groups import independent_groups

        (copies,) = copy_groups(images)
        y = (images.column("label") == "malignant").astype(int)
        return cls(name, images, images.tiles.values, y, copies, independent_groups(images.column("case"), copies))

    @cached_property
    def summary(self):
        """The site as a source of the default method. Making it once leaves each fit quick."""
        from histoshift.methods.source_summary import SourceSummary

        return SourceSummary.of(self.X, self.y, cases=self.cases, copies=self.copies)

    def tiles(self, rows):
        """These rows' features, with what the check for unfamiliar images needs."""
        extras = {"appearance": self.images.tiles.extras["appearance"][rows]}
        return replace(self.images.tiles, values=self.X[rows], owner=np.arange(len(rows)), extras=extras)

    def draw_up_to(self, prevalence, seed, most):
        """As ``draw``, but with fewer images where the site has too few of a class. None is drawn twice."""
        shares = {1: prevalence, 0: 100 - prevalence}
        room = [100 * np.sum(self.y == label) // share for label, share in shares.items() if share]
        return self.draw(prevalence, seed, min(most, *room))

    def draw(self, prevalence, seed, size=300, among=True):
        """Row numbers, shuffled, of a target with this percentage of malignant images."""
        rng, sick = np.random.default_rng([seed, prevalence]), round(size * prevalence / 100)
        pools = [np.flatnonzero((self.y == c) & among) for c in (1, 0)]
        drawn = [rng.choice(pool, n, replace=n > len(pool)) for pool, n in zip(pools, (sick, size - sick), strict=True)]
        return rng.permutation(np.concatenate(drawn))


def embedded(path, encoder=None, precision="auto"):
    """A sheet's or folder's labelled images, embedded by the product. Only the first call is slow: it has a cache."""
    from histoshift.catalog import DEFAULT_ENCODER
    from histoshift.features.embedding import Embedder
    from histoshift.features.encoders import open_encoder
    from histoshift.features.tiles import Tiling
    from histoshift.hardware import Hardware
    from histoshift.io.inputs import read_labelled

    embedder = Embedder(open_encoder(encoder or DEFAULT_ENCODER), Hardware(precision=precision))
    return embedder.embed(read_labelled(path), Tiling())


def organ_sites(data, organ, encoder=None, precision="auto"):
    """An organ's sites by name, on the default encoder unless another is given."""
    sheets = {name: data / organ / f"{name}.csv" for name in ORGANS[organ].sites}
    return {name: Site.of(name, embedded(sheet, encoder, precision)) for name, sheet in sheets.items()}


def colon_sites(data, encoder=None, precision="auto"):
    return organ_sites(data, "colon", encoder, precision)


def draws(sites, seeds, prevalences, most):
    """``(source, target, rows, keys)`` for each ordered pair of sites, seed and prevalence. ``keys`` names the draw."""
    for (source, target), seed, prevalence in product(permutations(sites.values(), 2), seeds, prevalences):
        keys = {"source": source.name, "target": target.name, "seed": seed, "prevalence": prevalence}
        yield source, target, target.draw_up_to(prevalence, seed, most), keys


def write_target(site, rows, sheet):
    """Write a sheet of these rows' images, with no labels or cases, and return its path."""
    with sheet.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["image"], *([site.images.paths[row].resolve()] for row in rows)])
    return sheet


def surf_domains(data):
    """Office-Caltech10. Each row is divided by its sum, then each feature standardised within its domain."""
    from scipy.io import loadmat
    from sklearn.preprocessing import scale

    files = {
        name[0].upper(): loadmat(data / "features" / f"{name}_SURF_L10.mat")
        for name in ("Caltech10", "amazon", "webcam", "dslr")
    }
    return {
        name: (scale(f["fts"] / f["fts"].sum(axis=1, keepdims=True)), f["labels"].ravel()) for name, f in files.items()
    }


def timed(function, *arguments, **options):
    """(seconds, result)."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def peak_gigabytes():
    """This process's largest resident size so far."""
    import resource  # Windows has none, and the tests import this module.

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def in_process(module, *arguments, python=sys.executable, **environment):
    """Run ``python -m module`` from the project's root, and return the JSON on its last line."""
    command = [python, "-m", module, *map(str, arguments)]
    root = Path(__file__).resolve().parents[1]
    done = subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-3000:])
    return json.loads(done.stdout.splitlines()[-1])


def print_table(header, rows, digits=1):
    """Print a Markdown table, each row as soon as it is ready."""
    print("\n| " + " | ".join(map(str, header)) + " |\n|" + "---|" * len(header))
    for row in rows:
        cells = [f"{cell:.{digits}f}" if isinstance(cell, float | np.floating) else str(cell) for cell in row]
        print("| " + " | ".join(cells) + " |", flush=True)
