"""The default method on unseen cases, tiny targets, a lopsided source, missing classes, and with extra knowledge."""

from itertools import permutations

import numpy as np
import pandas as pd

from benchmarks.common import PAIRS, PREVALENCES, colon_sites, parser, print_table, seed_range, surf_domains
from benchmarks.sweep import HEADER, fitted, scored, summary
from histoshift.methods import RobustUDALSP, Unadapted


def draws(sites, seeds, prevalences=PREVALENCES):
    for source, target in PAIRS:
        for seed in seeds:
            for prevalence in prevalences:
                yield sites[source], sites[target], prevalence, seed


def unseen_cases(sites, seeds):
    """Adapt to half of the site's cases and predict the other half. Small pools are drawn with replacement."""
    parts = []
    for source, target, prevalence, seed in draws(sites, seeds):
        half = np.random.default_rng(seed).permutation(target.cases.max() + 1)[target.cases] % 2 == 0
        seen, new = (target.draw(prevalence, seed, among=side) for side in (half, ~half))
        p = fitted(RobustUDALSP(), source, target, seen).predict_proba(target.X[new])[:, 1]
        parts.append(pd.DataFrame({"prevalence": prevalence, "y": target.y[new], "p": p}))
    return summary(scored(pd.concat(parts)))


def against_unadapted(sites, seeds, size=300, lopsided=None):
    results = []
    for source, target, prevalence, seed in draws(sites, seeds):
        rows = target.draw(prevalence, seed + 1000 * (size < 300), size)
        among = None if lopsided is None else source.draw(lopsided, seed, 480)
        models = (fitted(kind(), source, target, rows, among) for kind in (Unadapted, RobustUDALSP))
        results.append([100 * np.mean(model.transduction_ == target.y[rows]) for model in models])
    return np.mean(results, axis=0)


def missing_classes(data, seeds):
    """Accuracy of each SURF task, with five random classes left in the target."""
    domains, tasks = surf_domains(data), []
    for source, target in permutations(domains, 2):
        (X, y), results = domains[target], []
        for seed in seeds:
            keep = np.isin(y, np.random.default_rng(seed).permutation(np.unique(y))[:5])
            models = (kind().fit(*domains[source], X_target=X[keep]) for kind in (Unadapted, RobustUDALSP))
            results.append([100 * np.mean(model.transduction_ == y[keep]) for model in models])
        tasks.append(np.mean(results, axis=0))
    return np.array(tasks)


def with_knowledge(sites, seeds):
    """Scored on the same 250 images of each draw; known labels come from its first 50."""
    results = {}
    for source, target, prevalence, seed in draws(sites, seeds, (5, 50, 95)):
        rows = target.draw(prevalence, seed)
        models = {"nothing": RobustUDALSP(), "--prevalence": RobustUDALSP(prevalence={1: prevalence / 100})}
        models["--sensitivity 0.98"] = RobustUDALSP(sensitivity=0.98)
        models = {name: fitted(model, source, target, rows) for name, model in models.items()}
        for n in (10, 50):
            known = {"X_known": target.X[rows[:n]], "y_known": target.y[rows[:n]]}
            models[f"--known, {n} labels"] = fitted(RobustUDALSP(), source, target, rows[n:], **known)
        rest = rows[50:][~np.isin(target.copies[rows[50:]], target.copies[rows[:50]])]
        for name, model in models.items():
            part = {"prevalence": prevalence, "y": target.y[rest], "p": model.predict(target.X[rest])}
            results.setdefault(name, []).append(pd.DataFrame(part))
    for name, parts in results.items():
        table = scored(pd.concat(parts))
        yield [name, *summary(table), table.query("y == 1")["right"].mean()]


def main():
    arguments = parser(__doc__)
    arguments.add_argument("--seeds", type=seed_range, default="100-104")
    arguments.add_argument("--unseen-seeds", type=seed_range, default="100-119")
    options = arguments.parse_args()
    sites, seeds = colon_sites(options.data), options.seeds
    print_table(HEADER, [["predict on unseen cases", *unseen_cases(sites, options.unseen_seeds)]])
    rows = [[f"target of {size}", *against_unadapted(sites, seeds, size)] for size in (1, 10, 30)]
    rows += [[f"source {share}% malignant", *against_unadapted(sites, seeds, lopsided=share)] for share in (10, 90)]
    tasks = missing_classes(options.data, seeds)
    rows += [["SURF, half the classes", *tasks.mean(axis=0)], ["its worst task", *tasks[np.diff(tasks).argmin()]]]
    print_table(["setting", "unadapted", "robust"], rows)
    print_table(["supplied", 5, 50, 95, *HEADER[-3:], "sensitivity overall"], with_knowledge(sites, seeds))


if __name__ == "__main__":
    main()
