"""Each window equals a separate fit of its rows."""

import numpy as np
import pytest
from harness import ENGINES, host, on_eager_routes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact
from test_groups import assert_fits_rows, line, messy_table, quietly, scatter

import gpulsq
from gpulsq import Status


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("rows", "windows"), [(90, [1, 5, 6, 17, 64, 200]), (700, [65, 256, 257, 300, None])]
)
@given(seed=st.integers(0, 2**32))
def test_windows_equal_separate_fits(engine, rows, windows, seed):
    rng = np.random.default_rng(seed)
    window, table = rng.choice(windows), messy_table(rng, rows, int(rng.choice([1, 2])))
    labels = (rng.random(rows) < 0.2) * rng.integers(3, size=rows) if rng.random() < 0.4 else None
    min_rows = min(window or 7, 7) if rng.random() < 0.7 else None
    options = {"weights": table.weights, "min_rows": min_rows, "engine": engine, **table.options}
    fit = quietly(gpulsq.fit_rolling, table.X, table.Y, window, groups=labels, **options)
    for end in [rows - 1, *rng.integers(rows, size=3)]:
        members = np.arange(end + 1)
        members = members if labels is None else members[labels[members] == labels[end]]
        assert_fits_rows(fit, end, table, members[-(window or rows) :], min_rows or window)


@on_eager_routes
def test_every_route_rolls(route):
    x, y = scatter(12)
    fit = gpulsq.fit_rolling(route.array(x), route.array(y), 4, engine=route.engine)
    assert type(fit.coef) is type(route.array(x))
    assert_array_equal(host(fit.status), [Status.TOO_FEW_ROWS] * 3 + [Status.OK] * 9)
    for end in (4, 7, 12):
        expected = exact(x[end - 4 : end], y[end - 4 : end])
        assert_allclose(host(fit.params)[end - 1], expected.params, rtol=1e-10)
        assert_allclose(host(fit.rss)[end - 1], expected.rss, rtol=1e-8)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("window", [12, 300])
@pytest.mark.parametrize("spike", [1e13, -1e200, np.nan])
@pytest.mark.parametrize("argument", ["X", "y"])
def test_a_spike_leaves_no_trace_outside_its_windows(argument, spike, window, engine):
    rng = np.random.default_rng(0)
    data = {"X": rng.normal(size=1000), "y": rng.normal(size=1000)}
    options = {"window": window, "missing": "drop", "engine": engine}
    clean = gpulsq.fit_rolling(**data, **options)
    data[argument][384] = spike
    fit = gpulsq.fit_rolling(**data, **options)
    outside = np.r_[:384, 384 + window : 1000]
    assert_allclose(fit.params[outside], clean.params[outside], rtol=0, atol=1e-11)
    assert_allclose(fit.stderr[outside], clean.stderr[outside], rtol=1e-8)
    inside = Status.TOO_FEW_ROWS if np.isnan(spike) else Status.OK
    assert_array_equal(fit.status[384 : 384 + window], inside)


@pytest.mark.parametrize(("engine", "rows"), [("array", 50_000), ("kernel", 1_000_000)])
def test_time_stamps_stay_accurate_over_many_rows(engine, rows):
    ticks = np.cumsum(np.random.default_rng(0).integers(1, 2000, rows))
    t = np.datetime64("2033-05-05", "ns") + ticks
    y = np.sin(ticks / 1e5)
    fit = gpulsq.fit_rolling(t, y, 30, engine=engine)
    for end in (30, rows // 2, rows):
        expected = exact(ticks[end - 30 : end], y[end - 30 : end])
        assert_allclose(fit.coef[end - 1], expected.params[1:] * 1e9, rtol=1e-10)


@pytest.mark.parametrize("method", ["cholesky", "lu", "qr", "extended"])
@pytest.mark.parametrize("window", [10, None])
def test_a_forced_method_rolls_too(method, window):
    x, y = line(150)
    options = {"groups": np.arange(150) % 2, "sigma": 1 + x}
    fit = gpulsq.fit_rolling(x, y, window, method=method, **options)
    assert fit.method == method
    assert_allclose(fit.params, gpulsq.fit_rolling(x, y, window, **options).params, rtol=1e-7)


def test_an_expanding_window_starts_when_the_parameters_are_determined():
    fit = gpulsq.fit_rolling(*line(6), None, degree=2)
    assert_array_equal(fit.nobs, [1, 2, 3, 4, 5, 6])
    assert_array_equal(fit.status, [Status.TOO_FEW_ROWS] * 2 + [Status.OK] * 4)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_row_without_a_label_is_in_no_window(engine):
    x, y = line(12)
    labels = ["a", "b", "a", None, *"bababbaa"]
    fit = gpulsq.fit_rolling(x, y, 3, groups=labels, missing="drop", engine=engine)
    rest = gpulsq.fit_rolling(np.delete(x, 3), np.delete(y, 3), 3, groups=np.delete(labels, 3))
    assert fit.status[3] == Status.TOO_FEW_ROWS and fit.nobs[3] == 0
    assert_allclose(np.delete(fit.params, 3, axis=0), rest.params, rtol=1e-10)


def test_each_window_predicts_its_own_next_row():
    x, y = line(40)
    forecasts = gpulsq.fit_rolling(x[:-1], y[:-1], 10).predict(x[1:, None, None])
    assert_allclose(forecasts[29], gpulsq.fit(x[20:30], y[20:30]).predict(x[30:31]), rtol=1e-10)


@pytest.mark.parametrize("engine", ["array", "kernel"])
@pytest.mark.parametrize("outlier", [1e12, 1e18])
def test_an_outlier_just_after_a_gap_leaves_earlier_windows_alone(engine, outlier):
    x, noise = np.random.default_rng(0).normal(size=(2, 100))
    y = 2 * x + noise / 100
    y[50:53], y[53] = np.nan, outlier
    fit = gpulsq.fit_rolling(x, y, 50, min_rows=10, missing="drop", engine=engine)
    assert_allclose(fit.stderr[52], gpulsq.fit(x[3:50], y[3:50]).stderr, rtol=1e-8)


def test_windows_far_from_their_anchor_are_scanned_again_not_fitted_one_by_one(monkeypatch):
    time = 1.7e9 + np.arange(2000)
    y, weights = np.random.default_rng(0).normal(size=2000), np.exp(np.linspace(0, 600, 2000))
    rows_read, rewound = [], gpulsq.sources.windows.Windows.rewound

    def counted(*arguments):
        problems = rewound(*arguments)
        rows_read.append(problems.lengths.sum())
        return problems

    monkeypatch.setattr(gpulsq.sources.windows.Windows, "rewound", counted)
    fit = gpulsq.fit_rolling(time, y, None, degree=3, weights=weights)
    want = gpulsq.fit(time[:1500], y[:1500], degree=3, weights=weights[:1500])
    assert_allclose(fit.params[1499], want.params, rtol=1e-9)
    assert sum(rows_read) < 20 * len(time)
