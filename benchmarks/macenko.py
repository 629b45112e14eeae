"""Macenko normalisation of real 224 px tiles, beside torchstain's CPU back ends."""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.common import in_process, parser, print_table, timed


def torchstain_rates(tiles, out):
    import torch
    import torchstain

    rates = {}
    for name, inputs in (("numpy", tiles), ("torch", [torch.tensor(tile).permute(2, 0, 1).float() for tile in tiles])):
        normalise = torchstain.normalizers.MacenkoNormalizer(backend=name).normalize
        runs = [timed(lambda f=normalise, x=inputs: [f(tile, stains=False)[0] for tile in x]) for _ in range(3)]
        rates[f"torchstain, {name}"] = len(tiles) / min(seconds for seconds, _ in runs)
    np.save(out, np.stack(runs[0][1]))
    return rates


def main():
    arguments = parser(__doc__, peers=True)
    arguments.add_argument("--child")
    options = arguments.parse_args()
    tiles = [np.array(Image.open(path).convert("RGB")) for path in sorted((options.data / "colon").glob("*/*/*"))[::10]]
    if options.child:
        print(json.dumps(torchstain_rates(tiles, options.child)))
        return
    from histoshift.executor import batched, imap
    from histoshift.histology.stain import macenko

    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "theirs.npy"
        rates = in_process(
            "benchmarks.macenko", options.data.resolve(), "--peers", "-", "--child", out, python=options.peers
        )
        theirs = np.load(out)
    fastest = max(rates.values())
    for name, workers in (("histoshift, one thread", 1), ("histoshift, all cores", 0)):
        work = (imap(lambda batch: list(map(macenko, batch)), batched(tiles, 16), workers=workers) for _ in range(3))
        rates[name] = len(tiles) / min(timed(list, results)[0] for results in work)
    print_table(
        ["tool", "images/s", "times the fastest peer"], [(k, rate, rate / fastest) for k, rate in rates.items()]
    )
    ours = list(map(macenko, tiles))
    gaps = np.median(np.abs(np.stack(ours) - theirs.astype(int)), axis=(1, 2, 3))
    print(f"\nA tile's median gap in grey levels: median {np.median(gaps)}, 95th percentile {np.quantile(gaps, 0.95)}.")
    print(f"Passed through: {sum(a is b for a, b in zip(ours, tiles, strict=True))} of {len(tiles)}.")


if __name__ == "__main__":
    main()
