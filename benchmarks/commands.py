"""Wall time of the classifying commands, from the command line and from Python, on a small and a larger input."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import histoshift
from benchmarks.common import parser, print_table, timed
from benchmarks.deep import sample


def main():
    data, results = parser(__doc__).parse_args().data, {}
    for size in (30, 300):
        for route in ("CLI", "Python"):
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                os.environ["HISTOSHIFT_CACHE"] = str(folder / "cache")
                source, target, new = (sample(data, site, size, folder) for site in ("torino", "tampa", "shenyang"))
                jobs = {
                    "adapt, both sites": ("adapt", source, target, folder / "run"),
                    "adapt, cached": ("adapt", source, target, folder / "again"),
                    "predict": ("predict", folder / "run", new, folder / "new"),
                    "evaluate": ("evaluate", folder / "run", target),
                    "normalize": ("normalize", target, folder / "normalised"),
                }
                for title, (command, *inputs) in jobs.items():
                    if route == "Python":
                        seconds = timed(getattr(histoshift, command), *inputs)[0]
                    else:
                        words = inputs if command == "evaluate" else [*inputs[:-1], "--out", inputs[-1]]
                        line = [sys.executable, "-m", "histoshift", command, *words]
                        seconds = timed(subprocess.run, line, check=True, capture_output=True)[0]
                    results.setdefault(title, {})[f"{route}, {size} images"] = seconds
    print_table(["seconds", *results["predict"]], ([title, *row.values()] for title, row in results.items()))


if __name__ == "__main__":
    main()
