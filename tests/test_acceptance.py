"""Answers that only one rule of solution/accept.py rejects. test_estimate.py has the others."""

import decimal

import numpy as np
import pytest
from harness import ENGINES
from numpy.testing import assert_allclose
from oracle import exact

import gpulsq

pytestmark = pytest.mark.parametrize("engine", ENGINES)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize("method", ["auto", "cholesky"])
def test_a_column_that_differs_only_by_its_own_rounding(engine, rng, method):
    x = rng.normal(size=400)
    X = np.c_[x, x + 1e6].astype("f4")
    with pytest.warns(gpulsq.RankWarning):
        result = gpulsq.fit(X, rng.normal(size=400), engine=engine, method=method)
    assert result.rank == 2


def test_terms_that_span_the_constant_between_them(engine, rng):
    levels = np.arange(300) % 3
    y = 5.0 + levels + rng.normal(size=300)
    result = gpulsq.fit(np.eye(3)[levels], y, intercept=False, engine=engine)
    assert_allclose(result.r2, 1 - result.rss / (300 * y.var()), rtol=1e-12)


@pytest.mark.parametrize(("rows", "apart", "tolerance"), [(400, 1e-5, 1e-9), (40, 3e-3, 1e-13)])
def test_known_errors_of_a_constant_target(engine, rng, rows, apart, tolerance):
    x, noise = rng.normal(size=(2, rows))
    X = np.c_[x, x + apart * rng.normal(size=rows)]
    want = exact(X, noise)
    result = gpulsq.fit(X, np.zeros(rows), sigma=1.0, engine=engine)
    assert_allclose(result.stderr, want.stderr / np.sqrt(want.rss / (rows - 3)), rtol=tolerance)


@pytest.mark.parametrize("unit", [1e-158, 3e-159, 1e-200])
def test_a_target_whose_squares_underflow(engine, rng, unit):
    X = rng.normal(size=(400, 2))
    y = X.sum(1) + rng.normal(size=400)
    result, want = gpulsq.fit(X, y * unit, engine=engine), exact(X, y)
    assert_allclose([result.params, result.stderr], np.r_[[want.params, want.stderr]] * unit, 1e-12)


def test_an_exact_fit_under_a_spoilt_shift(engine, rng):
    X, weights = rng.integers(-99, 99, (8, 200, 1)) / 7, np.full(200, 1e-80)
    weights[7:12] = 1  # no sample of spread-out rows meets these
    y = np.where(weights < 1, 1e9 / 7, 2 * X[..., 0])
    result = gpulsq.fit(X, y, weights=weights, engine=engine)
    assert result.rss.max() < 1e-25


def test_a_small_problem_whose_target_underflows(engine):
    x = np.arange(20.0)
    with decimal.localcontext(decimal.Context(prec=3, traps=[decimal.FloatOperation])):
        result = gpulsq.fit(x, (2 * x + np.sin(x)) * 1e-170, engine=engine)
    assert_allclose(result.params, exact(x, 2 * x + np.sin(x)).params * 1e-170, rtol=1e-13)
