"""The contract that every method on features keeps."""

import json

import numpy as np
import pytest
import safetensors.numpy
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier

from histoshift.catalog import METHODS
from histoshift.classification.method_settings import make_estimator
from histoshift.errors import SettingError
from histoshift.io.arrays import pack
from tests.helpers import shifted_blobs

NAMES = np.array(["benign", "malignant", "other"])
ON_FEATURES = [name for name, method in METHODS.items() if not method.deep]


@pytest.fixture(params=ON_FEATURES)
def model(request):
    return make_estimator(request.param)


def test_string_labels_new_rows_and_a_clone(model):
    Xs, ys, Xt, yt = shifted_blobs(0, (40, 40, 40), (40, 40, 40), shift=0.3, noise=0.4)
    with pytest.raises(NotFittedError):
        model.predict(Xt)

    model.fit(Xs, NAMES[ys], X_target=Xt[:90])
    assert (model.transduction_ == model.predict(Xt[:90])).all()
    assert (model.transduction_ == clone(model).fit(Xs, NAMES[ys], X_target=Xt[:90]).transduction_).all()
    assert model.score(Xt[90:], NAMES[yt[90:]]) >= 0.9

    probabilities = model.predict_proba(Xt)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(model.predict_proba(Xt[100:101]), probabilities[100:101], atol=1e-9)


def test_save_and_load(model):
    Xs, ys, Xt, _ = shifted_blobs()
    plain, arrays = model.fit(Xs, NAMES[ys], X_target=Xt).get_state()
    loaded = type(model).from_state(json.loads(json.dumps(plain)), safetensors.numpy.load(pack(arrays)))
    np.testing.assert_allclose(loaded.predict_proba(Xt + 0.1), model.predict_proba(Xt + 0.1), atol=1e-9)
    assert loaded.predict(Xt).tolist() == model.transduction_.tolist()


def test_the_order_of_rows_changes_nothing(model):
    Xs, ys, Xt, _ = shifted_blobs(noise=1.5)
    forward = clone(model).fit(Xs, ys, X_target=Xt)
    backward = model.fit(Xs[::-1], ys[::-1], X_target=Xt[::-1])
    np.testing.assert_array_equal(forward.predict_proba(Xt), backward.predict_proba(Xt))


@pytest.mark.parametrize(("target", "width"), [((20, 20, 0), 20), ((2, 0, 0), 20), ((5, 5, 5), 200)])
def test_a_missing_pseudo_class_a_tiny_target_and_wide_rows(model, target, width):
    Xs, ys, Xt, _ = shifted_blobs(0, (20, 20, 20), target, width, shift=0.1, noise=0.1)
    probabilities = model.fit(Xs, ys, X_target=Xt).label_distributions_
    assert probabilities.shape == (len(Xt), 3) and np.isfinite(probabilities).all()


def test_bad_input_is_refused(model):
    Xs, ys, Xt, _ = shifted_blobs()
    with pytest.raises(SettingError, match="one class"):
        model.fit(Xs, 0 * ys, X_target=Xt)
    with pytest.raises(ValueError, match="features"):
        model.fit(Xs, ys, X_target=Xt[:, 1:])


def moved_sites(seed):
    return shifted_blobs(seed, (100, 100), (100, 100), shift=1.0, noise=0.5)


def turned_sites(seed, rows=200, width=100, rank=20):
    """Synthetic sites that each lie near a subspace. The target's is the source's, turned by 80 degrees."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(width, 2 * rank))).Q.T
    source_axes, other_axes = np.split(axes, 2)
    angle = np.radians(80)
    target_axes = np.cos(angle) * source_axes + np.sin(angle) * other_axes

    centres = rng.normal(size=(2, rank))
    centres -= centres.mean(axis=0)
    labels = np.arange(rows) % 2

    def site(own_axes):
        within = centres[labels] + rng.normal(size=(rows, rank))
        return within @ own_axes + 0.5 * rng.normal(size=(rows, width))

    return site(source_axes), labels, site(target_axes), labels


def mean_accuracy(name, problems):
    return np.mean([make_estimator(name).fit(Xs, ys, X_target=Xt).score(Xt, yt) for Xs, ys, Xt, yt in problems])


@pytest.mark.parametrize("name", [name for name in ON_FEATURES if name != "none"])
def test_beats_no_adaptation_on_a_seeded_shift(name):
    # GFK aligns subspaces and not means, so it is for a site that has turned, not one that has moved.
    sites = turned_sites if name == "gfk" else moved_sites
    problems = [sites(seed) for seed in range(3)]
    assert mean_accuracy(name, problems) > mean_accuracy("none", problems) + 0.02


def test_gfk_owes_its_gain_to_the_flow_and_not_to_the_nearest_row():
    problems = [turned_sites(seed) for seed in range(3)]
    nearest_row = np.mean([KNeighborsClassifier(1).fit(Xs, ys).score(Xt, yt) for Xs, ys, Xt, yt in problems])
    assert mean_accuracy("gfk", problems) > nearest_row + 0.1
