import numpy as np
import pytest

from benchmarks.common import surf_domains
from histoshift.methods import ARTL, GFK, JDA, JGSA, MEDA, PGCD, TCA
from histoshift.methods.gfk import geodesic_flow
from histoshift.methods.kernels import unit_rows
from tests.helpers import DATA, needs_data, shifted_blobs
from tests.oracles import baselines


@pytest.fixture(params=range(4))
def problem(request):
    return shifted_blobs(request.param, (25, 20, 15), (15, 20, 10), width=12, noise=1.2)[:3]


def labels(model, Xs, ys, Xt):
    return model.fit(Xs, ys, X_target=Xt).transduction_.tolist()


@pytest.mark.parametrize("kernel", [True, False])
def test_jda_and_tca(problem, kernel):
    assert labels(JDA(5, 0.1, kernel), *problem) == baselines.jda(*problem, 5, 0.1, kernel, 10).tolist()
    assert labels(TCA(5, 0.1, kernel), *problem) == baselines.jda(*problem, 5, 0.1, kernel, 1).tolist()


def test_the_geodesic_flow_kernel_is_the_integral(problem):
    Xs, _, Xt = problem
    root = geodesic_flow(Xs, Xt, 4)
    np.testing.assert_allclose(root @ root.T, baselines.geodesic_kernel(Xs, Xt, 4), atol=1e-6)
    assert np.isfinite(geodesic_flow(Xs, Xs, 4)).all()


def test_jgsa(problem):
    assert labels(JGSA(k=5), *problem) == baselines.jgsa(*problem, 5).tolist()


def test_artl(problem):
    Xs, ys, Xt = problem
    scores = ARTL().fit(Xs, ys, X_target=Xt).decision_function(Xt)
    np.testing.assert_allclose(scores, baselines.artl(*problem), atol=1e-8)


def test_pgcd(problem):
    Xs, _, Xt = problem
    model = PGCD(k=5, alpha=1, max_iter=4)
    hard, cosines = baselines.pgcd(*problem, 5, 4, alpha=1)
    assert labels(model, *problem) == hard.tolist()

    target = unit_rows(unit_rows(Xt) @ model.projection_)
    source = unit_rows(unit_rows(Xs) @ model.projection_)
    np.testing.assert_allclose(target @ source.T, cosines, atol=1e-6)


@needs_data
@pytest.mark.parametrize(
    ("model", "published"),
    [(TCA(), 91.1), (JDA(), 89.17), (GFK(10), 80.89), (JGSA(), 90.45), (ARTL(), 87.9), (MEDA(), 88.5)],
)
def test_the_published_figure_from_webcam_to_dslr(model, published):
    domains = surf_domains(DATA)
    Xs, ys = domains["W"]
    Xt, yt = domains["D"]
    assert 100 * model.fit(Xs, ys, X_target=Xt).score(Xt, yt) == pytest.approx(published, abs=1.5)
