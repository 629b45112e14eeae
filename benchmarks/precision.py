"""Whether int8 keeps the sweep's labels: refitted on its features, and with a bfloat16 model applied to them."""

import numpy as np

from benchmarks.common import PAIRS, PREVALENCES, colon_sites, parser
from benchmarks.sweep import fitted
from histoshift.methods import RobustUDALSP


def main():
    data = parser(__doc__).parse_args().data
    usual, rough = (colon_sites(data, "resnet50", precision) for precision in ("auto", "int8"))
    rows = []
    for (source, target), prevalence in ((pair, prevalence) for pair in PAIRS for prevalence in PREVALENCES[1::2]):
        drawn = usual[target].draw(prevalence, 100)
        first, second = (fitted(RobustUDALSP(), sites[source], sites[target], drawn) for sites in (usual, rough))
        calls, y = (
            (first.transduction_, second.transduction_, first.predict(rough[target].X[drawn])),
            usual[target].y[drawn],
        )
        rows.append(
            [np.mean(a == b) for a, b in ((calls[0], calls[1]), (calls[0], calls[2]), (calls[0], y), (calls[1], y))]
        )
    print(
        "Same label: {:.2%} refitted, {:.2%} with a saved model. Accuracy: {:.2%}, and {:.2%} in int8.".format(
            *np.mean(rows, axis=0)
        )
    )


if __name__ == "__main__":
    main()
