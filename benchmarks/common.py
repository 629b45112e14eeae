"""What the benchmarks share: the colon sites, the prevalence sweep's draws, timing and tables."""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np

SITES = ("tampa", "torino", "shenyang")
PAIRS = list(permutations(SITES, 2))
PREVALENCES = (0, 5, 15, 50, 85, 95, 100)
DEVELOPMENT_SEEDS, REPORT_SEEDS = range(2), range(100, 120)


def parser(description, data=True, peers=False):
    arguments = argparse.ArgumentParser(description=description)
    if data:
        arguments.add_argument("data", type=Path, help="the data folder that docs/benchmarks.md describes")
    if peers:
        arguments.add_argument("--peers", required=True, help="the Python of a virtual environment with the peers")
    return arguments


@dataclass
class Site:
    """An embedded site. ``y`` is 1 for malignant. ``cases`` join the sheet's cases and the duplicates found."""

    images: object
    X: np.ndarray
    y: np.ndarray
    copies: np.ndarray
    cases: np.ndarray

    def draw(self, prevalence, seed, size=300, among=True):
        """Row numbers, shuffled, of a target with this percentage of malignant images."""
        rng, sick = np.random.default_rng([seed, prevalence]), round(size * prevalence / 100)
        pools = [np.flatnonzero((self.y == c) & among) for c in (1, 0)]
        drawn = [rng.choice(pool, n, replace=n > len(pool)) for pool, n in zip(pools, (sick, size - sick), strict=True)]
        return rng.permutation(np.concatenate(drawn))


def colon_sites(data, encoder="dinov2-small", precision="auto"):
    """The three sites, embedded by the product. Features are cached, so only the first call is slow."""
    from histoshift.features.copies import copy_groups
    from histoshift.features.embedding import Embedder
    from histoshift.features.encoders import open_encoder
    from histoshift.features.tiles import Tiling
    from histoshift.hardware import Hardware
    from histoshift.io.inputs import read_labelled
    from histoshift.metrics.groups import independent_groups

    embedder, sites = Embedder(open_encoder(encoder), Hardware(precision=precision)), {}
    for name in SITES:
        images = embedder.embed(read_labelled(data / "colon" / f"{name}.csv"), Tiling())
        (copies,) = copy_groups(images)
        y = (images.column("label") == "malignant").astype(int)
        sites[name] = Site(images, images.tiles.values, y, copies, independent_groups(images.column("case"), copies))
    return sites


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
