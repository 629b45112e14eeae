import numpy as np
import pytest

from histoshift.methods import RobustUDALSP, Unadapted
from histoshift.methods.label_queue import most_useful
from tests.helpers import shifted_blobs


def test_the_queue_prefers_doubt_and_does_not_repeat_itself():
    rows = np.repeat(np.eye(4), 10, axis=0) + np.random.default_rng(0).normal(0, 0.01, (40, 4))
    sick = np.repeat([0.5, 0.4, 0.3, 0.001], 10)
    assert (most_useful(Unadapted(), rows, np.column_stack([1 - sick, sick]), 3) // 10).tolist() == [0, 1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_a_few_chosen_labels_settle_an_offset(seed):
    Xs, ys, Xt, yt = shifted_blobs(seed, (150, 150), (294, 6), shift=0)
    Xt = Xt + 0.7 * (Xs[ys == 1].mean(0) - Xs[ys == 0].mean(0))
    model = RobustUDALSP().fit(Xs, ys, X_target=Xt)
    assert np.mean(model.transduction_ == yt) < 0.5

    asked = most_useful(model, Xt, model.label_distributions_, 5)
    model.fit(Xs, ys, X_target=np.delete(Xt, asked, axis=0), X_known=Xt[asked], y_known=yt[asked])
    assert np.mean(model.predict(Xt) == yt) > 0.97
