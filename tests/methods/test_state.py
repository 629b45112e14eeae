"""What each estimator stores, and what it says that it supports."""

import inspect
from typing import ClassVar

import numpy as np
import pytest

from histoshift import methods
from histoshift.methods import Ability, NetworkHead, RobustUDALSP, Unadapted
from tests.helpers import shifted_blobs

KERNEL = {"support_", "weights_", "n_iter_"}
NEAREST = {"anchors_", "anchor_codes_", "typical_"}
PROJECTED = NEAREST | {"projection_"}
LINEAR = {"coef_", "intercept_"}
GRAPH = {
    "centre_",
    "whitener_",
    "nodes_",
    "reach_",
    "node_scores_",
    "node_smoothed_",
    "sampled_",
    "anchor_",
    "edge_rate_",
}
KNOWN = {"target_mean_", "known_rows_", "known_weights_", "borne_out_", "contradicted_"}
CALIBRATED = {"source_accuracy_", "resemblance_", "slopes_", "biases_"}

# Saved models hold these names, so they must never change.
STORED = {
    "ARTL": KERNEL,
    "GFK": PROJECTED,
    "JDA": PROJECTED,
    "JGSA": PROJECTED,
    "MEDA": KERNEL | {"projection_"},
    "OTGL": NEAREST,
    "PGCD": PROJECTED,
    "RobustUDALSP": LINEAR | GRAPH | KNOWN | CALIBRATED,
    "TCA": PROJECTED,
    "UDALSP": KERNEL,
    "Unadapted": LINEAR,
}


def fitted(estimator):
    Xs, ys, Xt, _ = shifted_blobs(0, (20, 20), (20, 20))
    return estimator.fit(Xs, ys, X_target=Xt)


@pytest.mark.parametrize("name", STORED)
def test_the_stored_names_are_fixed_and_each_is_required(name):
    kind = getattr(methods, name)
    plain, arrays = fitted(kind()).get_state()
    assert set(arrays) == STORED[name] | {"n_features_in_"}

    for missing in arrays:
        others = {key: array for key, array in arrays.items() if key != missing}
        with pytest.raises(KeyError, match=missing):
            kind.from_state(plain, others)


def test_a_sensitivity_stores_its_threshold():
    model = fitted(RobustUDALSP(sensitivity=0.9))
    plain, arrays = model.get_state()

    added = set(arrays) - STORED["RobustUDALSP"] - {"n_features_in_"}
    assert added == {"positive_", "threshold_", "expected_positives_"}
    assert RobustUDALSP.from_state(plain, arrays).threshold_ == model.threshold_


def test_a_network_head_stores_the_layers_that_it_has():
    plain = {"params": {}, "classes": ["a", "b"]}
    layers = ["head_", "bottleneck_", "feature_in_", "feature_out_", "output_in_", "output_out_"]

    for names in (layers[:1], layers):
        arrays = dict.fromkeys(names, np.ones((2, 3))) | {"n_features_in_": np.array(2)}
        assert set(NetworkHead.from_state(plain, arrays).get_state()[1]) == set(arrays)
    with pytest.raises(KeyError, match="head_"):
        NetworkHead.from_state(plain, {})
    with pytest.raises(KeyError, match="feature_out_"):
        NetworkHead.from_state(plain, dict.fromkeys(["head_", "feature_in_"], np.ones((2, 3))))


def test_renaming_or_adding_an_attribute_changes_nothing_that_is_stored():
    class Renamed(Unadapted):
        stored: ClassVar = {**Unadapted.stored, "coef_": "slopes_"}

    original = fitted(Unadapted())
    plain, arrays = original.get_state()
    renamed = Renamed.from_state(plain, arrays)
    renamed.scratch_ = np.zeros(3)

    np.testing.assert_array_equal(renamed.slopes_, original.coef_)
    assert not hasattr(renamed, "coef_")
    np.testing.assert_equal(renamed.get_state(), (plain, arrays))


@pytest.mark.parametrize("name", [*STORED, "NetworkHead"])
def test_an_estimator_supports_what_its_signatures_offer(name):
    kind = getattr(methods, name)
    offered = {*inspect.signature(kind.fit).parameters, *kind().get_params(), *dir(kind)}
    needs = {
        Ability.KNOWN_LABELS: {"X_known", "y_known"},
        Ability.GROUPS: {"cases", "copies", "target_copies"},
        Ability.CALIBRATION: {"prevalence", "sensitivity", "positive", "check_settings"},
    }

    for ability, names in needs.items():
        assert (ability in kind.supports) == (names <= offered)
