"""Data on which common solvers go wrong, against mpmath."""

import numpy as np
import pytest
from harness import ENGINES, stages_run
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq

pytestmark = pytest.mark.parametrize("engine", ENGINES)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def small_hard_problems():
    rng = np.random.default_rng(3)
    x = rng.uniform(-9, -3, 80)
    yield x, np.sin(x) + rng.normal(0, 0.003, 80), {"degree": 10}
    x = np.arange(22.0)
    yield x, np.polyval(np.ones(6), x) + rng.normal(0, 1e7, 22).round(), {"degree": 5}
    trend = np.arange(1950.0, 1966)[:, None]
    X = trend * rng.uniform(1, 300, 6) + rng.normal(size=(16, 6)) * [1, 30, 300, 2, 0.1, 0.01]
    yield X, X @ rng.normal(size=6) + rng.normal(size=16), {}
    x = rng.uniform(1e5, 3e6, 40)
    yield x, 1e-3 + 7e-7 * x - 3e-15 * x**2 + rng.normal(0, 2e-4, 40), {"degree": 2}
    x = np.arange(60.0, 75)
    yield x, x + 70, {"intercept": False}
    yield x + 1e6, np.cos(x), {"intercept": False, "degree": 3}
    X = rng.normal(size=(256, 15))
    yield X, X[:, 0] + rng.normal(size=256), {"weights": rng.lognormal(0, 3, 256)}


@pytest.mark.parametrize("problem", list(small_hard_problems()))
def test_small_problems_have_13_digits_everywhere(engine, problem):
    X, y, options = problem
    result, want = gpulsq.fit(X, y, engine=engine, **options), exact(X, y, **options)
    assert_allclose([result.params, result.stderr], [want.params, want.stderr], rtol=1e-13)


def test_extended_keeps_the_digits_on_many_rows(engine):
    x, y, options = next(small_hard_problems())
    result = gpulsq.fit(
        np.tile(x, 700), np.tile(y, 700), method="extended", engine=engine, **options
    )
    assert_allclose(result.params, exact(x, y, **options).params, rtol=1e-13)


@pytest.mark.parametrize("copies", [1, 2000])
def test_float32_with_an_offset(engine, copies):
    x = np.tile(250_000 + np.arange(150), copies).astype("f4")
    X = np.c_[x, np.arange(len(x)) % 3 == 0].astype("f4")
    result = gpulsq.fit(X, X @ np.float32([0.25, 8]) - 3, engine=engine)
    assert result.params.dtype == np.float32
    assert_allclose(result.params, [-3, 0.25, 8], rtol=1e-6)


@pytest.mark.parametrize("start", [1_800_000_000, 2**62 + 3, -(2**63) + 1])
@pytest.mark.parametrize("batch", [(), (40,)])
def test_no_tick_of_a_64_bit_integer_is_lost(engine, rng, start, batch):
    x, y = start + np.arange(400), np.arange(400) / 7 + rng.normal(size=400)
    result = gpulsq.fit(np.tile(x[:, None], (*batch, 1, 1)), np.tile(y, (*batch, 1)), engine=engine)
    want = exact(x, y)
    assert_allclose(result.params.reshape(-1, 2)[-1], want.params, rtol=1e-11)
    assert_allclose(result.predict(x).reshape(-1, 400)[-1], want.fitted, atol=1e-11)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "u8", "f2", ">i4", ">f8"])
def test_powers_of_narrow_dtypes_do_not_wrap(engine, dtype):
    x = np.arange(0, 120, 4).astype(dtype)
    params = [3, 0.5, -(2.0**-7), 2.0**-15, 2.0**-22]
    y = np.polynomial.polynomial.polyval(x.astype(float), params)
    assert_allclose(gpulsq.fit(x, y, degree=4, engine=engine).params, params, rtol=1e-13)


@pytest.mark.parametrize("x_unit", [1e-300, 1e-160, 1e-30, 1e160, 1e300])
@pytest.mark.parametrize("weight_unit", [1e-200, 1.0, 1e200])
def test_units_never_cost_a_coefficient(engine, rng, x_unit, weight_unit):
    X, weights = rng.normal(5, 1, (20, 300, 2)), rng.uniform(1, 2, 300)
    y = X.sum(-1) + rng.normal(size=(20, 300))
    y_unit = x_unit**0.6
    units = np.array([1, x_unit, 1]) / y_unit
    plain = gpulsq.fit(X, y, weights=weights)
    result = gpulsq.fit(X * [x_unit, 1], y * y_unit, weights=weights * weight_unit, engine=engine)
    assert_allclose(result.params * units, plain.params, atol=1e-11)
    assert_allclose(result.stderr * units, plain.stderr, rtol=1e-10)
    assert_allclose(result.r2, plain.r2, rtol=1e-10)


@pytest.mark.parametrize("degree", [1, 3])
@pytest.mark.parametrize("outlier", [1e12, np.finfo(float).max])
def test_a_row_of_weight_zero_is_a_deleted_row(engine, rng, degree, outlier):
    x, y = rng.normal(0, 1e-3, 1000), rng.normal(size=1000)
    weights = (np.arange(1000) > 940) * rng.uniform(1, 3, 1000)
    x[weights == 0], y[weights == 0] = outlier, -outlier
    kept = weights > 0
    result = gpulsq.fit(x, y, weights=weights, degree=degree, engine=engine)
    want = exact(x[kept], y[kept], weights=weights[kept], degree=degree)
    assert (result.nobs, result.dof) == (59, 58 - degree)
    assert_allclose([result.params, result.stderr], [want.params, want.stderr], rtol=1e-13)


def test_a_shift_spoilt_by_outliers_is_noticed(engine, rng):
    X, weights = rng.normal(size=(20, 500, 1)), np.full(500, 1e-30)
    y = X[..., 0] + rng.normal(size=(20, 500))
    weights[7:14] = 1  # no sample of spread-out rows meets these
    X[:, weights < 1] += 1e5
    want = exact(X[3], y[3], weights=weights).params
    unchecked = gpulsq.fit(X, y, weights=weights, engine=engine, method="cholesky")
    assert np.abs(unchecked.params[3] - want).max() > 1e-9
    assert_allclose(gpulsq.fit(X, y, weights=weights, engine=engine).params[3], want, atol=1e-12)


def test_only_the_targets_that_fail_are_redone(engine, rng):
    X = rng.integers(0, 100, (300, 2)).astype(float)
    Y = rng.normal(0, 30, (300, 5000)) + X[:, :1] ** 2 / 50
    Y[:, 4321] = 1 + X[:, 0] + X[:, 1] ** 2
    result, stages = stages_run(lambda: gpulsq.fit(X, Y, degree=2, engine=engine))
    assert {targets for _, method, _, targets in stages if method == "extended"} == {1}
    assert result.rss[4321] < 1e-18
    assert_allclose(result.params[4321], [1, 1, 0, 0, 1], atol=1e-13)
    assert_allclose(result.predict(X)[:, 17], exact(X, Y[:, 17], degree=2).fitted, atol=1e-10)


def test_wide_collinear_data_is_as_good_as_qr(engine, rng):
    X = rng.integers(-1000, 1000, (600, 70)).astype(float)
    X[:, -1] = 2**20 * X[:, 0] + X[:, -1] / 1024
    coef = rng.integers(1, 9, 70).astype(float)
    result = gpulsq.fit(X, X @ coef + 5, engine=engine)
    assert result.method == {"array": "qr", "kernel": "extended"}[result.engine]
    scale = X.std(0)
    assert np.linalg.norm((result.coef - coef) * scale) < 1e-6 * np.linalg.norm(coef * scale)


@pytest.mark.parametrize("ridge", [1e-6, 3.0, 1e9])
def test_ridge_penalises_raw_powers_and_solves_wide_data(engine, rng, ridge):
    X, y = rng.normal(20, 1, (5, 3)), rng.normal(size=5)
    result = gpulsq.fit(X, y, degree=2, ridge=ridge, engine=engine)
    want = exact(X, y, degree=2, ridge=ridge)
    assert result.status == gpulsq.Status.OK
    assert_allclose(result.params, want.params, rtol=1e-12)
    assert_allclose(result.rss, want.rss, rtol=1e-8)


def test_inputs_are_only_read(engine, rng):
    X = np.asfortranarray(rng.normal(size=(900, 6)))[::-3, ::2]
    y = rng.normal(size=900).astype(">f8")[::3]
    X.flags.writeable = y.flags.writeable = False
    before = X.copy()
    assert_allclose(gpulsq.fit(X, y, engine=engine).params, exact(X, y).params, atol=1e-14)
    assert_array_equal(X, before)
