import numpy as np
import pytest
from scipy import stats

from histoshift.methods import offsets

NO_LABELS = np.zeros(0), np.zeros(0, bool)


def test_the_posterior_is_the_stated_model():
    """A literal transcription, on margins that lie on the bins."""
    margins = np.array([-0.9, -0.8, -0.8, -0.5, 0, 0.7, 0.9, 1, 1.1]) + 0.4
    known, above = np.array([0.4, 1.3]), np.array([False, True])
    grid = offsets._MIXES, 0.4 + offsets._OFFSETS, offsets._SEPARATIONS, offsets._SPREADS
    mix, offset, separation, spread = np.meshgrid(*grid, indexing="ij")

    def parts(margin):
        low, high = (stats.t.pdf(margin, 6, offset + side * separation, spread) for side in (-1, 1))
        return (1 - mix) * low, mix * high

    weight = (mix * (1 - mix)) ** 0.25 * stats.t.pdf(offset, 4, 0, 0.37)
    weight *= stats.norm.pdf(np.log(separation / 0.75), 0, 0.6) * stats.norm.pdf(np.log(spread / 0.4), 0, 0.6)
    weight *= np.prod([sum(parts(margin)) for margin in margins], axis=0)
    for margin, side in zip(known, above, strict=True):
        weight *= 0.03 + np.minimum(parts(margin)[int(side)] / sum(parts(margin)), 0.5)

    found = offsets.boundary(margins, known, above, noise=0)
    assert found.offsets.mean() == pytest.approx(np.average(offset, weights=weight), abs=0.01)
    assert found.separation == pytest.approx(np.average(separation, weights=weight), abs=0.001)


@pytest.mark.parametrize("seed", range(5))
def test_two_bumps_leave_less_doubt_than_one(seed):
    rng = np.random.default_rng(seed)
    offset = rng.uniform(-1, 1)
    two = offsets.boundary(offset + rng.normal(rng.choice([-1, 1], 200), 0.2), *NO_LABELS, noise=0)
    one = offsets.boundary(rng.normal(0, 0.2, 200), *NO_LABELS, noise=0)

    assert two.offsets.mean() == pytest.approx(offset, abs=0.15)
    assert two.offsets.std() < one.offsets.std() / 2
