"""One awkward problem gives the same values and status by every call, container and chunking."""

import dask.array as da
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from harness import ENGINES, host, on_quick_routes
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq
import gpulsq.xarray
from gpulsq import Status

pytestmark = pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")

ROWS = 240
YEARS = 2000 + np.arange(ROWS) / 12
DESIGN = np.c_[YEARS, np.sin(2 * np.pi * YEARS)]
JANUARY = np.arange(ROWS) % 12 == 0  # where the sine is only rounding


def pick(result, index=()):
    return host(result.params)[index], int(host(result.status)[index])


def by_xarray(X, cube, order, chunks):
    y = xr.DataArray(cube, dims=("time", "lat", "lon")).transpose(*order).copy()
    y = y.copy(data=np.ascontiguousarray(y.values))
    features = xr.DataArray(X, dims=("time", "term"))
    found = gpulsq.xarray.fit(features, y.chunk(chunks) if chunks else y, "time").isel(lat=1, lon=0)
    return found.params.values, int(found.status)


def whole_design_routes(X, y, kept, engine):
    gappy, fill = np.where(kept, y, np.nan), np.where(kept, y, 1e20)
    drop = {"missing": "drop", "engine": engine}
    cube = np.tile(y[:, None, None], (1, 2, 3))
    cube[:, 1, 0] = gappy
    yield "gaps", pick(gpulsq.fit(X, gappy, **drop))
    yield "mask", pick(gpulsq.fit(X, np.ma.array(fill, mask=~kept), engine=engine))
    yield "weights", pick(gpulsq.fit(X, fill, weights=kept * 1.0, engine=engine))
    yield "pandas", pick(gpulsq.fit(pd.DataFrame(X), pd.Series(gappy), **drop))
    yield "polars", pick(gpulsq.fit(pl.DataFrame(X), pl.Series(gappy).fill_nan(None), **drop))
    yield "cube", pick(gpulsq.fit(X, cube, **drop), (1, 0))
    yield "degree", pick(gpulsq.select_degree(X, gappy, 1, **drop))
    for count in (2, 50):
        batch = np.stack([X * 1e6, *[X] * (count - 1)]), np.stack([*[y] * (count - 1), gappy])
        yield "batch", pick(gpulsq.fit(*batch, **drop), -1)
        yield "batch of degrees", pick(gpulsq.select_degree(*batch, 1, **drop), -1)
        lazy = da.from_array(batch[1], (30, 100))
        yield "lazy batch", pick(gpulsq.fit(batch[0], lazy, **drop), -1)
    for chunk in (7, 120, ROWS):
        yield "dask", pick(gpulsq.fit(da.from_array(X, chunk), da.from_array(gappy, 100), **drop))
    if engine == "auto":
        yield "qr", pick(gpulsq.fit(*batch, method="qr", **drop), -1)
        for order in (("time", "lat", "lon"), ("lat", "time", "lon"), ("lon", "lat", "time")):
            for chunks in (None, {"time": 50, "lat": 1}):
                yield f"xarray {order}", by_xarray(X, cube, order, chunks)
        with jax.enable_x64(True):
            yield "jit", pick(jax.jit(lambda *a: gpulsq.fit(*a, missing="drop"))(*batch), -1)


def own_rows_routes(X, y, kept, engine):
    gappy, drop = np.where(kept, y, np.nan), {"missing": "drop", "engine": engine}
    yield "groups", pick(gpulsq.fit_groups(X, gappy, np.zeros(ROWS), **drop), 0)
    yield "windows", pick(gpulsq.fit_rolling(X, gappy, None, **drop), -1)
    stream = gpulsq.Accumulator(**drop)
    for start in range(0, ROWS, 37):
        stream.update(X[start : start + 37], gappy[start : start + 37])
    yield "stream", pick(stream.result())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("seed", [0, 1])
def test_offsets_units_and_gaps(engine, seed):
    rng = np.random.default_rng(seed)
    X, kept = DESIGN * [3e7, 1e-9], rng.random(ROWS) < 0.2
    y = YEARS / 50 + DESIGN[:, 1] + rng.normal(0, 0.01, ROWS)
    want = exact(X[kept], y[kept]).params
    for routes in (whole_design_routes, own_rows_routes):
        for name, (params, status) in routes(X, y, kept, engine):
            assert status == Status.OK, name
            assert_allclose(params, want, rtol=1e-9, err_msg=name)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_column_that_the_gaps_reduce_to_rounding(engine):
    y = YEARS / 50 + np.random.default_rng(0).normal(0, 0.01, ROWS)
    want = [*exact(YEARS[JANUARY], y[JANUARY]).params, 0]
    for name, (params, status) in whole_design_routes(DESIGN, y, JANUARY, engine):
        assert status == Status.RANK_DEFICIENT, name
        assert_allclose(params, want, atol=1e-9, err_msg=name)


@on_quick_routes()
def test_each_design_of_a_batch_has_its_own_noise(route):
    rng = np.random.default_rng(0)
    X = DESIGN * np.array([1e-9, 1, 1e9, 1e-9])[:, None, None]
    weights = np.stack([JANUARY, rng.random(ROWS) < 0.5, JANUARY, rng.random(ROWS) < 0.5]) * 1.0
    result = route.fit(X, rng.normal(size=(4, ROWS)), weights=weights)
    assert_array_equal(host(result.status), [1, 0, 1, 0])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("share", [0.3, 0.5, 0.7, 0.97])
@pytest.mark.parametrize("fills", [[1e20], [-9999, 9.97e36], [1e30, -1e30, 0]])
def test_fill_values_in_rows_that_are_left_out_change_nothing(engine, share, fills):
    rng = np.random.default_rng(0)
    x, y, kept = rng.normal(0, 1e-8, 400), rng.normal(size=400), rng.random(400) > share
    result = gpulsq.fit(np.where(kept, x, rng.choice(fills, 400)), y, weights=kept, engine=engine)
    assert result.status == Status.OK
    assert_allclose(result.params, exact(x[kept], y[kept]).params, rtol=1e-11)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("per_year", "harmonic"), [(4, 1), (12, 1), (12, 3), (365, 2)])
@pytest.mark.parametrize("rows", [240, 30_000])
def test_other_harmonics_that_are_only_rounding(dtype, per_year, harmonic, rows):
    years = np.arange(rows * (1 + per_year // 100 * 3)) / per_year
    X = np.c_[years, np.sin(2 * np.pi * harmonic * years)].astype(dtype)
    weights = np.arange(len(years)) % per_year == 0
    weights[:1] = False
    assert gpulsq.fit(X, np.cos(7 * years), weights=weights, min_rows=1).rank == 2
