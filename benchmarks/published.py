"""The baselines beside their published accuracy on Office-Caltech10 (SURF) and from USPS to MNIST."""

from itertools import permutations

import numpy as np
from scipy.io import loadmat

from benchmarks.common import parser, print_table, surf_domains
from histoshift.methods import ARTL, GFK, JDA, JGSA, MEDA, OTGL, PGCD, TCA, UDALSP
from histoshift.methods.kernels import unit_rows

# As printed by Long et al. 2013 (JDA, GFK, TCA on digits), Zhang et al. 2017 (JGSA) and Wang et al. 2018 (the rest).
SURF = [
    (TCA(), 46.2),
    (GFK(), 42.95),
    (JDA(), 46.31),
    (JGSA(), 50.04),
    (ARTL(), 44.3),
    (MEDA(), 52.7),
    (PGCD(k=15, alpha=1, gamma=1, max_iter=20), "none"),
    (OTGL(), "none"),
    (UDALSP(), "none"),
]
DIGITS = [(JDA(lam=0.1, linear_kernel=False), 59.65), (ARTL(), 67.7)]


def accuracy(model, source, target):
    return 100 * np.mean(model.fit(*source, X_target=target[0]).transduction_ == target[1])


def main():
    data = parser(__doc__).parse_args().data
    tasks = list(permutations(surf_domains(data).values(), 2))
    rows = ([model, np.mean([accuracy(model, *task) for task in tasks]), figure] for model, figure in SURF)
    print_table(["SURF, mean of 12 tasks", "ours", "published"], rows, 2)
    file = loadmat(data / "features" / "USPS_vs_MNIST.mat")
    digits = [(unit_rows(file[f"X_{site}"].T.astype(float)), file[f"Y_{site}"].ravel()) for site in ("src", "tar")]
    print_table(["USPS to MNIST", "ours", "published"], ([m, accuracy(m, *digits), figure] for m, figure in DIGITS), 2)


if __name__ == "__main__":
    main()
