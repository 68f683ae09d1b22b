"""Residuals, lags and influence; one problem of many; long tables."""

import pickle

import astropy.units as u
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.stats
import statsmodels.api as sm
import xarray as xr
from harness import ENGINES, host, on_quick_routes
from numpy.testing import assert_allclose, assert_array_equal

import gpulsq

RNG = np.random.default_rng(0)
X, Y, W = RNG.normal(size=(60, 2)), RNG.normal(size=(60, 3)), RNG.uniform(1, 2, 60)
INDEX, FIRMS = pd.Index(RNG.permutation(60) + 100, name="row"), np.array(list("abc") * 20)


def test_every_route(route):
    fit, x, y = route.fit(X, Y, weights=W), route.array(X), route.array(Y)
    residuals = fit.residuals(x, y)
    assert type(residuals) is type(y)
    expected = sm.WLS(Y[:, 2], sm.add_constant(X), W).fit()
    assert_allclose(host(residuals)[:, 2], expected.resid)
    whitened = sm.OLS(expected.model.wendog, expected.model.wexog).fit().get_influence()
    found = [host(part)[:, 2] for part in fit.influence(x, y, weights=route.array(W))]
    assert_allclose(
        found,
        [whitened.hat_matrix_diag, whitened.resid_studentized_external, whitened.cooks_distance[0]],
    )
    assert_allclose(host(fit[2].stderr), expected.bse)
    known = route.fit(X, Y, sigma=W)
    assert_allclose(host(known.chi2_pvalue), scipy.stats.chi2.sf(host(known.rss), 57), 1e-8)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("batch", "rows", "targets"),
    [((), 70_000, ()), ((), 40, (5000,)), ((900,), 50, (2,)), ((2,), 300, (3, 99))],
    ids=str,
)
@pytest.mark.parametrize("gaps", [0, 0.1])
def test_large_residuals_keep_their_digits(engine, batch, rows, targets, gaps):
    x, y = RNG.normal(size=(*batch, rows, 1)), RNG.integers(0, 999, (*batch, rows, *targets)) / 1024
    y[RNG.random(y.shape) < gaps] = np.nan
    fit = gpulsq.fit(x, y + 2.0**30, degree=2, missing="drop", engine=engine)
    expected = y - gpulsq.fit(x, y, degree=2, missing="drop").predict(x)
    assert_allclose(fit.residuals(x, y + 2.0**30), expected, atol=1e-11)


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(Y[:, 0], INDEX, name="y"),
        pd.DataFrame(Y, INDEX, [3, "b", "c"]),
        pl.Series("y", Y[:, 0]),
        pl.DataFrame(Y, list("abc")),
        pa.array(Y[:, 0]),
        pa.table(dict(zip("abc", Y.T, strict=True))),
        xr.DataArray(
            Y, {"time": INDEX.to_numpy(), "lat": ("pixel", [1, 2, 3])}, ("time", "pixel"), "y"
        ),
        np.ma.masked_greater(Y, 2),
        Y.astype("f4"),
        Y * u.m,
    ],
    ids=lambda y: f"{type(y).__module__.split('.')[0]}.{type(y).__name__}",
)
def test_residuals_are_like_y(y):
    x = X.astype("f4")
    fit = gpulsq.fit(x, y)
    residuals = fit.residuals(x, y)
    assert type(residuals) is type(y)
    for name in (
        "index",
        "column_names" if type(y) is pa.Table else "columns",
        "name",
        "dims",
        "unit",
        "dtype",
        "mask",
    ):
        if hasattr(y, name) and not callable(getattr(y, name)):
            assert_array_equal(
                np.array(getattr(residuals, name), object), np.array(getattr(y, name), object)
            )
    assert not isinstance(y, xr.DataArray) or residuals.coords.equals(y.coords)
    expected = (Y if fit.shape else Y[:, 0]) - fit.predict(x)
    assert_allclose(
        np.ma.filled(residuals, expected) if np.ma.isMaskedArray(y) else np.asarray(residuals),
        expected,
        atol=1e-6,
    )


def no_computing(*arguments, **options):
    raise AssertionError("computed")


@pytest.mark.parametrize(
    "kind", ["array", "cube", "batch", "series", "groups", "labels", "rolling"]
)
def test_residuals_are_lazy_if_y_is(kind):
    x, y, options, lazy_options = X, Y, {}, {}
    if kind == "batch":
        x, y = np.stack([X, X**2]), np.stack([Y, -Y])
    fit = gpulsq.fit(x, y)
    lazy_x, lazy_y = x, da.from_array(y, (1, 25, 2)[-y.ndim :])
    if kind == "cube":
        lazy_y = xr.DataArray(lazy_y, dims=("time", "pixel"))
    if kind in ("series", "labels"):
        frame = dd.from_pandas(
            pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": Y[:, 0], "firm": FIRMS}), 3
        )
        y, lazy_x, lazy_y = Y[:, 0], frame[["a", "b"]], frame.y
        fit = gpulsq.fit(x, y)
    if kind in ("groups", "labels"):
        fit, options = gpulsq.fit_groups(x, y, FIRMS), {"groups": FIRMS}
        lazy_options = {"groups": frame.firm} if kind == "labels" else {}
    if kind == "rolling":
        fit, options = gpulsq.fit_rolling(x, y, 9, groups=FIRMS), {"lag": 1}
    with dask.config.set(scheduler=no_computing):
        residuals = fit.residuals(lazy_x, lazy_y, **options | lazy_options)
    assert type(residuals) is type(lazy_y) and getattr(residuals, "chunks", 0) == getattr(
        lazy_y, "chunks", 0
    )
    assert_allclose(residuals.compute(), fit.residuals(x, y, **options), atol=1e-13)
    if kind == "array":
        assert_allclose(dask.compute(*fit.influence(lazy_x, lazy_y)), fit.influence(x, y))


@on_quick_routes(jitted=False)
def test_a_lag_counts_distinct_times_within_a_group(route):
    times = np.random.default_rng(1).integers(0, 14, 60)
    x, y = route.array(X), route.array(Y[:, 0])
    fits = gpulsq.fit_rolling(x, y, 9, on=times, groups=FIRMS, engine=route.engine)
    params, expected = host(fits.params), np.full(60, np.nan)
    for row in range(60):
        own = FIRMS[row] == FIRMS
        if len(earlier := np.unique(times[own & (times < times[row])])) > 1:
            expected[row] = params[own & (times == earlier[-2])][0] @ [1, *X[row]]
    assert_allclose(host(fits.predict(x, lag=2)), expected)
    assert_allclose(host(fits.residuals(x, y, lag=2, groups=FIRMS)), Y[:, 0] - expected)
    lower, upper = map(host, fits.interval(x, lag=2))
    assert_allclose((lower + upper)[~np.isnan(lower)] / 2, expected[~np.isnan(lower)])
    assert np.isnan(host(fits.predict(x, lag=10**12))).all()


def test_the_other_shapes_of_a_rolling_prediction():
    fits = pickle.loads(pickle.dumps(gpulsq.fit_rolling(X[:, 0], Y[:, 0], 9, groups=FIRMS)))
    table = fits.intercept[:, None] + fits.coef * X[:, 0]
    assert_allclose(fits.predict(X[:, 0]), table.diagonal())
    for x in (X[None, :, :1], X[None, :, 0], np.broadcast_to(X[:, :1], (60, 60, 1))):
        assert_allclose(fits.predict(x), table)
    assert_allclose(fits.predict(X[3, 0]), table[:, 3])
    assert_allclose(fits[-1].predict(X[:5, 0]), table[-1, :5])
    assert_allclose(
        fits.get_group("b").predict(X[1::3, 0], lag=1), fits.predict(X[:, 0], lag=1)[1::3]
    )


def test_influence_leaves_out_what_the_fit_did():
    y = np.where(np.arange(60) == 7, np.nan, Y[:, 0])
    fits = gpulsq.fit_groups(X, y, FIRMS, missing="drop")
    own = (FIRMS == "b") & ~np.isnan(y)
    found = np.array(fits.influence(X, y, groups=FIRMS))
    assert np.isnan(found[:, 7]).all()
    assert_allclose(found[:, own], gpulsq.fit(X[own], y[own]).influence(X[own], y[own]))


def test_refusals():
    frame, y = pd.DataFrame(X, INDEX), pd.DataFrame(Y, INDEX, list("abc"))
    fit, rolling = gpulsq.fit(frame, y), gpulsq.fit_rolling(frame, y.a, 9, groups=FIRMS)
    for call, message in [
        (lambda: fit.residuals(frame, y[1:]), "needs shape"),
        (lambda: fit.residuals(frame, y[::-1]), "index of y differs"),
        (lambda: fit.residuals(frame, y[list("cba")]), "columns"),
        (lambda: fit.residuals(X, da.ones((60, 2))), "needs shape"),
        (lambda: fit.residuals(X, Y.astype("m8[s]")), "durations"),
        (lambda: fit.predict(frame, lag=1), "only for the result of fit_rolling"),
        (lambda: fit.chi2_pvalue, "sigma="),
        (lambda: fit.get_group("a"), "made with groups"),
        (lambda: rolling.predict(frame[1:]), "59 rows"),
        (lambda: rolling.predict(frame[::-1]), "index of X differs"),
        (lambda: rolling.predict(frame, lag=-1), "at least 0"),
        (lambda: rolling.predict(frame, groups=FIRMS[::-1]), "differs"),
        (lambda: gpulsq.fit_groups(X, Y, FIRMS).residuals(X, Y), "groups="),
        (lambda: gpulsq.fit(X, Y, weights=W).influence(X, Y), "weights="),
        (lambda: gpulsq.fit(X, Y, ridge=1).influence(X, Y), "ridge"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


MASK = RNG.random((4, 3, 2, 5)) < 0.3


@pytest.mark.parametrize("gaps", [0, 0.1])
@pytest.mark.parametrize(
    "index",
    [
        *np.s_[1, -1, 1:3, ::-2, ..., None, [2, 0, 2]],
        *[(1, 2), (1, 2, 0, 4), (..., 3), (slice(None), 0, slice(1)), (None, 1, ..., None, 2)],
        *[
            ([0, 1], [2, 1]),
            ([0, 1], slice(None), [1, 0]),
            (0, slice(None), [1, 0]),
            (..., [0, 1], [4, 2]),
        ],
        *[MASK, MASK[:, :, 0, 0], (0, MASK[0, :, :, 0]), np.array([[0, 1], [3, 2]])],
    ],
    ids=lambda index: " ".join(str(index).split())[:40],
)
def test_indexing_is_numpy_s(index, gaps):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(4, 3, 20, 1)), rng.normal(size=(4, 3, 20, 2, 5))
    fits = gpulsq.fit(x, np.where(rng.random(y.shape) < gaps, np.nan, y), missing="drop", cov="HC1")
    some = fits[index]
    assert some.shape == fits.nobs[index].shape
    positions = np.arange(120).reshape(fits.shape)[index]
    assert_allclose(some.stderr, fits.stderr.reshape(120, 2)[positions], 1e-13)
    assert_allclose(some.predict(0.5), fits.predict(0.5)[index])


def test_selections_keep_their_labels():
    frame, y = pd.DataFrame(X, INDEX), pd.DataFrame(Y, INDEX, list("pqr"))
    keys = pd.DataFrame({"firm": FIRMS, "day": (np.arange(60) // 30).astype("M8[D]")}, INDEX)
    fits = gpulsq.fit_groups(frame, y, keys)
    assert_array_equal(fits.get_group(("b", pd.Timestamp("1970-01-02"))).params, fits.params[3])
    assert_array_equal(fits.get_group(fits.groups[4]).params, fits.params[4])
    pd.testing.assert_frame_equal(
        fits[2:4, 1:].to_frame("pandas"),
        fits.to_frame("pandas").iloc[[7, 8, 10, 11]].reset_index(drop=True),
    )
    assert_allclose(
        fits[:, ::-1].residuals(frame, y[list("rqp")], groups=keys),
        fits.residuals(frame, y, groups=keys)[list("rqp")],
    )
    with pytest.raises(KeyError, match="'z'"):
        gpulsq.fit_groups(X, Y, FIRMS).get_group("z")
    for index in (6, (0, 0, 0), slice(0)):
        with pytest.raises(IndexError):
            fits[index]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_long_tables_and_the_labels_of_windows(library):
    frame = pd.DataFrame(
        {"x": X[:, 0], "term": FIRMS, "date": np.arange(60).astype("M8[D]")}, INDEX
    )
    fits = gpulsq.fit_rolling(frame.x, Y[:, 0], "20D", on=frame.date, groups=frame.term)
    long = fits.to_frame(library, long=True)
    long = long if library == "pandas" else long.to_pandas()
    single = fits[-1].to_frame("pandas")
    assert list(long) == ["problem", "term_", "date", *single]
    assert_allclose(long[list(single)[1:]][-2:], single.iloc[:, 1:])
    assert list(long.term_) == list(FIRMS.repeat(2)) and list(long.term[:2]) == ["intercept", "x"]
    assert library != "pandas" or long.index.equals(INDEX.repeat(2))
    assert fits.get_group("b").to_frame("pandas").index.equals(INDEX[1::3])


def test_the_leverage_of_a_fading_window_is_its_hat_value():
    fits, raised = (
        gpulsq.fit_rolling(X, Y[:, 0] + step * (np.arange(60) == 59), halflife=5) for step in (0, 1)
    )
    assert_allclose(
        fits.influence(X, Y[:, 0]).leverage[-1], raised.predict(X)[-1] - fits.predict(X)[-1]
    )
    with pytest.raises(ValueError, match="whole rolling fit"):
        fits[-1].influence(X, Y[:, 0])


def test_lazy_residuals_check_their_labels_too():
    cube = xr.DataArray(Y, {"pixel": [3, 4, 5]}, ("time", "pixel"))
    frame = pd.DataFrame({"x": X[:, 0], "y": Y[:, 0], "firm": FIRMS})
    lazy, backward = dd.from_pandas(frame, 3), frame[::-1]
    for call in (
        lambda: gpulsq.fit(X, cube).residuals(X, cube[:, ::-1].chunk(time=20)),
        lambda: gpulsq.fit_groups(frame.x, frame.y, frame.firm).residuals(
            lazy.x, lazy.y, groups=backward.firm
        ),
        lambda: gpulsq.fit_rolling(backward.x, backward.y, 9).residuals(lazy.x, lazy.y),
    ):
        with pytest.raises(ValueError, match="differ"):
            call().compute()


def test_a_key_does_not_take_the_name_of_the_index():
    y = pd.Series(Y[:, 0], pd.date_range("2020", periods=60, name="day"))
    assert "day_" in gpulsq.fit_rolling(X, y, "9D", on=y.index).to_frame("pandas").reset_index()
