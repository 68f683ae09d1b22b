"""Windows of time and half-lives, against each window's own fit."""

import datetime

import numpy as np
import pandas as pd
import pytest
from harness import Route, host, stages_run
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq

pytestmark = pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
ENGINES = pytest.mark.parametrize("engine", ["array", "kernel"])


def factors_of(row, times, groups, window, halflife):
    ages = times[row] - times
    is_inside = (groups == groups[row]) & (ages >= 0) & (ages < (window or np.inf))
    return is_inside * 0.5 ** (ages.clip(0) / (halflife or np.inf))


def assert_window(fits, at, X, y, factors, weights=1.0, rtol=1e-9, **options):
    used = (factors * weights > 0) & ~np.isnan(y) & ~np.isnan(X).any(axis=1)
    assert host(fits.nobs)[at] == used.sum()
    if used.sum() < len(fits.names) + 2:
        return
    factors, weights = factors[used], np.broadcast_to(weights, y.shape)[used]
    rows = factors.sum() ** 2 / (factors**2).sum()
    scaled = factors * rows / factors.sum()
    one = gpulsq.fit(X[used], y[used], weights=scaled * weights, method="qr", **options)
    assert_allclose(host(fits.params)[at], one.params, rtol, atol=rtol * abs(one.params).max())
    dof = rows - one.rank
    assert_allclose([host(fits.dof)[at], host(fits.rss)[at]], [dof, one.rss], 1e-7, 1e-9)
    errors = one.stderr * np.sqrt(one.dof / dof) if dof > 0 else np.nan * one.stderr
    assert_allclose(host(fits.stderr)[at], errors, 1e-6)
    deviance = rows * (np.log(2 * np.pi * one.rss / rows) + 1) - scaled @ np.log(weights)
    assert_allclose(host(fits.aic)[at], deviance + 2 * one.rank, 1e-6, 1e-6)


@ENGINES
@pytest.mark.parametrize("seed", range(24))
def test_random_windows(seed, engine):
    rng = np.random.default_rng(seed)
    rows, has_times, width = int(rng.choice([90, 1500])), seed % 4 > 0, 1 + (seed % 5 == 0)
    groups = rng.integers(0, rng.choice([1, 3]), rows)
    times = np.cumsum(rng.choice([0, 1, 1, 2, 30], rows, p=[0.3, 0.3, 0.3, 0.09, 0.01]))
    times = rng.permutation(times) if seed % 2 else times + (seed % 3 == 0) * np.arange(rows)
    times = times if has_times else pd.Series(groups).groupby(groups).cumcount().to_numpy()
    window, halflife = [(12, None), (700, None), (None, None), (None, 40.5), (25, 9), (900, 150)][
        seed // 4
    ]
    X = rng.normal(size=(rows, 2)) + np.c_[times / 10, np.full(rows, 1000)]
    y = X.sum(axis=1, keepdims=True) + rng.normal(size=(rows, width))
    options = [{}, {"degree": 2}, {"intercept": False}, {}][rng.integers(4)]
    weights = rng.choice([0, 0.5, 3], rows) if rng.random() < 0.4 else None
    if seed % 3 == 1:
        y[rng.random(y.shape) < 0.2] = X[rng.random(rows) < 0.05, 1] = np.nan
    fits = gpulsq.fit_rolling(
        X, y, window, on=times if has_times else None, halflife=halflife, groups=groups,
        weights=weights, missing="drop", min_rows=3, engine=engine, **options,
    )  # fmt: skip
    for row in rng.choice(rows, 25):
        factors = factors_of(row, times, groups, window, halflife)
        own_weights = 1.0 if weights is None else weights
        assert_window(fits, (row, width - 1), X, y[:, -1], factors, own_weights, 1e-8, **options)


@pytest.mark.parametrize(
    "route",
    [Route("jax", "kernel"), Route("strict", "array"), Route("cupy", "kernel")],
    indirect=True,
    ids=str,
)
@pytest.mark.parametrize(("window", "halflife"), [(9, None), (70, None), (70, 20), (None, 20)])
def test_other_libraries(route, window, halflife, monkeypatch):
    if route.library == "cupy":
        monkeypatch.setattr("gpulsq.kernels.cuda.plan.direct_window", lambda card: 20)
        monkeypatch.setattr("gpulsq.kernels.cuda.plan.run_length", lambda card, terms: 8)
    rng = np.random.default_rng(0)
    X, y, times = rng.normal(size=(90, 1)), rng.normal(size=90), rng.integers(0, 120, 90)
    fits = gpulsq.fit_rolling(
        route.array(X), route.array(y), window, on=times, halflife=halflife, engine=route.engine
    )
    for row in range(0, 90, 7):
        assert_window(fits, row, X, y, factors_of(row, times, 0 * times, window, halflife))


@ENGINES
@pytest.mark.parametrize("options", [{"window": 400}, {"halflife": 3}, {"halflife": 60}], ids=str)
@pytest.mark.parametrize("flaw", ["trend", "outlier", "collinear", "huge", "qr"])
def test_hard_data_against_mpmath(flaw, options, engine):
    rng, rows = np.random.default_rng(1), 1200
    X, y = rng.normal(size=(rows, 2)), rng.normal(size=rows)
    X[:, 0] += {"trend": 1.7e9 + 60.0 * np.arange(rows), "collinear": 1e7 * X[:, 1]}.get(flaw, 0)
    X[256, 0] += 1e9 * (flaw == "outlier")
    X, y = (X * 1e200, y * 1e200) if flaw == "huge" else (X, y)
    method = "qr" if flaw == "qr" and engine == "array" else "auto"
    fits = gpulsq.fit_rolling(X, y, engine=engine, method=method, **options)
    for row in (500, 700, 1199):
        steps = np.arange(rows)
        factors = factors_of(row, steps, 0 * steps, options.get("window"), options.get("halflife"))
        used = factors > 1e-60
        expected = exact(X[used], y[used], weights=factors[used]).params
        assert_allclose(fits.params[row], expected, 1e-8 if flaw == "collinear" else 1e-10)


def test_the_cost_does_not_grow_with_the_window():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 50_000))
    times = np.cumsum(rng.integers(0, 3, len(x)))
    for options in ({"window": 20_000}, {"halflife": 7}, {"halflife": 9000, "window": 30_000}):
        _, stages = stages_run(
            lambda options=options: gpulsq.fit_rolling(x + times, y, on=times, **options)
        )
        assert (
            stages[0][0] == "WindowKernel" and sum(stage[2] for stage in stages[1:]) < len(x) / 20
        )


def test_rows_of_one_time_share_one_stored_window():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 20_000))
    fits = gpulsq.fit_rolling(x, y, 3, on=np.arange(len(x)) % 10)
    assert fits.shape == (20_000,) and fits._state.solution.status.shape == (10, 1)
    assert_array_equal(fits.nobs[:10], [2000, 4000, *[6000] * 8])


@pytest.mark.parametrize(
    "window",
    [
        "36h",
        "1D 12h",
        "1.5 days",
        pd.Timedelta("36h"),
        np.timedelta64(36, "h"),
        datetime.timedelta(1.5),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["M8[h]", "M8[ns]", "m8[s]", "aware"])
def test_the_ways_to_write_a_duration(window, dtype):
    rng = np.random.default_rng(0)
    x, y, hours = *rng.normal(size=(2, 60)), np.cumsum(rng.integers(1, 9, 60))
    on = hours.astype("m8[h]" if dtype == "m8[s]" else "M8[h]")
    on = (
        pd.DatetimeIndex(on.astype("M8[s]"), tz="UTC").tz_convert("Asia/Tokyo")
        if dtype == "aware"
        else on.astype(dtype)
    )
    expected = gpulsq.fit_rolling(x, y, 36, on=hours, halflife=36)
    assert_allclose(
        gpulsq.fit_rolling(x, y, window, on=on, halflife=window).params, expected.params, 1e-9
    )


def test_a_row_without_a_time_is_in_no_window():
    rng = np.random.default_rng(0)
    x, y, on = *rng.normal(size=(2, 30)), np.where(np.arange(30) % 7, np.arange(30.0), np.nan)
    fits = gpulsq.fit_rolling(x, y, 9.5, on=on, missing="drop")
    kept = ~np.isnan(on)
    assert_allclose(
        fits.params[kept], gpulsq.fit_rolling(x[kept], y[kept], 9.5, on=on[kept]).params
    )
    assert (fits.status[~kept] == gpulsq.Status.TOO_FEW_ROWS).all()
    with pytest.raises(ValueError, match=r"on\[0\] is NaN"):
        gpulsq.fit_rolling(x, y, 9.5, on=on)


DAYS = np.arange(9).astype("M8[D]")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "30D"}, "on="),
        ({"halflife": np.timedelta64(3, "D")}, "on="),
        ({"window": 3, "on": DAYS}, "window is a number"),
        ({"halflife": "3D", "on": np.arange(9)}, "halflife is a duration"),
        ({"window": "1M", "on": DAYS}, "fixed length"),
        ({"window": "-3D", "on": DAYS}, "fixed length"),
        ({"window": "0D", "on": DAYS}, "positive"),
        ({"halflife": 0}, "positive"),
        ({"halflife": np.nan}, "positive"),
        ({"window": 2.5}, "integer"),
        ({"on": DAYS[1:]}, "each of 9 rows"),
        ({"on": np.r_[np.inf, 0:8]}, "infinite"),
        ({"on": "date"}, "not text or a name"),
    ],
    ids=str,
)
def test_refusals(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gpulsq.fit_rolling(np.arange(9.0), np.ones(9), **options)
