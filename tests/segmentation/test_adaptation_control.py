import cv2
import numpy as np
import pytest
import shapely

from histoshift.io.annotations.shapes import paint
from histoshift.segmentation.adaptation_control import CirclePrior, accepted, patch_cost, source_prior
from tests.helpers import discs


def test_the_cost_equals_the_papers_sums_over_pixels():
    before, now, circles = np.zeros((3, 400, 400), np.uint8)
    shapes = [shapely.box(40, 40, 160, 100), shapely.Point(280, 280).buffer(60)]
    paint(now, shapes, 1, (0, 0), 1)
    paint(before, shapes, 1, (9, 4), 1)
    for contour in cv2.findContours(now, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        centre, radius = cv2.minEnclosingCircle(contour)
        cv2.circle(circles, tuple(map(round, centre)), round(radius + 0.5), 1, -1)
    literal = (np.abs(before.astype(int) - now).sum() + (circles.astype(int) - now).sum()) / now.sum()
    assert patch_cost(before, now, CirclePrior()) == pytest.approx(literal, abs=0.02)


def test_empty_masks_and_cut_objects():
    empty, cut = np.zeros((2, 64, 64), np.uint8)
    cut[:3] = 1
    assert [patch_cost(a, b, CirclePrior()) for a, b in ((empty, empty), (cut, empty), (cut, cut))] == [0, np.inf, 0]
    passed = accepted(np.r_[np.zeros(18), 2, 2], np.arange(20) < 10, 1, np.random.default_rng(0))
    assert (passed[:10].sum(), passed[10:].sum()) == (5, 8)


def test_the_sources_prior_does_not_judge_glands_as_circles():
    glands = [shapely.box(0, 0, 10, length) for length in range(30, 60)]
    assert CirclePrior()(glands[:5]) > 1 and source_prior(glands)(glands[:5]) == 0
    assert source_prior(discs(0))(glands[:5]) > 1
