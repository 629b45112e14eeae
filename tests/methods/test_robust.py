import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from histoshift.errors import SettingError
from histoshift.methods import UDALSP, RobustUDALSP, Unadapted
from histoshift.methods.calibration import posterior_at_own_mix
from histoshift.methods.source_summary import SourceSummary
from histoshift.metrics.calibration import calibration_error
from tests.helpers import shifted_blobs


def accuracy(model, Xs, ys, Xt, yt, **more):
    return np.mean(model.fit(Xs, ys, X_target=Xt, **more).transduction_ == yt)


@pytest.mark.parametrize("sick", [0, 15, 150, 285, 300])
def test_right_at_any_prevalence(sick):
    problems = [shifted_blobs(seed, (150, 150), (300 - sick, sick), shift=0.4) for seed in range(4)]
    ours, plain = (np.mean([accuracy(kind(), *p) for p in problems]) for kind in (RobustUDALSP, Unadapted))
    assert ours > 0.97 and ours >= plain - 0.01


def test_the_papers_method_fails_on_the_same_one_class_target():
    assert accuracy(UDALSP(), *shifted_blobs(0, (150, 150), (300, 0), shift=0.4)) < 0.9


@pytest.mark.parametrize("rare", [0, 1])
def test_a_rare_class_survives(rare):
    Xs, ys, Xt, yt = shifted_blobs(2, (150, 150), (294, 6) if rare else (6, 294), shift=0.3)
    assert (RobustUDALSP().fit(Xs, ys, X_target=Xt).transduction_[yt == rare] == rare).sum() >= 5


def test_copies_count_once():
    Xs, ys, Xt, _ = shifted_blobs(noise=1.0)
    source, target = (np.r_[np.arange(len(rows)), np.zeros(25, int)] for rows in (Xs, Xt))
    plain = RobustUDALSP().fit(Xs, ys, X_target=Xt)
    padded = RobustUDALSP().fit(Xs[source], ys[source], X_target=Xt[target], copies=source, target_copies=target)
    np.testing.assert_allclose(padded.predict_proba(Xt), plain.predict_proba(Xt), atol=0.02)


@pytest.mark.parametrize("noise", [0.6, 2.0, 4.0])
def test_probabilities_follow_the_difficulty(noise):
    Xs, ys, Xt, yt = shifted_blobs(0, (400, 400), (500, 500), shift=0.2, noise=noise)
    assert calibration_error(yt, RobustUDALSP().fit(Xs, ys, X_target=Xt).label_distributions_) < 0.08


def test_the_mix_is_recovered_from_calibrated_probabilities():
    rng = np.random.default_rng(0)
    p = 1 / (1 + np.exp(-2 * rng.normal(np.where(rng.random(20_000) < 0.15, 1, -1))))
    assert posterior_at_own_mix(np.column_stack([1 - p, p]))[:, 1].mean() == pytest.approx(0.15, abs=0.015)


def test_a_given_prevalence_and_sensitivity_move_the_calls():
    Xs, ys, Xt, yt = problem = shifted_blobs(0, (300, 300), (900, 100), shift=0, noise=2.0)
    assert accuracy(RobustUDALSP(prevalence={1: 0.1}), *problem) > accuracy(RobustUDALSP(), *problem) + 0.01
    plain, keen = (RobustUDALSP(sensitivity=s).fit(Xs, ys, X_target=Xt) for s in (None, 0.98))
    assert plain.transduction_[yt == 1].mean() < 0.94 <= keen.transduction_[yt == 1].mean()
    assert (plain.label_distributions_ == keen.label_distributions_).all()


def with_offset(seed, sick, offset):
    """A target of 300 whose rows have all moved by ``offset`` half-distances along the source's class direction."""
    Xs, ys, Xt, yt = shifted_blobs(seed, (150, 150), (300 - sick, sick), shift=0)
    return Xs, ys, Xt + offset * (Xs[ys == 1].mean(0) - Xs[ys == 0].mean(0)) / 2, yt


@pytest.mark.parametrize("offset", [-1.3, 1.3, 2])
@pytest.mark.parametrize("sick", [60, 150])
def test_two_clear_groups_place_the_boundary_whatever_the_offset(sick, offset):
    problem = with_offset(0, sick, offset)
    assert accuracy(Unadapted(), *problem) < 0.85
    assert accuracy(RobustUDALSP(), *problem) > 0.97


def test_one_group_near_the_boundary_is_in_doubt_until_it_is_labelled():
    Xs, ys, Xt, yt = with_offset(0, 0, 1.2)
    blind = RobustUDALSP().fit(Xs, ys, X_target=Xt)
    assert (blind.transduction_ == 1).mean() > 0.5
    assert (blind.label_distributions_[:, 1] < 0.9).mean() > 0.97

    told = RobustUDALSP().fit(Xs, ys, X_target=Xt[10:], X_known=Xt[:10], y_known=yt[:10])
    assert (told.transduction_ == 0).mean() > 0.97


def test_a_given_prevalence_settles_the_same_doubt():
    assert accuracy(RobustUDALSP(prevalence={1: 0.01}), *with_offset(0, 0, 1.2)) > 0.97


def test_the_probabilities_are_the_mean_of_the_draws():
    Xs, ys, Xt, _ = with_offset(0, 0, 1)
    model = RobustUDALSP().fit(Xs, ys, X_target=Xt)
    draws = model.predict_draws(Xt)
    np.testing.assert_allclose(draws.mean(axis=0), model.predict_proba(Xt))
    assert np.ptp(draws[:, :, 1].mean(axis=1)) > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_the_names_of_two_classes_do_not_matter(seed):
    Xs, ys, Xt, _ = shifted_blobs(seed, (80, 120), (150, 40), shift=0.6, noise=1.2)
    summary = SourceSummary.of(Xs, ys)
    swapped = replace(summary, means=summary.means[::-1])
    one, other = (RobustUDALSP().fit_summary(given, X_target=Xt).label_distributions_ for given in (summary, swapped))
    np.testing.assert_allclose(one, other[:, ::-1], atol=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_random_labels_do_not_vote_a_rare_class_down(seed):
    Xs, ys, Xt, yt = shifted_blobs(seed, (150, 150), (285, 15), shift=0.4, noise=0.9)
    blind = RobustUDALSP().fit(Xs, ys, X_target=Xt).transduction_[10:]
    told = RobustUDALSP().fit(Xs, ys, X_target=Xt[10:], X_known=Xt[:10], y_known=yt[:10]).transduction_

    assert np.mean(told == yt[10:]) >= np.mean(blind == yt[10:]) - 0.01
    assert told[yt[10:] == 1].sum() >= blind[yt[10:] == 1].sum() - 1


@pytest.mark.parametrize("seed", range(3))
def test_three_labels_undo_a_sure_mistake_about_a_whole_group(seed):
    Xs, ys, Xt, yt = shifted_blobs(0, (150, 150), (100, 100), shift=0)
    aside = np.random.default_rng(seed).normal(0, 2.5, Xs.shape[1])
    apart = Xs[ys == 1].mean(0) - Xs[ys == 0].mean(0)
    mimics = Xs[ys == 1][:40] + aside - apart * (aside @ apart) / (apart @ apart)
    target = np.vstack([Xt, mimics[3:]])
    assert RobustUDALSP().fit(Xs, ys, X_target=target).label_distributions_[200:, 1].mean() > 0.99

    known = {"X_known": np.vstack([mimics[:3], Xt[:8]]), "y_known": np.r_[0, 0, 0, yt[:8]]}
    told = RobustUDALSP().fit(Xs, ys, X_target=target, **known)
    assert told.label_distributions_[200:, 1].mean() < 0.6
    assert np.mean(told.transduction_[:200] == yt) > 0.97


def test_a_label_may_name_a_class_that_the_source_lacks():
    Xs, ys, Xt, yt = shifted_blobs(0, (100, 100, 100), (100, 100, 60), shift=0.4)
    known = np.flatnonzero(yt == 2)[:3]
    model = RobustUDALSP().fit(Xs[ys < 2], ys[ys < 2], X_target=Xt, X_known=Xt[known], y_known=yt[known])

    assert model.classes_.tolist() == [0, 1, 2]
    assert all(np.mean(model.transduction_[yt == code] == code) > 0.9 for code in range(3))


def test_several_classes_each_keep_their_rows_under_an_offset():
    Xs, ys, Xt, yt = shifted_blobs(0, (100,) * 4, (120, 90, 40, 0), shift=0)
    moved = Xt + 0.6 * (Xs[ys == 0].mean(0) - Xs.mean(0))
    assert accuracy(RobustUDALSP(), Xs, ys, moved, yt) >= max(0.95, accuracy(Unadapted(), Xs, ys, moved, yt))


@pytest.mark.parametrize(
    "params",
    [{"prevalence": {1: 10}}, {"prevalence": {"x": 0.1}}, {"sensitivity": 98}, {"prevalence": 0.1}, {"max_iter": -1}],
)
def test_impossible_settings_are_refused(params):
    with pytest.raises(SettingError):
        accuracy(RobustUDALSP(**params), *shifted_blobs())


def test_a_large_target_needs_no_square_matrix():
    problem = shifted_blobs(0, (200, 200), (28_000, 2_000), shift=0.4)
    tracemalloc.start()
    right = accuracy(model := RobustUDALSP(max_nodes=500), *problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert right > 0.97 and peak < 100e6 and model.sampled_
