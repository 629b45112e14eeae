import tracemalloc

import numpy as np
import pytest

from histoshift.errors import SettingError
from histoshift.methods import UDALSP, RobustUDALSP, Unadapted
from histoshift.methods.calibration import posterior_at_own_mix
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
    assert accuracy(RobustUDALSP(prevalence={1: 0.1}), *problem) > accuracy(RobustUDALSP(), *problem) + 0.02
    plain, keen = (RobustUDALSP(sensitivity=s).fit(Xs, ys, X_target=Xt) for s in (None, 0.98))
    assert plain.transduction_[yt == 1].mean() < 0.94 <= keen.transduction_[yt == 1].mean()
    assert (plain.label_distributions_ == keen.label_distributions_).all()


def test_known_labels_rescue_a_large_shift():
    Xs, ys, Xt, yt = shifted_blobs(0, (150, 150), (150, 150), shift=2.0)
    problem = Xs, ys, Xt[20:], yt[20:]
    assert accuracy(RobustUDALSP(), *problem) < 0.8
    assert accuracy(RobustUDALSP(), *problem, X_known=Xt[:20], y_known=yt[:20]) > 0.95


@pytest.mark.parametrize("params", [{"prevalence": {1: 10}}, {"prevalence": {"x": 0.1}}, {"sensitivity": 98}])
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
