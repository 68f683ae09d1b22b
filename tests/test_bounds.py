"""Bounds and sums, against SciPy and against every active set in mpmath."""

import itertools

import dask.array as da
import jax
import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from harness import Route, host
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact
from scipy.optimize import lsq_linear, nnls

import gpulsq
import gpulsq.xarray
from gpulsq.sklearn import LinearRegression

engines = pytest.mark.parametrize("engine", ["array", "kernel"])
RNG = np.random.default_rng(0)
X, Y, POSITIVE = RNG.normal(size=(300, 4)), RNG.normal(size=(300, 6)), (0, np.inf)


@mp.workdps(80)
def best_active_set(X, y, lower, upper, total, intercept, ridge=0):
    X, y, size = mp.matrix(X.tolist()), mp.matrix(y.tolist()), X.shape[1]
    if intercept:
        centring = mp.eye(X.rows) - mp.ones(X.rows) / X.rows
        X, y = centring * X, centring * y
    gram, cross, found = X.T * X + ridge * mp.eye(size), X.T * y, []
    for held in itertools.product(
        *([None, *filter(np.isfinite, ends)] for ends in zip(lower, upper, strict=True))
    ):
        system, right = mp.zeros(size + 1), mp.zeros(size + 1, 1)
        for i, value in enumerate(held):
            for j in range(size):
                system[i, j] = gram[i, j] if value is None else int(i == j)
            system[i, size], system[size, i] = int(value is None), int(total is not None)
            right[i] = cross[i] if value is None else value
        system[size, size], right[size] = int(total is None), total or 0
        if total is None or None in held:
            x = mp.lu_solve(system, right)[:size, 0]
            if all(
                a - 1e-40 <= own <= b + mp.mpf(1e-40) or abs(own - a) < 1e-40
                for a, own, b in zip(lower, x, upper, strict=True)
            ):
                found.append(((x.T * (gram * x - 2 * cross))[0], list(x)))
    return np.array(min(found)[1], float)


@engines
@pytest.mark.parametrize("seed", range(24))
def test_against_every_active_set(seed, engine):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(12, 3)) + 1e3 * (seed % 5 == 0), rng.normal(size=(12, 2))
    X[:, 2] = X[:, 0] + 1e-8 * rng.normal(size=12) if seed % 4 == 3 else X[:, 2]
    y = X @ [[0.5, 0], [0.5, 1], [0, 0]] if seed % 7 == 6 else y
    lower, upper = rng.choice([-np.inf, -0.2, 0], 3), rng.choice([np.inf, 0.5, 1], 3)
    total, intercept, ridge = [None, 1.0][seed % 2], seed % 3 > 0, 2.0 * (seed % 8 == 2)
    options = {"bounds": (lower, upper), "sum_to": total, "intercept": intercept, "ridge": ridge}
    fits, one = (gpulsq.fit(X, own, engine=engine, **options) for own in (y, y[:, 0]))
    expected = np.array(
        [best_active_set(X, own, lower, upper, total, intercept, ridge) for own in y.T]
    )
    assert_allclose(fits.coef, expected, atol=1e-11 * abs(expected).max())
    assert_allclose(one.coef, expected[0], 1e-13, 1e-14 * abs(expected).max())
    assert ((fits.coef >= lower) & (fits.coef <= upper)).all()
    assert_allclose((fits.residuals(X, y) ** 2).sum(axis=0), fits.rss, 1e-6, 1e-20)
    if seed % 7 != 6:
        assert_array_equal(fits.coef == lower, abs(expected - lower) < 1e-30)


@pytest.mark.parametrize(
    "route",
    [
        Route("jax", "kernel"),
        Route("jax", "array"),
        Route("strict", "array"),
        Route("cupy", "array"),
        Route("cupy", "kernel"),
    ],
    indirect=True,
    ids=str,
)
@pytest.mark.parametrize("method", ["auto", "extended"])
def test_other_libraries(route, method):
    options = {"bounds": (0, 0.4), "sum_to": 1}
    fits = route.fit(X[:20], Y[:20, :2], method=method, **options)
    assert_allclose(host(fits.params), gpulsq.fit(X[:20], Y[:20, :2], **options).params, 1e-11)


@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
@engines
@pytest.mark.parametrize("total", [None, 1])
@pytest.mark.parametrize("design", ["decays", "duplicates", "integers", "zero"])
def test_degenerate_dictionaries_reach_the_minimum(design, total, engine):
    rng = np.random.default_rng(0)
    X = {
        "decays": np.exp(-np.arange(1, 33)[:, None] * 10 / np.geomspace(10, 2000, 40)),
        "duplicates": rng.random((20, 4))[:, [0, 1, 0, 2, 3, 1]],
        "integers": rng.integers(0, 2, (5, 9)).astype(float),
        "zero": rng.random((20, 4)) * [1, 0, 1, 1],
    }[design]
    mixes = np.c_[np.eye(X.shape[1])[:, :3], rng.dirichlet(np.full(X.shape[1], 0.2), 27).T]
    y = X @ mixes + rng.normal(size=(len(X), 30)) * rng.choice([0, 1e-3, 1], 30)
    fits = gpulsq.fit(X, y, intercept=False, bounds=POSITIVE, sum_to=total, engine=engine)
    assert fits.coef.min() >= 0 and (fits.status < 2).all()
    slopes = (fits.coef @ X.T - y.T) @ X
    slopes -= slopes.min(axis=1, keepdims=True) if total else 0
    assert slopes.min() > -1e-10 and (slopes * fits.coef).max() < 1e-10
    if total:
        assert_allclose(fits.coef.sum(axis=1), 1, 1e-14)
    else:
        assert_allclose(np.sqrt(fits.rss), [nnls(X, own)[1] for own in y.T], 1e-8, 1e-11)


@engines
def test_bounds_that_do_not_bind_give_the_plain_fit(engine):
    y, weights = np.where(Y > 1.5, np.nan, Y), RNG.uniform(0, 2, 300)
    for options in (
        {},
        {"weights": weights},
        {"ridge": 9.0},
        {"intercept": False},
        {"method": "extended", "ridge": 9.0},
    ):
        plain = gpulsq.fit(X + 50, y, missing="drop", **options)
        bounded = gpulsq.fit(X + 50, y, missing="drop", bounds=(-9, 9), engine=engine, **options)
        for name in ("params", "rss", "r2", "nobs", "dof"):
            assert_allclose(getattr(bounded, name), getattr(plain, name), 1e-8)


@engines
@pytest.mark.parametrize("unit", [1e-200, 1e-9, 1e200])
def test_units_and_order_do_not_matter(unit, engine):
    expected, units = gpulsq.fit(X, Y, bounds=(-0.02, 0.03)), np.array([1, 2.0**30, 1, 2.0**-20])
    fits = gpulsq.fit(
        X[::-1] * units * unit, Y[::-1] * unit, bounds=(-0.02 / units, 0.03 / units), engine=engine
    )
    assert_allclose(fits.coef * units, expected.coef, 1e-10)
    assert_allclose(fits.intercept / unit, expected.intercept, 1e-9)


def test_every_call():
    expected = lsq_linear(
        np.c_[np.ones(300), X], Y[:, 0], ([-np.inf, 0, 0, 0, 0], np.inf), "bvls"
    ).x
    cube, features = xr.DataArray(Y, dims=("row", "pixel")), xr.DataArray(X, dims=("row", "term"))
    model = LinearRegression(positive=True).fit(X, Y[:, 0])
    for params in (
        gpulsq.fit(np.stack([X, X]), Y.T[:2], bounds=POSITIVE).params[0],
        gpulsq.fit(da.from_array(X, 70), Y, bounds=POSITIVE).params[0],
        gpulsq.fit_groups(
            np.r_[X, X[:50]], np.r_[Y[:, 0], Y[:50, 1]], np.arange(350) // 300, bounds=POSITIVE
        ).params[0],
        gpulsq.xarray.fit(features, cube.chunk(row=100), "row", bounds=POSITIVE).params[0],
        [model.intercept_, *model.coef_],
    ):
        assert_allclose(params, expected, 1e-9)


def test_labelled_bounds_and_the_summary():
    frame = pd.DataFrame(X, columns=list("abcd"))
    fit = gpulsq.fit(
        frame, X.sum(axis=1), bounds=(0, pd.Series({"d": 0.5, "c": 9, "b": 9, "a": 9}))
    )
    assert fit.coef[3] == 0.5 and fit.summary().count("upper") == 1
    assert "at lower bound" in gpulsq.fit(X, Y, bounds=POSITIVE).summary()
    assert list(fit.to_frame("pandas")) == ["term", "estimate"]
    assert_array_equal(gpulsq.fit(X, Y, bounds=(0.25, 0.25), sum_to=1).coef, 0.25)


@engines
def test_each_problem_has_its_own_status(engine):
    x, y = np.stack([X[:20]] * 3), Y[:20, :3].T.copy()
    x[1, :, 2], y[2, 2:] = 7, np.nan
    with pytest.warns(gpulsq.RankWarning, match="many minima"):
        fits = gpulsq.fit(x, y, bounds=POSITIVE, missing="drop", engine=engine)
    assert fits.status.tolist() == [0, 1, 2] and np.isnan(fits.coef[2]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": ([0, 0], 1)}, "2 entries.*4 terms"),
        ({"bounds": (1, 0)}, "No value of 'x0'"),
        ({"bounds": (0, None)}, "numpy.inf"),
        ({"bounds": (np.nan, 1)}, "lower side"),
        ({"bounds": 0}, r"\(lower, upper\)"),
        ({"bounds": (0, 0.2), "sum_to": 1}, "sum_to=1 cannot be met"),
        ({"sum_to": np.inf}, "finite"),
        ({"bounds": POSITIVE, "degree": 2}, "bounds.*degree=2"),
        ({"sum_to": 1, "cov": "HC1"}, "cov=HC1.*sum_to"),
        ({"bounds": POSITIVE, "method": "qr"}, "bounds.*method='qr'"),
    ],
    ids=str,
)
def test_bad_constraints(options, message):
    with pytest.raises(ValueError, match=message):
        gpulsq.fit(X, Y, **options)


def test_what_a_bounded_fit_cannot_do():
    for call, message in [
        (lambda: gpulsq.fit(X, Y, bounds=POSITIVE).stderr, "bounds"),
        (lambda: gpulsq.fit(X, Y, sum_to=1).interval(X), "sum_to"),
        (lambda: gpulsq.fit(X, np.where(Y > 2, np.nan, Y), sum_to=1), "is NaN"),
        (lambda: gpulsq.Accumulator(bounds=POSITIVE), "bounds.*Accumulator"),
        (lambda: jax.jit(lambda y: gpulsq.fit(X, y, bounds=POSITIVE).coef)(Y), "bounds.*tracing"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@engines
@pytest.mark.parametrize("units", [(1e12, 1, 1), (1e18, 1, 1), (1, 1e18, 1e-18)], ids=str)
def test_a_sum_of_coefficients_in_very_different_units(units, engine):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    X, y = X * units, X @ [1, 2, -1] + rng.normal(size=300) / 10
    fit = gpulsq.fit(X, np.c_[y, y], sum_to=1, engine=engine)[0]
    *others, least = np.argsort(units, kind="stable")[::-1]
    expected = exact(X[:, others] - X[:, [least]], y - X[:, least])
    assert_allclose(fit.coef[others], expected.params[1:], 1e-9)
    assert_allclose([fit.rss, fit.coef.sum()], [expected.rss, 1], 1e-9)


def test_the_largest_float_as_a_bound_and_labels_that_match_no_term():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 3)), columns=["a", "b", "y"])
    y = X.pop("y")
    huge, infinite = (gpulsq.fit(X, y, bounds=(0, end), sum_to=1) for end in (1.7e308, np.inf))
    assert_allclose(huge.coef, infinite.coef)
    with pytest.raises(ValueError, match="is labelled"):
        gpulsq.fit(X, y, bounds=(0, pd.Series({"B": 1, "A": 2})))
