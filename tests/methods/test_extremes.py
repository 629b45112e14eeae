"""Every method, given synthetic features that are wild, constant or too few, and given them by a Pipeline."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from histoshift.catalog import METHODS
from histoshift.classification.method_settings import make_estimator
from histoshift.errors import SettingError
from histoshift.methods import RobustUDALSP
from histoshift.methods.extremes import ordinary_rows
from histoshift.methods.familiarity import Familiarity
from tests.helpers import shifted_blobs

Xs, ys, Xt, yt = shifted_blobs(source=(30, 30), target=(20, 20))


@pytest.fixture(params=[name for name, method in METHODS.items() if not method.deep])
def model(request):
    return make_estimator(request.param)


def with_row(rows, value):
    return np.vstack([rows, np.full((1, rows.shape[1]), value)], dtype=rows.dtype)


def familiarity(source, target):
    return Familiarity.fit(source, target, np.arange(len(target)), 1.0, 3.5)


@pytest.mark.parametrize(("value", "dtype"), [(1e3, np.float64), (1e30, np.float64), (-3e38, np.float32)])
def test_a_wild_target_row_changes_no_other_answer(model, value, dtype):
    source, target = Xs.astype(dtype), Xt.astype(dtype)
    expected = clone(model).fit(source, ys, X_target=target).label_distributions_
    found = model.fit(source, ys, X_target=with_row(target, value)).label_distributions_
    np.testing.assert_allclose(found[:-1], expected, atol=1e-9)
    assert np.isfinite(found).all()


@pytest.mark.parametrize("rows", [1, 29, 40])
def test_a_wild_row_is_unfamiliar_and_changes_no_other_distance(rows):
    plain = familiarity(Xs, Xt[:rows])
    judge = familiarity(Xs, with_row(Xt[:rows], 1e30))
    assert judge.limit == plain.limit
    assert (judge.distances(Xt) == plain.distances(Xt)).all()
    for value in (1e30, 1e300, np.inf, np.nan):
        assert judge.distances(with_row(Xt, value))[-1] > judge.limit


def test_a_far_site_and_a_rare_class_are_not_wild():
    assert ordinary_rows(Xs, Xt + 1000).all()
    assert ordinary_rows(Xs, np.vstack([np.tile(Xt[0], (100, 1)), Xt])).all()


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinite"), (1e300, "too large")])
def test_values_that_cannot_be_computed_with_are_refused_by_row(model, value, cause):
    with pytest.raises(SettingError, match=f"the target .*{cause}.* row 40"):
        model.fit(Xs, ys, X_target=with_row(Xt, value))
    with pytest.raises(SettingError, match=f"the source .*{cause}.* row 60"):
        model.fit(with_row(Xs, value), np.r_[ys, 0], X_target=Xt)
    with pytest.raises(SettingError, match=cause):
        model.fit(Xs, ys, X_target=Xt).predict(with_row(Xt, value))
    with pytest.raises(SettingError, match=cause):
        familiarity(Xs, with_row(Xt, value))


def test_a_wild_labelled_row_and_a_constant_source_are_refused():
    with pytest.raises(SettingError, match=r"the source .* row 60"):
        RobustUDALSP().fit(with_row(Xs, 1e8), np.r_[ys, 0], X_target=Xt)
    with pytest.raises(SettingError, match=r"X_known .* row 1"):
        RobustUDALSP().fit(Xs, ys, X_target=Xt, X_known=with_row(Xt[:1], 1e30), y_known=[0, 1])
    with pytest.raises(SettingError, match="constant"):
        RobustUDALSP().fit(np.ones_like(Xs), ys, X_target=Xt)


ODD = {
    "one target row": (Xs, Xt[:1]),
    "constant target": (Xs, np.ones_like(Xt)),
    "zero target": (Xs, 0 * Xt),
    "all zero": (0 * Xs, 0 * Xt),
    "constant columns": (Xs * (np.arange(20) < 1), Xt * (np.arange(20) < 1)),
    "constant classes": (np.eye(20)[ys], np.eye(20)[yt]),
    "one column": (Xs[:, :1], Xt[:, :1]),
    "large": (Xs * 1e11, Xt * 1e11),
    "huge": (Xs * 1e30, Xt * 1e30),
    "huge target": (Xs, Xt * 1e30),
    "tiny": (Xs * 1e-30, Xt * 1e-30),
    "unlike scales": (Xs * 1e-11, Xt * 1e11),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ODD)
def test_odd_features_work_or_are_refused_with_a_cause(model, name, dtype):
    source, target = (rows.astype(dtype) for rows in ODD[name])
    for answer in (
        lambda: model.fit(source, ys, X_target=target).label_distributions_,
        lambda: familiarity(source, target).distances(target),
    ):
        try:
            assert np.isfinite(answer()).all()
        except SettingError as error:
            assert "features" in str(error) or "two rows" in str(error)


def test_a_pipeline_that_would_not_transform_the_target_is_refused(model):
    pipeline = Pipeline([("scale", StandardScaler()), ("adapt", model)])
    with pytest.raises(SettingError, match=r'not X_target.*Pipeline\(transform_input=\["X_target"\]\)'):
        pipeline.fit(Xs, ys, adapt__X_target=Xt)


def test_a_pipeline_is_seen_through_a_search_and_through_another():
    search = GridSearchCV(RobustUDALSP(), {"C": [0.01]}, cv=2, error_score="raise")
    for last, key in ((search, "last__X_target"), (Pipeline([("adapt", RobustUDALSP())]), "last__adapt__X_target")):
        with pytest.raises(SettingError, match="transform_input"):
            Pipeline([("scale", StandardScaler()), ("last", last)]).fit(Xs, ys, **{key: Xt})


def test_a_pipeline_that_transforms_every_row_equals_scaling_by_hand():
    scaled = StandardScaler().fit(Xs).transform
    expected = RobustUDALSP().fit(scaled(Xs), ys, X_target=scaled(Xt), X_known=scaled(Xt[:4]), y_known=yt[:4])
    given = {"X_target": Xt, "X_known": Xt[:4], "y_known": yt[:4]}
    with sklearn.config_context(enable_metadata_routing=True):
        parts = StandardScaler(), RobustUDALSP().set_fit_request(**dict.fromkeys(given, True))
        with pytest.raises(SettingError, match="not X_known"):
            make_pipeline(*parts, transform_input=["X_target"]).fit(Xs, ys, **given)
        pipeline = make_pipeline(*parts, transform_input=["X_target", "X_known"]).fit(Xs, ys, **given)
    np.testing.assert_allclose(pipeline.predict_proba(Xt), expected.label_distributions_, atol=1e-9)


def test_a_pipeline_that_transforms_nothing_is_not_refused():
    pipeline = Pipeline([("scale", "passthrough"), ("adapt", RobustUDALSP())]).fit(Xs, ys, adapt__X_target=Xt)
    assert (pipeline.predict(Xt) == RobustUDALSP().fit(Xs, ys, X_target=Xt).transduction_).all()
