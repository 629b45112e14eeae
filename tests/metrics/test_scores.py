import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from histoshift.metrics.classification import classification_scores
from histoshift.metrics.groups import group_codes
from histoshift.metrics.intervals import wilson


@pytest.mark.parametrize(("classes", "positive"), [(2, 1), (2, 0), (4, None)])
def test_values_equal_scikit_learns(classes, positive):
    rng = np.random.default_rng(classes)
    truth = rng.integers(classes, size=200)
    p = (rng.random((200, classes)) + 0.4 * np.eye(classes)[truth]).round(1)
    called = p.argmax(axis=1)
    chosen = range(classes) if positive is None else [positive]
    expected = {
        "accuracy": metrics.accuracy_score(truth, called),
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, called),
        "sensitivity": np.mean([metrics.recall_score(truth == c, called == c) for c in chosen]),
        "specificity": np.mean([metrics.recall_score(truth != c, called != c) for c in chosen]),
        "precision": np.mean([metrics.precision_score(truth == c, called == c) for c in chosen]),
        "auc": np.mean([metrics.roc_auc_score(truth == c, p[:, c]) for c in chosen]),
    }
    scores = classification_scores(truth, called, p, positive, np.arange(200))
    assert {name: score["value"] for name, score in scores.items()} == pytest.approx(expected)
    assert all(0 <= score["low"] < score["value"] < score["high"] <= 1 for score in scores.values())


@pytest.mark.parametrize(("hits", "count"), [(0, 7), (45, 50), (100, 100)])
def test_wilson_equals_scipys(hits, count):
    assert wilson(hits / count, count) == pytest.approx(binomtest(hits, count).proportion_ci(method="wilson"))


def test_copies_within_a_case_do_not_narrow_the_interval():
    truth = np.repeat(np.arange(40) % 2, 10)
    called = np.where(np.arange(400) < 80, 1 - truth, truth)

    def width(groups):
        score = classification_scores(truth, called, np.eye(2)[called], 1, groups)["accuracy"]
        return score["high"] - score["low"]

    assert width(np.arange(400) // 10) == pytest.approx(np.ptp(wilson(0.8, 40)), abs=0.04)
    assert width(np.arange(400)) < 0.1


def test_no_errors_is_not_certainty_and_no_positives_is_undefined():
    truth = np.zeros(50, int)
    scores = classification_scores(truth, truth, np.eye(2)[truth], 1, np.arange(50) // 5)
    assert scores["accuracy"]["low"] == pytest.approx(wilson(1, 10)[0])
    assert scores["sensitivity"]["value"] is scores["auc"]["value"] is scores["precision"]["value"] is None


def test_an_image_with_no_case_is_its_own():
    assert len(set(group_codes(np.array(["a", "", "a", ""])))) == 3
