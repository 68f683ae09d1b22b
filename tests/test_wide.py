"""More terms than rows cost what the rows cost."""

import pickle
import tracemalloc

import mpmath as mp
import numpy as np
import pytest
from harness import host, on_quick_routes, stages_run
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq
from gpulsq import RankWarning, Status

pytestmark = pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def least_norm(X, y, intercept):
    with mp.workdps(80):
        rows, y = mp.matrix(X.tolist()), mp.matrix(y.tolist())
        if intercept:  # differences between the rows say the same without it
            steps = mp.matrix(np.diff(np.eye(len(X)), axis=0).tolist())
            rows, y = steps * rows, steps * y
        return np.array(list(rows.T * mp.lu_solve(rows * rows.T, y)), float)


@on_quick_routes(jitted=False)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("ridge", [0.0, 0.3])
def test_against_mpmath(route, rng, intercept, ridge):
    X, y = rng.normal(9, rng.uniform(0.01, 100, 30), (2, 7, 30)), rng.normal(size=(2, 7))
    weights = np.r_[0.0, rng.uniform(0.1, 10, 6)]
    result, stages = stages_run(
        lambda: route.fit(X, y, intercept=intercept, ridge=ridge, weights=weights)
    )
    assert [stage[0] for stage in stages] == ["Wide"]
    if ridge:
        want = exact(X[1], y[1], intercept=intercept, ridge=ridge, weights=weights)
        assert_allclose(host(result.params)[1], want.params, rtol=1e-10)
        assert_allclose(host(result.rss)[1], want.rss, rtol=1e-10)
        assert (host(result.status) == Status.OK).all()
    else:
        assert_allclose(host(result.coef)[1], least_norm(X[1, 1:], y[1, 1:], intercept), rtol=1e-10)
        assert_allclose(host(result.predict(route.array(X)))[:, 1:], y[:, 1:], atol=1e-12)
        assert_array_equal(
            [host(result.rank), host(result.dof), host(result.r2)], [[6] * 2, [0] * 2, [1] * 2]
        )
        assert np.isnan(host(result.stderr)).all() and np.isinf(host(result.cond)).all()


def test_smooth_spectra_keep_the_digits_of_qr(rng):
    grid = np.linspace(0, 1, 200)
    X = np.exp(-(((grid - np.linspace(0.2, 0.8, 12)[:, None]) / 0.25) ** 2))
    y, cond = rng.normal(size=12), np.linalg.cond(X)
    want = least_norm(X, y, intercept=False)
    assert cond > 1e6
    error = np.linalg.norm(gpulsq.fit(X, y, intercept=False).coef - want)
    assert error < 1e-15 * cond * np.linalg.norm(want)


@pytest.mark.parametrize("options", [{}, {"degree": 2, "interactions": True}], ids=str)
def test_it_agrees_with_the_stages_that_keep_a_factor(rng, options):
    X, y = rng.normal(size=(3, 10, 6 if options else 25)), rng.normal(size=(3, 10, 2))
    X[1, 4] = X[1, 5]  # this one has a degree of freedom, and goes on
    result = gpulsq.fit(X, y, **options)
    expected = gpulsq.fit(X, y, method="extended", engine="array", **options)
    assert_array_equal(result.rank, [[10] * 2, [9] * 2, [10] * 2])
    assert_allclose(result.params, expected.params, atol=1e-12)
    assert_allclose(result.interval(X)[0], expected.interval(X)[0], atol=1e-9)


def test_known_errors_still_give_intervals(rng):
    X, y = rng.normal(size=(5, 30)), rng.normal(size=5)
    lower, upper = gpulsq.fit(X, y, sigma=0.5).interval(X)
    assert_allclose(upper - lower, 2 * 0.5 * 1.959963984540054)


@pytest.mark.parametrize("ridge", [0.0, 1.0])
def test_memory_and_results_are_small(rng, ridge):
    X, y = rng.normal(size=(20, 4095)), rng.normal(size=20)
    tracemalloc.start()
    try:
        result = gpulsq.fit(X, y, ridge=ridge)
        result.predict(X), result.r2, str(result.summary())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30 * X.nbytes and len(pickle.dumps(result)) < X.nbytes


def test_the_warning_and_the_refusals(rng):
    X, y = rng.normal(size=(5, 30)), rng.normal(size=5)
    with pytest.warns(RankWarning, match="5 rows cannot determine 31 parameters"):
        gpulsq.fit(X, y)
    X[2, 3] = np.nan
    with pytest.raises(ValueError, match=r"X\[2, 3\]"):
        gpulsq.fit(X, y)
    assert gpulsq.fit(X, y, missing="drop").status == Status.TOO_FEW_ROWS


@pytest.mark.parametrize("offset", [0.5, 1000.0])
def test_a_ridge_on_many_products(rng, offset):
    X, y = rng.normal(offset, 1, (8, 6)), rng.normal(size=8)
    options = {"degree": 2, "interactions": True, "ridge": 0.7}
    result, stages = stages_run(lambda: gpulsq.fit(X, y, **options))
    assert (len(stages) == 1) == (offset < 1)
    assert_allclose(result.params, exact(X, y, **options).params, rtol=1e-9)
