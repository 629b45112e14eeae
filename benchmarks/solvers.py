"""Time and memory of the feature-level methods at the paper's size: 10,000 + 317 synthetic rows of 2,048."""

import json

import numpy as np

from benchmarks.common import in_process, parser, peak_gigabytes, print_table, timed


def problem():
    """Two overlapping classes with the non-negative, low-rank look of pooled ResNet features."""
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((64, 2048), dtype=np.float32) / 8

    def site(rows, offset):
        y = rng.integers(2, size=rows)
        hidden = rng.standard_normal((rows, 64), dtype=np.float32) + offset
        hidden[:, :8] += y[:, None] - 0.5
        return np.maximum(hidden @ mixing + 0.3 * rng.standard_normal((rows, 2048), dtype=np.float32) + 0.5, 0), y

    return (*site(10_000, 0), site(317, 0.3)[0])


def measure(method):
    Xs, ys, Xt = problem()
    if method == "literal":
        from tests.oracles.udalsp import algorithm_1

        seconds, (_, outputs) = timed(algorithm_1, Xs, ys, Xt, early_stop=False)
    else:
        from histoshift.classification.method_settings import make_estimator

        model = make_estimator(method, {"early_stop": False} if method == "udalsp" else None)
        seconds, outputs = timed(model.fit, Xs, ys, X_target=Xt)[0], model.decision_function
    return {"seconds": seconds, "peak": peak_gigabytes(), "outputs": outputs(Xt).tolist()}


def main():
    arguments = parser(__doc__, data=False)
    arguments.add_argument("--methods", default="udalsp,literal", help="'literal' is the tests' transcription")
    arguments.add_argument("--child", help="measure one method in this process")
    options = arguments.parse_args()
    if options.child:
        print(json.dumps(measure(options.child)))
        return
    results = {name: in_process("benchmarks.solvers", "--child", name) for name in options.methods.split(",")}
    print_table(["method", "seconds", "peak GB"], [(k, v["seconds"], v["peak"]) for k, v in results.items()], 2)
    if {"udalsp", "literal"} <= set(results):
        fast, slow = (np.array(results[name]["outputs"]) for name in ("udalsp", "literal"))
        print(f"\nTen rounds each: {results['literal']['seconds'] / results['udalsp']['seconds']:.0f} times faster.")
        print(f"Labels agree on {np.mean(fast.argmax(1) == slow.argmax(1)):.1%}.")
        print(f"Outputs differ by at most {abs(fast - slow).max():.1e}.")


if __name__ == "__main__":
    main()
