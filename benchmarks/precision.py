"""Whether int8 keeps the sweep's labels: refitted on its features, and with a saved model of either precision."""

import numpy as np

from benchmarks.common import PAIRS, PREVALENCES, colon_sites, parser, print_table
from benchmarks.sweep import fitted, seed_range
from histoshift.methods import RobustUDALSP


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=seed_range, default="100-101")
    arguments.add_argument("--against", default="bfloat16", help="the other precision")
    options = arguments.parse_args()
    usual, rough = (colon_sites(options.data, "resnet50", precision) for precision in (options.against, "int8"))

    def agreement(source, target, prevalence, seed):
        drawn = usual[target].draw(prevalence, seed)
        first, second = (fitted(RobustUDALSP(), sites[source], sites[target], drawn) for sites in (usual, rough))
        pairs = (
            (first, second.transduction_),
            (first, first.predict(rough[target].X[drawn])),
            (second, second.predict(usual[target].X[drawn])),
            (first, usual[target].y[drawn]),
            (second, usual[target].y[drawn]),
        )
        return [100 * np.mean(model.transduction_ == labels) for model, labels in pairs]

    rows = [[agreement(*pair, p, seed) for pair in PAIRS for p in PREVALENCES] for seed in options.seeds]
    header = ["seed", "same, refitted", "same, given int8", "same, fitted on int8", "accuracy", "accuracy in int8"]
    names, means = [*options.seeds, "all"], [*np.mean(rows, axis=1), np.mean(rows, axis=(0, 1))]
    print_table(header, ([name, *row] for name, row in zip(names, means, strict=True)), 2)


if __name__ == "__main__":
    main()
