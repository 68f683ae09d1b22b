"""Robust losses, against statsmodels' RLM."""

import dask.array as da
import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from harness import ENGINES, Route, host
from numpy.testing import assert_allclose, assert_array_equal

import gpulsq
import gpulsq.xarray
from gpulsq import Status

norms = sm.robust.norms
NORMS = {"huber": norms.HuberT(), "bisquare": norms.TukeyBiweight(), "clip": norms.TrimmedMean(3)}
losses, engines = pytest.mark.parametrize("loss", NORMS), pytest.mark.parametrize("engine", ENGINES)


def cloudy(*shape, seed=0):
    rng = np.random.default_rng(seed)
    X, is_cloud = rng.normal(size=(*shape, 2)), rng.random(shape) < 0.08
    return X + 100, X @ [1.0, -2.0] + rng.normal(size=shape) + 15 * is_cloud


def assert_like_rlm(fit, design, y, loss, root=1.0):
    design, y = design * np.reshape(root, (-1, 1)), y * root
    expected = sm.RLM(y, design, NORMS[loss]).fit(conv="coefs", tol=1e-12, maxiter=500)
    errors = expected.bse
    if loss == "clip":
        errors = sm.OLS(y[expected.weights > 0], design[expected.weights > 0]).fit().bse
    assert host(fit.status) == Status.OK
    assert_allclose((host(fit.params) - expected.params) / errors, 0, atol=1e-5)
    assert_allclose([*host(fit.stderr), host(fit.scale)], [*errors, expected.scale], 1e-5)
    assert host(fit.nobs) == (np.count_nonzero(expected.weights) if loss == "clip" else len(y))
    return expected


@pytest.mark.parametrize(
    "route",
    [
        Route("jax", "kernel"),
        Route("strict", "array"),
        Route("cupy", "array"),
        Route("cupy", "kernel"),
        Route("jax", "array"),
    ],
    indirect=True,
    ids=str,
)
def test_other_libraries(route):
    X, y = cloudy(1 if route.library == "jax" else 3, 30)
    fits = route.fit(X, y, loss="bisquare")
    expected = assert_like_rlm(fits[0], sm.add_constant(X[0]), y[0], "bisquare")
    assert_allclose(
        host(fits.loss_weights(route.array(X), route.array(y)))[0], expected.weights, atol=1e-5
    )


@losses
@engines
@pytest.mark.parametrize(
    "twist", ["plain", "gaps", "weights", "sigma", "degree", "origin", "close"]
)
def test_a_batch_equals_the_loop(loss, engine, twist):
    (X, y), rng = cloudy(9, 81), np.random.default_rng(1)
    root = rng.uniform(0.5, 2, y.shape) if twist in ("weights", "sigma") else np.ones(y.shape)
    options = {
        "weights": {"weights": root**2},
        "sigma": {"sigma": 1 / root},
        "degree": {"degree": 2},
        "origin": {"intercept": False},
    }.get(twist, {})
    X = X - 100 * (twist == "degree")
    X[..., 1] = X[..., 0] + X[..., 1] / 1e5 if twist == "close" else X[..., 1]
    y[rng.random(y.shape) < 0.3 * (twist == "gaps")] = np.nan
    fits = gpulsq.fit(X, y, loss=loss, missing="drop", engine=engine, **options)
    for at in (0, 4, 8):
        own, x = ~np.isnan(y[at]), X[at]
        design = np.c_[x[:, 0], x[:, 0] ** 2, x[:, 1], x[:, 1] ** 2] if twist == "degree" else x
        design = design if twist == "origin" else sm.add_constant(design)
        expected = assert_like_rlm(fits[at], design[own], y[at, own], loss, root[at, own])
        given = {name: options[name] for name in {"weights", "sigma"} & options.keys()}
        found = fits.loss_weights(X, y, **given)[at]
        assert_allclose(found[own], expected.weights, atol=1e-5)
        assert np.isnan(found[~own]).all()


@losses
@engines
def test_ragged_groups_in_any_order_and_unit(loss, engine):
    X, y = cloudy(3000)
    groups = np.random.default_rng(0).permutation(np.r_[np.arange(2999) ** 2 // 1_000_000, 99])
    fits = gpulsq.fit_groups(X * [1e-9, 1e12], np.c_[y, y * 1e30], groups, loss=loss, engine=engine)
    plain = gpulsq.fit_groups(X[::-1], y[::-1], groups[::-1], loss=loss, engine=engine)
    assert_like_rlm(plain[8], sm.add_constant(X[groups == 8]), y[groups == 8], loss)
    assert_allclose(fits.coef[:, 1] * [1e-9, 1e12] / 1e30, plain.coef, 1e-6)
    assert plain.status[-1] == Status.TOO_FEW_ROWS and np.isnan(plain.scale[-1])


@losses
def test_one_tall_problem(loss, monkeypatch):
    monkeypatch.setattr("gpulsq.libraries.NUMPY.block_values", 1 << 17)
    X, y = cloudy(100_001)
    assert_like_rlm(gpulsq.fit(pd.DataFrame(X), y, loss=loss), sm.add_constant(X), y, loss)


@pytest.mark.parametrize("engine", ["array", "kernel"])
def test_the_median_is_exact(engine):
    rng = np.random.default_rng(0)
    y = np.concatenate(
        [
            rng.integers(0, 4, (41, 99)),
            rng.standard_cauchy((41, 99)) ** 5,
            rng.normal(size=(41, 99)),
        ],
        1,
    )
    y[rng.random(y.shape) < 0.3] = np.nan
    x = np.arange(41.0)
    fits = gpulsq.fit(x, y, loss="huber", max_iter=2, missing="drop", engine=engine)
    expected = np.nanmedian(abs(fits.residuals(x, y)), axis=0) / 0.6744897501960817
    assert_allclose(fits.scale, expected, 1e-11, 1e-14)
    assert (fits.status == Status.NOT_CONVERGED).mean() > 0.7 and fits.iterations.max() == 2
    assert np.isfinite(fits.stderr).mean() > 0.99


@losses
@engines
@pytest.mark.parametrize("line", [(3, 2), (0, 0), (1e9, 0.1)], ids=str)
@pytest.mark.parametrize("outlier", [500, 9e30])
def test_if_most_rows_fit_exactly_that_fit_stands(loss, engine, line, outlier):
    x = np.arange(300.0)
    y = np.where(x == 17, outlier, line[0] + line[1] * x)
    fit = gpulsq.fit(x, np.c_[y, y], loss=loss, engine=engine)[0]
    assert fit.status == Status.OK and np.isnan(fit.stderr).all()
    assert_allclose(fit.params, line, 1e-7, 1e-14)


@pytest.mark.parametrize(
    "route", [Route("numpy", "kernel"), Route("cupy", "kernel")], indirect=True, ids=str
)
@pytest.mark.parametrize("fill", [1e12, 1e20, -9.97e36])
def test_a_fill_value_in_the_rows_that_set_the_shift(route, fill):
    x, y = np.arange(20.0), np.random.default_rng(0).normal(300, 1, (20, 20))
    np.fill_diagonal(y, fill)
    expected, fits = gpulsq.fit(x, y, loss="huber", engine="array"), route.fit(x, y, loss="huber")
    assert_allclose(host(fits.params), expected.params, atol=1e-4)
    assert_allclose(host(fits.scale), expected.scale, 1e-4)
    assert abs(expected.intercept - 300).max() < 3


@engines
def test_the_largest_float_is_rejected_too(engine):
    X, y = cloudy(60)
    expected = gpulsq.fit(X, np.where(np.arange(60) == 7, 1e9, y), loss="bisquare")
    y[7] = np.finfo(float).min
    fit = gpulsq.fit(X - 100, np.c_[y, y], loss="bisquare", engine=engine)[0]
    assert_allclose([fit.coef, fit.stderr[1:]], [expected.coef, expected.stderr[1:]], 1e-4)
    assert_allclose(fit.scale, expected.scale, 1e-4)


@engines
def test_a_heavy_row_does_not_raise_the_scale(engine):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 300, dtype="f4")
    y = (100 + x + rng.normal(size=300) / 100 + (np.arange(300) % 10 == 5)).astype("f4")
    weights = np.where(x == 0, 1e16, 1.0)
    fit = gpulsq.fit(x, y, weights=weights, loss="bisquare", engine=engine)
    assert 0.005 < fit.scale < 0.02 and abs(fit.coef[0] - 1) < 0.02


@engines
def test_huber_goes_all_the_way_to_an_exact_fit(engine):
    x = np.arange(60.0)
    fit = gpulsq.fit(x, 1 + 2 * x + 50 * (x % 10 == 0), loss="huber", engine=engine)
    assert fit.status == Status.OK and np.isnan(fit.stderr).all()


@engines
def test_a_clip_ends_on_rows_that_agree_with_its_scale(engine):
    rng = np.random.default_rng(0)
    x, y = np.arange(14.0), rng.standard_t(3, (14, 600))
    fits = gpulsq.fit(x, y, loss=gpulsq.Clip(2), engine=engine)
    assert not fits.status.any()
    again = gpulsq.fit(x, y, weights=fits.loss_weights(x, y))
    assert_allclose([fits.params, fits.stderr], [again.params, again.stderr], 1e-8, 1e-12)
    assert_array_equal(fits.nobs, again.nobs)


@engines
@pytest.mark.parametrize("loss", ["bisquare", "clip"])
def test_rows_that_no_longer_determine_the_model(loss, engine):
    X, y = cloudy(2, 60)
    X[0, :, 1] = 0
    X[0, :2, 1], y[0, :2] = 1, [900, -900]
    with pytest.warns(gpulsq.RankWarning, match="rows that the loss keeps"):
        fits = gpulsq.fit(X, y, loss=loss, engine=engine)
    assert fits.status.tolist() == [Status.RANK_DEFICIENT, Status.OK] and abs(fits.coef).max() < 9


@pytest.mark.parametrize("columns", [["c"], ["x", "c"]], ids="".join)
@pytest.mark.parametrize("intercept", [True, False])
def test_many_levels_equal_their_dummies(columns, intercept):
    X, y = cloudy(9000)
    frame = pd.DataFrame({"x": X[:, 0], "c": pd.Categorical(np.arange(9000) % 170)})[columns]
    dummies = pd.get_dummies(frame, drop_first=intercept, dtype=float)
    fit, expected = (
        gpulsq.fit(own, y, intercept=intercept, loss="huber", max_iter=3)
        for own in (frame, dummies)
    )
    assert_allclose([fit.params, fit.stderr], [expected.params, expected.stderr], 1e-7, 1e-9)


def test_a_long_problem_ends_in_the_same_round_on_every_engine():
    X, y = cloudy(300_000)
    fit, expected = (gpulsq.fit(X, y, loss="huber", engine=own) for own in ("kernel", "array"))
    assert fit.iterations == expected.iterations == 9
    assert_allclose(fit.params, expected.params, 1e-9)
    assert_allclose(fit.scale, np.median(abs(fit.residuals(X, y))) / 0.6744897501960817, 1e-12)


def test_lazy_cubes_with_seasons():
    y = cloudy(60, 4, 5)[1]
    cube = xr.DataArray(
        y, {"time": pd.date_range("2000", periods=60, freq="MS")}, ("time", "a", "b")
    )
    options = {"loss": "bisquare", "harmonics": 1, "time_unit": "year"}
    expected = gpulsq.fit(cube.time, y, **options)
    lazy = gpulsq.xarray.fit("time", cube.chunk(time=7, a=2), "time", **options).compute()
    whole = gpulsq.fit(cube.time, da.from_array(y, 3), **options)
    for found in (lazy, whole):
        assert_allclose(
            [found.params, found.stderr], [expected.params, expected.stderr], 1e-5, 1e-6
        )
        assert_allclose(found.scale, expected.scale, 1e-6)


def test_display():
    x = np.arange(50.0)
    y = np.sin(x) + 40 * (x == 9)
    fit = gpulsq.fit(x, y, loss="bisquare")
    assert "Bisquare(c=4.685)" in fit.summary() and "iterations" in fit.summary()
    marks = [line for line in fit.plot(x, y).axes[0].lines if line.get_marker() == "x"]
    assert list(marks[0].get_xdata()) == [9]
    assert "scale" in gpulsq.fit(x, np.c_[y, y], loss="huber").to_frame("pandas")


def test_refusals():
    X, y = cloudy(40)
    for call, message in [
        (lambda: gpulsq.Huber(0), "positive"),
        (lambda: gpulsq.Clip(np.nan), "positive"),
        (lambda: gpulsq.fit(X, y, loss="l1"), "Unknown loss"),
        (lambda: gpulsq.fit(X, y, loss="huber", max_iter=0), "max_iter"),
        (lambda: gpulsq.fit(X, y, loss="huber", cov="HC1"), "cov=HC1.*loss=Huber"),
        (lambda: gpulsq.fit(X, y, loss="huber", bounds=(0, 1)), "loss=.*bounds"),
        (lambda: gpulsq.fit(X, y, loss="huber").aic, "loss="),
        (lambda: gpulsq.fit(X, y).scale, "loss="),
        (lambda: gpulsq.fit(X, np.where(y > 3, np.nan, y), loss="clip"), "is NaN"),
        (lambda: gpulsq.fit(X, da.from_array(y, 9), loss="huber"), "one Dask chunk"),
        (lambda: gpulsq.Accumulator(loss="huber"), "loss=.*Accumulator"),
        (lambda: gpulsq.fit_rolling(X, y, 9, loss="huber"), "loss=.*fit_rolling"),
        (lambda: gpulsq.select_degree(X, y, 2, loss="huber"), "loss=.*select_degree"),
        (lambda: jax.jit(lambda y: gpulsq.fit(X, y, loss="huber").coef)(y), "loss=.*tracing"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
