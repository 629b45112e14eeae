import pytest

from histoshift.segmentation import guard


@pytest.mark.parametrize(
    ("now", "word"),
    [((0.8, 0.1, 50), "Dice"), ((0.9, 0.07, 50), "lost"), ((0.9, 0.3, 50), "doubled"), ((0.9, 0.1, 400), "number")],
)
def test_signs_of_collapse(now, word):
    before = guard.Signs(0.9, 0.1, 50)
    assert word in guard.alarm(guard.Signs(*now), [before], 0.9)
    assert not guard.alarm(guard.Signs(0.88, 0.13, 60), [before], 0.9)


def test_a_slow_loss_of_area_counts_from_the_stages_best():
    *kept, now = (guard.Signs(0.9, area, 50) for area in (0.1, 0.14, 0.13, 0.12))
    assert "lost" in guard.alarm(now, kept, 0.9) and not guard.alarm(now, kept[2:], 0.9)
