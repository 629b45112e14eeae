"""Every command through the CLI and through Python, on a small and a ten times larger input, beside its peer.

The CLI's and the peers' times include start-up. Python's leave out imports. Nothing is cached. Training is cut to a
fixed number of patches or one epoch; ``benchmarks.training`` has its peer.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import histoshift
from benchmarks.common import in_process, parser, print_table, timed
from benchmarks.deep import sample
from benchmarks.slides import build_slide, export_network
from histoshift.networks.weights import find_encoder

SIZES = {"small": 1, "large": 10}


def jobs(data, model, folder, times):
    """Each is (command, inputs, options, the peer's arguments)."""
    source, target = (sample(data, site, 30 * times, folder) for site in ("shenyang", "tampa"))
    weights, run, slide = find_encoder("dinov2-small").weights, folder / "adapt-CLI", folder / "slide.tif"
    build_slide(data / "kidney" / "hubmap-train.tif", slide, 10_000, int(2500 * times**0.5))
    stages = pd.read_csv(data / "colon-stages" / "all.csv").query("stage < 2").groupby("stage").head(4 * times)
    stages = stages.assign(
        **{name: [data / "colon-stages" / cell for cell in stages[name]] for name in ("image", "mask")}
    )
    stages.drop(columns="split").to_csv(study := folder / "study.csv", index=False)
    fields = sorted((data / "nuclei").glob("*.jpg"))
    copies = [folder / f"field-{index}.jpg" for index in range(2 * times)]
    for index, path in enumerate(copies):
        # Identical files would be counted only once.
        path.write_bytes(fields[index % len(fields)].read_bytes() + bytes(index))
    pd.DataFrame({"image": copies}).to_csv(cells := folder / "cells.csv", index=False)
    pd.read_csv(target).head(1 if times == 1 else 300).to_csv(new := folder / "new.csv", index=False)
    yield "embed", [target], {}, [target, weights]
    yield "adapt", [source, target], {}, [source, target, weights]
    yield "predict", [run, new], {}, [new, weights]
    yield "evaluate", [run, target], {}, None
    yield "export", [run], {}, None
    yield "compare", [source, target], {"methods": "none,robust,udalsp"}, None
    yield "normalize", [target], {}, [target]
    yield "nuclei", [cells], {"mpp": 0.25}, [cells]
    yield "finetune", [source], {"epochs": 1}, None
    yield "segment_train", [study], {"epochs": 1, "patches": 32 * times}, None
    yield "segment_adapt", [folder / "segment_train-CLI", study], {"patches": 8 * times, "rounds": 1}, None
    if model:
        yield "segment_run", [model, slide], {}, [slide, folder / "net.pt", export_network(model, folder / "net.pt")]


def through_cli(name, inputs, options):
    words = [*name.split("_"), *inputs, *(word for key, value in options.items() for word in (f"--{key}", value))]
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "histoshift", *map(str, words)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    seconds, peak = 0, 0
    while child.poll() is None:  # A child's own count of its peak starts from this process's.
        status = Path(f"/proc/{child.pid}/status").read_text().partition("VmHWM:")[2].split()
        seconds, peak = time.perf_counter() - start, int(status[0]) * 1024 / 1e9 if status else peak
        time.sleep(0.01)
    if child.returncode:
        raise RuntimeError(json.dumps(list(map(str, words))))
    return seconds, peak


def main():
    arguments = parser(__doc__, peers=True)
    arguments.add_argument("--model", type=Path, help="the run that benchmarks.kidney trained, to time segment run")
    arguments.add_argument("--only", nargs="+", help="the commands to time")
    arguments.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    options = arguments.parse_args()
    functions, results = {name: getattr(histoshift, name) for name in histoshift.__all__}, {}
    for times in map(SIZES.get, options.sizes):
        with tempfile.TemporaryDirectory() as own:
            folder = Path(own)
            for name, inputs, settings, peer in jobs(
                options.data.resolve(), options.model and options.model.resolve(), folder, times
            ):
                if options.only and name not in options.only:
                    continue
                row = results.setdefault(name.replace("_", " "), [])
                for route in ("CLI", "Python"):
                    os.environ["HISTOSHIFT_CACHE"] = str(folder / f"cache-{name}-{route}")
                    out = {} if name == "evaluate" else {"out": folder / f"{name}-{route}{'.npz' * (name == 'embed')}"}
                    if route == "CLI":
                        row += through_cli(name, inputs, settings | out)
                    else:
                        row.append(timed(functions[name], *inputs, **settings | out)[0])
                row.append(timed(in_process, "benchmarks.peers", name, *peer, python=options.peers)[0] if peer else "")
                print(name, times, row[-4:], file=sys.stderr)
    columns = [f"{size}: {title}" for size in options.sizes for title in ("CLI", "GB", "Python", "peer")]
    print_table(["seconds", *columns], ([name, *row] for name, row in results.items()))


if __name__ == "__main__":
    main()
