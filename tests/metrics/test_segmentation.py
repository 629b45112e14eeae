import numpy as np
import pytest
import shapely

from histoshift.io.annotations.shapes import Outline, paint
from histoshift.metrics.segmentation import overlap_counts, segmentation_scores
from tests.helpers import discs


def test_scores_equal_a_count_of_pixels():
    ours, theirs, region = discs(0), discs(1)[:5], shapely.box(0, 0, 320, 200)
    a, b = np.zeros((2, 800, 1280), np.uint8)
    paint(a, ours, 1, (0, 0), 0.25)
    paint(b, theirs, 1, (0, 0), 0.25)
    counts = overlap_counts(*([Outline("x", shape) for shape in side] for side in (ours, theirs)), region)
    scores = {name: score["value"] for name, score in segmentation_scores(counts[None], np.zeros(1, int)).items()}
    expected = {
        "dice": 2 * (a & b).sum() / (a.sum() + b.sum()),
        "recall": a[b > 0].mean(),
        "precision": b[a > 0].mean(),
    }
    expected["all_foreground_dice"] = 2 * b.mean() / (1 + b.mean())
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=0.002)


def test_an_object_within_one_of_another_class_counts_once():
    tile, gland = shapely.box(0, 0, 200, 200), shapely.box(50, 50, 146, 146)
    wanted = [Outline("Tumour", tile), Outline("Gland", gland)]

    def scores(found):
        counts = overlap_counts(found, wanted, tile)
        return {name: score["value"] for name, score in segmentation_scores(counts[None], np.zeros(1, int)).items()}

    assert set(scores([Outline("Tumour", tile - gland), Outline("Gland", gland)]).values()) == {1}
    assert scores([Outline("Tumour", tile)])["dice"] == pytest.approx(1 - 96**2 / 200**2)
