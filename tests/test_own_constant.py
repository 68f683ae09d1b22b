"""Models without an intercept stay on the quick path, whether or not they bring a constant."""

import numpy as np
import pytest
from harness import ENGINES, host, on_quick_routes
from numpy.testing import assert_allclose
from oracle import exact
from test_quick_rank import assert_same

import gpulsq

pytestmark = pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")


def table(shape, place, value):
    rng = np.random.default_rng(place)
    X = np.insert(rng.normal([2000, 0, -500], [5, 1, 1], (*shape, 3)), place, value, axis=-1)
    return X, 1e4 + X.sum(axis=-1) + rng.normal(size=shape)


@on_quick_routes(jitted=False)
@pytest.mark.parametrize(("place", "value"), [(0, 1.0), (2, 0.3), (3, -1.0)])
@pytest.mark.parametrize("shape", [(300,), (3, 30)])
def test_it_is_shifted_as_an_intercept_is(route, shape, place, value):
    X, y = table(shape, place, value)
    result = route.fit(X, y, intercept=False)
    assert result.method == "cholesky"
    want = exact(X.reshape(-1, *X.shape[-2:])[0], y.reshape(-1, shape[-1])[0], intercept=False)
    for name in ("params", "stderr"):
        assert_allclose(host(getattr(result, name)).reshape(-1, 4)[0], getattr(want, name), 1e-10)
    expected = gpulsq.fit(X, y, intercept=False, method="extended", engine="array")
    assert_same(result, expected, X[..., :3, :] + 1, rtol=1e-8)
    assert_allclose(host(result.cov), expected.cov, rtol=1e-8)
    assert_allclose(host(result.cond), expected.cond, rtol=1e-8)


@pytest.mark.parametrize("engine", ENGINES)
def test_each_problem_is_judged_by_its_own_rows(engine):
    X, y = table((6, 40), 1, 1.0)
    X[1, 17, 1] = 1 + 1e-9  # not constant after all
    X[2, :, 2] = 0.0
    X[3, :, 2] = 5.0  # the two constants share the intercept
    X[4, :, 1] = 0.0
    X[5, :, 1] = -3.0
    expected = gpulsq.fit(X, y, intercept=False, method="extended", engine="array")
    assert_same(gpulsq.fit(X, y, intercept=False, engine=engine), expected, X[:, :3], rtol=1e-8)


@pytest.mark.parametrize("engine", ["array", "kernel"])
def test_in_every_call(engine):
    X, y = table((1200,), 1, 2.0)
    options, last = {"intercept": False, "engine": engine}, exact(X[900:], y[900:], intercept=False)
    cube = np.where(np.arange(1200)[:, None] < 900 + np.arange(-199, 1), np.nan, y[:, None])
    for result in [
        gpulsq.fit_groups(X, y, np.arange(1200) // 300, cov="HC3", **options),
        gpulsq.fit_rolling(X, y, 300, **options),
        gpulsq.fit(X, cube, missing="drop", **options),
    ]:
        assert result.method == "cholesky"
        assert_allclose(result.params[-1], last.params, rtol=1e-10)
    stream = gpulsq.Accumulator(**options)
    for start in range(0, 1200, 300):
        stream.update(X[start : start + 300], y[start : start + 300])
    want = exact(X, y, intercept=False)
    assert_allclose(
        [stream.result().params, stream.result().stderr], [want.params, want.stderr], 1e-10
    )
    robust = [
        gpulsq.fit(X, y, cov="HC3", method=method, **options) for method in ("auto", "extended")
    ]
    assert_allclose(robust[0].stderr, robust[1].stderr, rtol=1e-8)


@pytest.mark.parametrize("engine", ENGINES)
def test_terms_that_add_up_to_the_constant(engine):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 400)
    hats = np.clip(1 - abs(x[:, None] - np.arange(5)), 0, None)
    X, y = np.c_[hats, rng.normal(size=400)], 3 + np.sin(x) + rng.normal(size=400)
    result = gpulsq.fit(X, y, intercept=False, engine=engine)
    assert result.method == "cholesky"
    assert_allclose(result.r2, 1 - exact(X, y, intercept=False).rss / (400 * y.var()), rtol=1e-10)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_column_far_from_0_is_not_a_constant(engine):
    x, y = np.random.default_rng(0).normal([[1e9], [5]], size=(2, 400))
    result = gpulsq.fit(x, y, intercept=False, engine=engine)
    assert_allclose(result.r2, 1 - result.rss / (y @ y), rtol=1e-10)


@pytest.mark.parametrize(
    "way", [{"engine": "kernel"}, {}, {"method": "qr"}, {"method": "extended"}], ids=str
)
@pytest.mark.parametrize("shape", [(300, 3), (8, 90)])
def test_under_ridge_every_stage_sees_a_constant_column(way, shape):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape), rng.normal(9, 1, shape[0])
    X[:, 1] = 0.3
    result = gpulsq.fit(X, y, intercept=False, ridge=1.0, **way)
    assert_allclose(result.r2, 1 - result.rss / (len(y) * y.var()), rtol=1e-10)
