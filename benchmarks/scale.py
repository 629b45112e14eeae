"""``robust`` on a million synthetic rows of 768, and its sampled graph against the whole one."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import PAIRS, colon_sites, in_process, parser, peak_gigabytes, print_table, seed_range, timed
from benchmarks.sweep import HEADER, fitted, summary, sweep
from histoshift.methods import RobustUDALSP


def site(path, count, offset, sick):
    """Two overlapping classes of low rank, in a memory-mapped file."""
    rng, mixing = (
        np.random.default_rng([count, int(10 * offset)]),
        np.random.default_rng(0).standard_normal((48, 768), np.float32) / 7,
    )
    rows, y = np.lib.format.open_memmap(path, "w+", np.float32, (count, 768)), (rng.random(count) < sick).astype(int)
    for start in range(0, count, 20_000):
        own = y[start : start + 20_000]
        hidden = rng.standard_normal((len(own), 48), np.float32) + offset
        hidden[:, :8] += 1.5 * (own[:, None] - 0.5)
        rows[start : start + len(own)] = hidden @ mixing + rng.random((len(own), 768), np.float32)
    return np.load(path, mmap_mode="r"), y


def measure(count, route):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (Xs, ys), (Xt, yt) = site(folder / "s.npy", count // 10, 0, 0.5), site(folder / "t.npy", count, 0.3, 0.2)
        if route == "fit":
            seconds, model = timed(RobustUDALSP().fit, Xs, ys, X_target=Xt)
            return [seconds, peak_gigabytes(), 100 * np.mean(model.transduction_ == yt)]
        import histoshift

        np.savez(folder / "s.npz", features=Xs, image=np.arange(len(Xs)).astype("U7"), label=ys, encoder="synthetic")
        np.savez(folder / "t.npz", features=Xt, image=np.arange(count).astype("U7"), encoder="synthetic")
        del Xs, Xt
        seconds, result = timed(histoshift.adapt, folder / "s.npz", folder / "t.npz", folder / "run")
        return [seconds, peak_gigabytes(), 100 * np.mean(result.table["label"].astype(int) == yt)]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--parts", nargs="+", default=["fit", "adapt", "agreement"])
    arguments.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    arguments.add_argument("--seeds", type=seed_range, default="100-102")
    arguments.add_argument("--child", action="store_true")
    options = arguments.parse_args()
    if options.child:
        print(json.dumps(measure(options.rows[0], options.parts[0])))
        return
    jobs = [(part, count) for part in options.parts if part != "agreement" for count in options.rows]
    rows = (
        [part, count, *in_process("benchmarks.scale", "-", "--child", "--parts", part, "--rows", count)]
        for part, count in jobs
    )
    print_table(["route", "target rows", "seconds", "peak GB", "accuracy"], rows)
    if "agreement" not in options.parts:
        return
    with tempfile.TemporaryDirectory() as name:
        (Xs, ys), (Xt, _) = site(Path(name) / "s.npy", 5000, 0, 0.5), site(Path(name) / "t.npy", 16_000, 0.3, 0.2)
        whole, sampled = (RobustUDALSP(max_nodes=n).fit(Xs, ys, X_target=Xt).transduction_ for n in (16_000, 4000))
    print(f"\n16,000 synthetic rows, 4,000 nodes against all: {np.mean(whole == sampled):.2%} of labels agree.")
    sites = colon_sites(options.data)
    rows = []
    for source, target in PAIRS:
        own, every = sites[target], np.arange(len(sites[target].y))
        calls = [fitted(RobustUDALSP(max_nodes=n), sites[source], own, every).transduction_ for n in (4000, 500)]
        rows.append([100 * np.mean(a == b) for a, b in (calls, (calls[0], own.y), (calls[1], own.y))])
    header = ["whole sites, 500 nodes against all", "labels agree", "accuracy, all", "accuracy, 500"]
    print_table(header, [["mean", *np.mean(rows, axis=0)], ["least", *np.min(rows, axis=0)]], 2)
    tables = {nodes: sweep(sites, "robust", options.seeds, {"max_nodes": nodes}) for nodes in (4000, 150)}
    print_table(HEADER, ([f"at most {nodes} nodes", *summary(table)] for nodes, table in tables.items()))
    print(f"\nLabels agree on {np.mean(tables[4000]['right'] == tables[150]['right']):.2%}.")


if __name__ == "__main__":
    main()
