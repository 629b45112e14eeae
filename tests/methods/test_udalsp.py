import numpy as np
import pytest

from histoshift.errors import LimitError
from histoshift.methods import UDALSP, udalsp
from tests.helpers import shifted_blobs
from tests.oracles.udalsp import algorithm_1


def assert_matches(Xs, ys, Xt, tolerance=1e-8, **params):
    labels, f = algorithm_1(Xs, ys, Xt, **params)
    model = UDALSP(**params).fit(Xs, ys, X_target=Xt)
    new = np.vstack([Xt, Xs[:5] + 0.1])
    assert (model.transduction_ == labels).all()
    np.testing.assert_allclose(model.decision_function(new), f(new), atol=tolerance)


@pytest.mark.parametrize("seed", range(12))
def test_equals_the_literal_algorithm_on_random_problems(seed):
    rng = np.random.default_rng(seed)
    classes = rng.integers(2, 6)
    Xs, ys, Xt, _ = shifted_blobs(seed, rng.integers(3, 30, classes), rng.integers(1, 20, classes), noise=1.2)
    params = {name: 10 ** rng.uniform(-1.5, 1.5) for name in ("lam", "alpha", "beta")}
    params["p"] = int(rng.integers(1, 15))

    if seed <= 2:
        params = {}
    offset = seed % 2  # Rows about the origin have negative cosines.
    assert_matches(Xs - offset, ys, Xt - offset, **params)


@pytest.mark.parametrize("target", [(1, 0, 0), (2, 0, 0), (30, 30, 0)])
def test_tiny_targets_and_a_class_with_no_pseudo_label(target):
    assert_matches(*shifted_blobs(1, (20, 20, 20), target, shift=0.2, noise=0.2)[:3])


def test_a_row_with_only_negative_cosines_is_isolated():
    Xs, ys, Xt, _ = shifted_blobs()
    Xt[0] = -Xt[1]
    assert_matches(Xs, ys, Xt)


def test_the_float32_path_of_large_problems(monkeypatch):
    monkeypatch.setattr(udalsp, "FLOAT64_ROWS", 0)
    assert_matches(*shifted_blobs(0, (400, 400), (100, 100), width=128)[:3], tolerance=1e-3)


def test_defaults_are_the_papers():
    assert UDALSP().get_params().items() >= {"lam": 0.1, "alpha": 10, "beta": 1, "p": 10}.items()


def test_refuses_what_would_not_fit_in_memory():
    rows = np.ones((20_000, 2))
    with pytest.raises(LimitError, match="robust"):
        UDALSP().fit(rows, np.arange(20_000) % 2, X_target=rows)


def test_a_large_target_is_solved_round_by_round_to_the_same_weights(monkeypatch):
    Xs, ys, Xt, _ = shifted_blobs(3, (30, 40, 20), (20, 10, 30))
    at_once = UDALSP().fit(Xs, ys, X_target=Xt).weights_
    monkeypatch.setattr("histoshift.methods.udalsp._FEW_GROUPS", 0)
    np.testing.assert_allclose(UDALSP().fit(Xs, ys, X_target=Xt).weights_, at_once, atol=1e-9)
