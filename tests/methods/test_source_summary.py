import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from histoshift.errors import SettingError
from histoshift.methods import RobustUDALSP
from histoshift.methods.discriminant import Discriminant
from histoshift.methods.resemblance import DOUBTFUL, FOREIGN
from histoshift.methods.source_summary import SourceSummary
from tests.helpers import shifted_blobs


def test_the_discriminant_is_scikit_learns():
    X, y, Xt, _ = shifted_blobs(0, (50, 50, 50), (20, 20, 20), width=6, noise=1.5)
    summary = SourceSummary.of(X, y)
    means = (summary.means - summary.centre) @ summary.basis
    ours = Discriminant.of(means, summary.variances, np.zeros((0, 6))).scores((Xt - summary.centre) @ summary.basis)

    theirs = LinearDiscriminantAnalysis(solver="lsqr").fit(X, y).decision_function(Xt)
    ours, theirs = (np.diff(scores, axis=1) for scores in (ours, theirs))
    np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=1e-6)


def test_shifts_count_as_noise_and_the_means_lie_at_one():
    rng = np.random.default_rng(0)
    means, shifts = rng.normal(size=(2, 2, 6))
    variances = rng.uniform(1, 2, 6)
    found = Discriminant.of(means, variances, shifts)

    expected = np.linalg.solve(np.diag(variances) + shifts.T @ shifts, means[1] - means[0])
    np.testing.assert_allclose(np.diff(found.coef, axis=0)[0], 2 * expected / (expected @ (means[1] - means[0])))
    np.testing.assert_allclose(np.diff(found.scores(means), axis=1).ravel(), [-1, 1])


def test_a_stored_summary_gives_the_same_model_and_does_not_grow_with_the_source():
    Xs, ys, Xt, _ = shifted_blobs(0, (300, 300))
    stored = SourceSummary.of(Xs, ys).to_stored()
    again = RobustUDALSP().fit_summary(SourceSummary.from_stored(stored, [0, 1]), X_target=Xt)
    assert (again.label_distributions_ == RobustUDALSP().fit(Xs, ys, X_target=Xt).label_distributions_).all()

    smaller = SourceSummary.of(Xs[:100], ys[:100]).to_stored()
    assert all(array.shape == smaller[name].shape for name, array in stored.items())


def test_cross_validation_keeps_cases_together():
    cases = np.repeat(np.arange(60), 6)
    rows = np.random.default_rng(0).normal(size=(60, 200))[cases]
    assert SourceSummary.of(rows, cases % 2).accuracy > 0.9
    assert SourceSummary.of(rows, cases % 2, cases=cases).accuracy < 0.7


def sites_with_a_false_clue(seed):
    """Feature 0 tells the class everywhere. Feature 1 tells it better, but with a sign and size of each site's own."""
    rng = np.random.default_rng(seed)
    sites = np.repeat(np.arange(6), 100)
    y = np.tile([0, 1], 300)
    X = rng.normal(size=(600, 8))
    X[:, 0] += 3 * y
    X[:, 1] = 0.3 * X[:, 1] + y * np.array([6, 1, 5, 0, 4, -6])[sites]
    return X, y, sites


def test_what_differs_between_sites_is_discounted():
    X, y, sites = sites_with_a_false_clue(0)
    source = sites < 5
    pooled, told = (
        RobustUDALSP(C=1).fit(X[source], y[source], X_target=X[~source], sites=given).transduction_
        for given in (None, sites[source])
    )
    assert np.mean(told == y[~source]) > np.mean(pooled == y[~source]) + 0.05


def test_the_accuracy_with_each_site_left_out_caps_the_confidence():
    X, y, sites = sites_with_a_false_clue(0)
    y = np.where(sites == 2, 1 - y, y)
    summary = SourceSummary.of(X, y, sites=np.array(list("abcdef"))[sites])

    assert list(summary.site_accuracies) == list("abcdef")
    assert summary.site_accuracies["c"] < 0.2 < 0.8 < summary.site_accuracies["b"]
    assert summary.accuracy == pytest.approx(np.mean(list(summary.site_accuracies.values())), abs=0.01)
    sureness = RobustUDALSP().fit_summary(summary, X_target=X[sites == 0]).label_distributions_.max(axis=1)
    assert sureness.mean() <= summary.accuracy + 0.01


def test_ids_of_another_length_are_refused():
    Xs, ys, _, _ = shifted_blobs()
    with pytest.raises(SettingError, match="sites must have one id"):
        SourceSummary.of(Xs, ys, sites=[0, 1])


def tissue(kind, seed, count=200):
    """Rows that vary along eight axes of this ``kind``'s own. The first tells the class."""
    axes = np.random.default_rng(kind).normal(size=(8, 200))
    rng = np.random.default_rng([kind, seed])
    y = np.arange(count) % 2
    amounts = rng.normal(size=(count, 8))
    amounts[:, 0] = 0.3 * amounts[:, 0] + 3 * y
    return amounts @ axes + rng.normal(size=(count, 200)), y


def test_resemblance_ignores_a_shift_and_the_mix_but_not_other_tissue():
    summary = SourceSummary.of(*tissue(0, 0))
    same, y = tissue(0, 1)
    assert summary.resemblance(same + 5) == pytest.approx(summary.resemblance(same), abs=0.01)
    assert min(summary.resemblance(same), summary.resemblance(same[y == 0][:30])) > DOUBTFUL
    assert summary.resemblance(tissue(1, 1)[0]) < FOREIGN
    assert np.isnan(summary.resemblance(same[:5]))


def test_no_call_on_other_tissue_is_sure():
    X, y = tissue(0, 0)
    other = tissue(1, 1)[0] + 2 * X[y == 1].mean(axis=0)
    assert (RobustUDALSP().fit(X, y, X_target=other).label_distributions_.max(axis=1) < 0.9).mean() > 0.9
