"""Each problem and each target drops its own rows."""

import tracemalloc

import numpy as np
import pytest
from harness import ENGINES, host, on_quick_routes
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq
from gpulsq import Status

TIME = np.arange(14.0)


def cloudy_cube():
    """Four pixels: clear, partly cloudy, seen once, never seen."""
    cube = np.sin(np.arange(56.0)).reshape(14, 2, 2) + TIME[:, None, None]
    cube[[1, 2, 13], 0, 1] = cube[1:, 1, 0] = cube[:, 1, 1] = np.nan
    return cube


def assert_drops_its_own_rows(fit, at, X, y, weights=None):
    kept = ~np.isnan(np.column_stack([X, y, y if weights is None else weights])).any(axis=1)
    expected = exact(X[kept], y[kept], weights=None if weights is None else weights[kept])
    assert_allclose(host(fit.params)[at], expected.params, rtol=1e-10)
    assert_allclose(host(fit.stderr)[at], expected.stderr, rtol=1e-8)


@on_quick_routes()
def test_each_pixel_drops_its_own_rows(route):
    cube = cloudy_cube()
    fit = route.fit(TIME, cube, missing="drop")
    assert_array_equal(host(fit.nobs), [[14, 11], [1, 0]])
    assert_array_equal(host(fit.dof), [[12, 9], [0, 0]])
    assert_array_equal(host(fit.status), [[Status.OK] * 2, [Status.TOO_FEW_ROWS] * 2])
    for column in (0, 1):
        assert_drops_its_own_rows(fit, (0, column), TIME, cube[:, 0, column])
    assert np.isnan(host(fit.params)[1]).all()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_pixel_with_too_few_rows_has_no_statistics(engine):
    fit = gpulsq.fit(TIME, cloudy_cube(), missing="drop", engine=engine)
    for name in ("stderr", "pvalues", "rss", "r2", "aic", "cond"):
        assert np.isnan(getattr(fit, name)[1]).all(), name


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("weight_shape", [(15,), (3, 15), (3, 15, 2)])
def test_gaps_in_any_argument_of_a_batch(weight_shape, engine):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(2, 3, 15, 2))
    weights = rng.choice([0.0, 1, 2, 5], size=weight_shape)
    X[1, 4, 0] = Y[2, 7, 1] = weights.flat[-1] = np.nan
    fit = gpulsq.fit(X, Y, weights=weights, missing="drop", engine=engine)
    weights = np.broadcast_to(weights if weights.ndim == 3 else weights[..., None], Y.shape)
    for b, j in np.ndindex(3, 2):
        assert_drops_its_own_rows(fit, (b, j), X[b], Y[b, :, j], weights[b, :, j])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("fill", [-9999.0, np.inf, np.nan])
@pytest.mark.parametrize("stack", [np.ma.array, list], ids=["array", "list of slices"])
def test_masked_entries_are_dropped_whatever_they_hide(stack, fill, engine):
    cube = cloudy_cube()
    masked = np.ma.array(np.where(np.isnan(cube), fill, cube), mask=np.isnan(cube))
    fit = gpulsq.fit(TIME, stack(masked), engine=engine)
    assert_allclose(fit.params, gpulsq.fit(TIME, cube, missing="drop").params, rtol=1e-11)


def test_a_mask_does_not_excuse_a_nan_elsewhere():
    with pytest.raises(ValueError, match=r"y\[1, 0, 1\]"):
        gpulsq.fit(np.ma.masked_equal(TIME, 9), cloudy_cube()[:, :1])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_pixel_whose_rows_cannot_determine_the_model_is_flagged(engine):
    X = np.column_stack([TIME / 10, np.where(TIME < 7, 0.1, 0.7)])
    Y = np.column_stack([np.sin(TIME), np.where(TIME < 7, np.nan, np.sin(TIME))])
    with pytest.warns(gpulsq.RankWarning, match="1 of 2"):
        fit = gpulsq.fit(X, Y, missing="drop", engine=engine)
    assert_array_equal(fit.status, [Status.OK, Status.RANK_DEFICIENT])
    assert_allclose(fit.params[1], [*exact(X[7:, 0], Y[7:, 1]).params, 0], atol=1e-11)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_pixel_seen_only_briefly_keeps_its_digits(engine):
    t = np.arange(3000.0)
    Y = np.column_stack([np.cos(t), np.where(t < 2990, np.nan, np.cos(t))])
    fit = gpulsq.fit(t, Y, degree=3, missing="drop", engine=engine)
    assert_allclose(fit.params[1], exact(t[-10:], Y[-10:, 1], degree=3).params, rtol=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("options", "answered"),
    [
        ({"min_rows": 11}, [1, 1, 0, 0]),
        ({"min_rows": 12}, [1, 0, 0, 0]),
        ({"min_rows": 15}, [0, 0, 0, 0]),
        ({"ridge": 1.0}, [1, 1, 1, 0]),
        ({"weights": TIME > 11}, [1, 0, 0, 0]),
    ],
)
@pytest.mark.filterwarnings("ignore:No problem has enough")
def test_min_rows_counts_the_usable_rows(options, answered, engine):
    fit = gpulsq.fit(TIME, cloudy_cube(), missing="drop", engine=engine, **options)
    assert_array_equal(fit.status.ravel(), np.where(answered, Status.OK, Status.TOO_FEW_ROWS))
    assert_array_equal(np.isfinite(fit.intercept).ravel(), answered)


@pytest.mark.parametrize("engine", ENGINES)
def test_wide_data_is_solved_only_where_it_is_complete(engine):
    X, Y = np.random.default_rng(0).normal(size=(3, 5)), np.array([[1, 1], [2, np.nan], [4, 4]])
    with pytest.warns(gpulsq.RankWarning):
        fit = gpulsq.fit(X, Y, missing="drop", engine=engine)
    assert_array_equal(fit.status, [Status.RANK_DEFICIENT, Status.TOO_FEW_ROWS])


def test_the_design_is_not_copied_for_each_pixel():
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(200, 2)), rng.normal(size=(200, 20_000))
    Y[rng.random(Y.shape) < 0.3] = np.nan
    gpulsq.fit(X, Y[:, :100].copy(), missing="drop", engine="kernel")
    tracemalloc.start()
    try:
        fit = gpulsq.fit(X, Y, missing="drop")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert fit.engine == "kernel" and peak < Y.nbytes / 2
    assert_drops_its_own_rows(fit, -1, X, Y[:, -1])


@pytest.mark.parametrize("engine", ["array", "kernel"])
@pytest.mark.parametrize("first_year", [0, 2000])
def test_a_pixel_seen_in_too_few_seasons_is_flagged(engine, first_year):
    month = np.arange(240)
    years = first_year + month / 12
    X = np.c_[years, np.sin(2 * np.pi * years), np.cos(2 * np.pi * years)]
    Y = (X @ [0.1, 2, 3])[:, None] + np.random.default_rng(0).normal(size=(240, 20))
    Y[month % 12 != 0, 1] = Y[month % 6 != 0, 2] = Y[month % 12 > 1, 3] = Y[month % 12 > 2, 4] = (
        np.nan
    )
    with pytest.warns(gpulsq.RankWarning, match="3 of 20"):
        fit = gpulsq.fit(X, Y, missing="drop", engine=engine)
    assert fit.rank[:5].tolist() == [4, 2, 3, 3, 4]
    with pytest.warns(gpulsq.RankWarning):
        assert gpulsq.fit(X, Y[:, 2], missing="drop", engine=engine).rank == 3
    assert np.abs(fit.coef).max() < 20 and np.isfinite(fit.stderr[:, 1]).all()
