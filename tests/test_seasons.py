"""Harmonics, and the unit that times count in."""

import cftime
import dask.array as da
import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from harness import ENGINES, host
from numpy.testing import assert_allclose
from oracle import exact

import gpulsq
import gpulsq.xarray

RNG = np.random.default_rng(0)
DATES = np.datetime64("2001-03-04", "ns") + np.sort(RNG.integers(0, 10**17, 300)).astype("m8[ns]")
YEARS = DATES.view("i8") / (365.25 * 86400e9)
Y = 0.3 * YEARS + np.sin(2 * np.pi * YEARS) + RNG.normal(size=300)


def waves(turns, harmonics):
    return np.column_stack(
        [wave(2 * np.pi * j * turns) for j in range(1, harmonics + 1) for wave in (np.sin, np.cos)]
    )


def test_every_route(route):
    fit = route.fit(YEARS, Y, harmonics=2, period=1, degree=2)
    expected = exact(np.c_[YEARS, YEARS**2, waves(YEARS, 2)], Y)
    assert fit.names == ("intercept", "x0", "x0^2", "sin1", "cos1", "sin2", "cos2")
    assert_allclose(host(fit.params), expected.params, 1e-9)
    assert_allclose(np.sum((Y - host(fit.predict(route.array(YEARS)))) ** 2), host(fit.rss), 1e-9)


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize("engine", ENGINES)
def test_every_call(degree, engine):
    options = {"harmonics": 2, "time_unit": "year", "degree": degree, "engine": engine}
    dense = np.c_[YEARS[:, None] ** np.arange(1, degree + 1), waves(YEARS, 2)]
    expected, stream = gpulsq.fit(dense, Y), gpulsq.Accumulator(**options)
    for rows in np.split(np.arange(300), 3):
        stream.update(DATES[rows], Y[rows])
    cube = np.where(np.arange(301)[:, None] < 300, np.append(Y, 0)[:, None] * np.ones(130), np.nan)
    for fit in (
        gpulsq.fit(DATES, Y, **options),
        gpulsq.fit(np.stack([DATES, DATES])[..., None], np.stack([-Y, Y]), **options)[1],
        gpulsq.fit(np.append(DATES, DATES[0]), cube, missing="drop", **options)[7],
        gpulsq.fit(da.from_array(DATES, 100), Y, **options),
        gpulsq.fit_groups(np.tile(DATES, 2), np.r_[Y, -Y], np.arange(600) // 300, **options)[0],
        gpulsq.fit_rolling(DATES, Y, "9 years", on=DATES, **options)[-1],
        stream.result(),
    ):
        assert fit.degree == degree
        assert_allclose([fit.params, fit.stderr], [expected.params, expected.stderr], 1e-7)
        assert_allclose(fit.interval(DATES[::30]), expected.interval(dense[::30]), 1e-8)


def test_the_phase_keeps_its_digits_far_from_1970():
    ticks = 1_700_000_000 * 10**9 + RNG.integers(0, 10**9, 40)
    turns = np.array([float(mpmath.mpf(int(tick) % 20_000_000) / 20_000_000) for tick in ticks])
    y = 2 * np.sin(2 * np.pi * turns) + 1
    fit = gpulsq.fit(ticks.astype("M8[ns]"), y, degree=0, harmonics=1, period="20ms")
    assert_allclose(fit.params, [1, 2, 0], atol=1e-13)


@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "x",
    [
        2000 + np.arange(240) / 12,
        2000.0013 + np.arange(240) / 12,
        (2000 + np.arange(240) / 12).astype("f4"),
    ],
    ids=["on 0", "beside", "float32"],
)
def test_a_harmonic_that_is_only_noise_is_dependent_in_every_call(x, engine):
    y, options = Y[:240], {"harmonics": 6, "period": 1, "engine": engine}
    for fit in (
        gpulsq.fit(x, y, **options),
        gpulsq.fit(x, y, weights=np.ones(240), **options),
        gpulsq.fit(np.stack([x, x])[..., None], np.stack([y, y]), **options)[1],
        gpulsq.fit(x, np.c_[y, y], missing="drop", **options)[1],
        gpulsq.fit(da.from_array(x, 100), y, **options),
        gpulsq.fit_groups(x, y, np.arange(240) // 120, **options)[1],
        gpulsq.fit_rolling(x, y, 100, **options)[-1],
        gpulsq.Accumulator(**options).update(x[:99], y[:99]).update(x[99:], y[99:]).result(),
    ):
        assert fit.rank == 13 and np.abs(fit.coef).max() < 10


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("unit", "seconds"), [("min", 60), ("h", 3600), ("D", 86400), ("year", 31557600)]
)
def test_a_unit_costs_no_digit(unit, seconds, engine):
    times = np.datetime64("2020", "ns") + np.arange(300).astype("m8[us]")
    X = pd.DataFrame(
        {"time": times, "wait": pd.to_timedelta(YEARS**2, "h"), "x": np.sqrt(np.arange(300))}
    )
    fit, plain = gpulsq.fit(X, Y, time_unit=unit, engine=engine), gpulsq.fit(X, Y)
    assert_allclose(fit.params, plain.params * [1, seconds, seconds, 1], 1e-9)
    assert_allclose(fit.predict(X), plain.predict(X), 1e-9)
    as_y = gpulsq.fit(Y, X.wait, sigma=X.wait, time_unit=unit, engine=engine)
    plain = gpulsq.fit(Y, X.wait, sigma=X.wait)
    assert_allclose([as_y.params * seconds, as_y.stderr * seconds], [plain.params, plain.stderr])
    assert_allclose(as_y.residuals(Y, X.wait) * seconds, plain.residuals(Y, X.wait))


@pytest.mark.parametrize(
    ("calendar", "days"),
    [("360_day", 360), ("noleap", 365), ("all_leap", 366), ("standard", 365.25)],
)
def test_a_calendar_sets_the_year(calendar, days):
    elapsed = np.arange(0, 3000, 17)
    y = 2 * elapsed / days + np.cos(2 * np.pi * elapsed / days)
    dates = cftime.num2date(elapsed, "days since 1970-01-01", calendar)
    cube = xr.DataArray(np.c_[y, y], {"time": dates}, ("time", "pixel"))
    for own in (cube, cube.chunk(time=100)):
        result = gpulsq.xarray.fit("time", own, "time", harmonics=1, time_unit="year")
        assert list(result.param) == ["intercept", "time", "sin1", "cos1"]
        assert_allclose(result.params, [[0, 2, 0, 1]] * 2, atol=1e-12)


def test_derivatives_pass_through_the_phase():
    def amplitude(shift):
        return gpulsq.fit(YEARS + shift, Y, harmonics=1, period=1).coef[1]

    with jax.enable_x64(True):
        assert_allclose(jax.grad(amplitude)(0.0), (amplitude(1e-6) - amplitude(-1e-6)) / 2e-6, 1e-6)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (YEARS, {"harmonics": 1}, "needs period="),
        (YEARS, {"period": 1}, "without harmonics"),
        (YEARS, {"harmonics": 1, "period": "30D"}, "period is a duration"),
        (DATES, {"harmonics": 1, "period": 365}, "period is a number"),
        (YEARS, {"harmonics": 1, "period": -1}, "positive"),
        (YEARS, {"harmonics": -1}, "at least 0"),
        (YEARS, {"harmonics": 10**9}, "limit"),
        (np.c_[YEARS, Y], {"harmonics": 1, "period": 1}, "single column"),
        (DATES, {"time_unit": "month"}, "Unknown time_unit"),
        (np.r_[np.nan, YEARS[1:]], {"harmonics": 1, "period": 1, "degree": 0}, r"X\[0\] is NaN"),
    ],
)
def test_refusals(X, options, message):
    with pytest.raises(ValueError, match=message):
        gpulsq.fit(X, Y, **options)
