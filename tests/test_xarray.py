"""The xarray adapter gives the numbers of `fit`, under the names of its input."""

import itertools
import tracemalloc

import dask
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose

import gpulsq
from gpulsq import HAC, Cluster, Status
from gpulsq.xarray import fit


@pytest.fixture
def cube():
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2000", periods=30),
        "lat": ("lat", [10.0, 20.0, 30.0], {"units": "degrees_north"}),
        "lon": [1, 2, 3, 4],
        "day": ("time", np.arange(30.0)),
        "area": (("lat", "lon"), rng.random((3, 4))),
        "height": 2.0,
    }
    values = rng.normal(size=(30, 3, 4)) + np.arange(30)[:, None, None] / 10
    return xr.DataArray(values, coords, ("time", "lat", "lon"))


def with_gaps(cube):
    return cube.where(np.random.default_rng(1).random(cube.shape) > 0.2)


def shown(result):
    """Without the model, whose centres depend on the chunks."""
    return result[[name for name in result if not name.startswith("model_")]]


def noise(cube, *dims):
    sizes = [cube.sizes.get(dim, 2) for dim in dims]
    return xr.DataArray(np.random.default_rng(2).uniform(1, 2, sizes), dims=dims)


def test_with_gaps_each_series_equals_statsmodels(cube):
    cube = with_gaps(cube)
    result = fit("day", cube, "time")
    for at in np.ndindex(3, 4):
        expected = sm.OLS(cube.values[:, *at], sm.add_constant(cube.day.values), "drop").fit()
        theirs = {"params": "params", "stderr": "bse", "pvalues": "pvalues", "r2": "rsquared"}
        for ours, name in (theirs | {"nobs": "nobs"}).items():
            assert_allclose(result[ours][at], getattr(expected, name), 1e-9)


def test_gaps_can_be_refused_and_an_empty_series_gets_a_status(cube):
    cube[:, 1, 2] = np.nan
    result = fit("day", cube, "time")
    assert np.argwhere(result.status.values == Status.TOO_FEW_ROWS).tolist() == [[1, 2]]
    assert result.params.isnull().sum() == 2
    with pytest.raises(ValueError, match="NaN"):
        fit("day", cube, "time", missing="raise")


def test_names_and_coordinates_are_kept(cube):
    result = fit("day", cube, "time", degree=2)
    assert list(result)[:6] == list(shown(result))
    assert list(shown(result)) == ["params", "stderr", "pvalues", "r2", "nobs", "status"]
    assert set(result.dims) == {"lat", "lon", "param"}
    assert result.param.values.tolist() == ["intercept", "day", "day^2"]
    assert result.params.dims == ("lat", "lon", "param")
    assert result.r2.coords.identical(cube.mean("time").coords)
    assert all(variable.values.flags.writeable for variable in result.values())


def test_a_date_counts_as_seconds(cube):
    by_date, by_day = (fit(name, cube, "time").params[..., 1] for name in ("time", "day"))
    assert_allclose(by_date * 86400, by_day, 1e-12)


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["time", "lat", "lon"])), ids="-".join
)
def test_the_order_of_the_dimensions_does_not_matter(cube, order):
    cube = with_gaps(cube)
    weights = noise(cube, "lat", "time")
    expected, view = fit("day", cube, "time", weights=weights), cube.transpose(*order)
    for y in (view, view.copy(data=np.ascontiguousarray(view))):
        result = fit("day", y, "time", weights=weights)
        assert result.r2.dims == tuple(name for name in order if name != "time")
        xr.testing.assert_allclose(result.transpose("lat", "lon", ...), expected, rtol=1e-9)


@pytest.mark.parametrize("shape", [(600, 100, 100), (100, 600, 100), (100, 100, 600)], ids=str)
def test_a_large_cube_is_not_copied(shape):
    dims = ["lat", "lon"]
    dims.insert(shape.index(600), "time")
    cube = xr.DataArray(np.random.default_rng(0).random(shape), dims=dims)
    fit("time", cube, "time")
    tracemalloc.start()
    fit("time", cube, "time")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cube.nbytes / 2


@pytest.mark.parametrize(
    "x_dims", [("f", "time"), ("time", "lon"), ("lon", "f", "time", "lat")], ids="-".join
)
@pytest.mark.parametrize("sigma_dims", [(), ("time",), ("lat",), ("lon", "time")], ids="-".join)
def test_x_and_sigma_are_broadcast_by_name(cube, x_dims, sigma_dims):
    X, sigma, at = noise(cube, *x_dims), noise(cube, *sigma_dims), {"lat": 2, "lon": 1}
    x, y, s = (a.isel(at, missing_dims="ignore") for a in (X, cube, sigma))
    expected = gpulsq.fit(x.transpose("time", ...).values, y.values, sigma=s.values)
    result = fit(X, cube, "time", sigma=sigma).isel(at)
    assert_allclose([result.params, result.stderr], [expected.params, expected.stderr], 1e-9)
    assert tuple(result.param.values) == expected.names


def test_a_feature_coordinate_names_the_parameters(cube):
    X = xr.Dataset({"trend": cube.day, "season": np.sin(cube.day)}).to_dataarray()
    assert fit(X, cube, "time").param.values.tolist() == ["intercept", "trend", "season"]


def test_a_ridge_fit_has_no_errors(cube):
    assert list(shown(fit("day", cube, "time", ridge=1.0))) == ["params", "r2", "nobs", "status"]


@pytest.mark.parametrize("chunks", [{"lat": 2, "lon": 3}, {"time": 11, "lon": 3}], ids=str)
@pytest.mark.parametrize("cov", ["classical", HAC(2), Cluster(np.arange(30) % 5)], ids=type)
def test_a_dask_cube_stays_lazy(cube, chunks, cov):
    def refuse(*_, **__):
        raise AssertionError("computed too early")

    cube = with_gaps(cube).transpose("lat", "time", "lon")
    with dask.config.set(scheduler=refuse):
        result = fit("time", cube.chunk(chunks), "time", cov=cov, weights=np.arange(30.0))
    assert all(variable.chunks for variable in result.values())
    expected = fit("time", cube, "time", cov=cov, weights=np.arange(30.0))
    xr.testing.assert_allclose(shown(result), shown(expected), rtol=1e-8, atol=0)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("at", [{}, {"lat": 0, "lon": 0}], ids=["cube", "series"])
def test_lazy_results_have_the_dtypes_of_eager_ones(cube, dtype, at):
    X, y = cube.day.astype(dtype), cube.isel(at).astype(dtype)
    lazy, eager = fit(X, y.chunk(time=20), "time"), fit(X, y, "time")
    assert dict(lazy.dtypes) == dict(lazy.compute().dtypes) == dict(eager.dtypes)
    xr.testing.assert_allclose(shown(lazy), shown(eager))


def test_mistakes_are_named(cube):
    with pytest.raises(ValueError, match="no dimension 'year'"):
        fit("day", cube, "year")
    with pytest.raises(ValueError, match="exact"):
        fit(cube.day[::-1], cube, "time")
    with pytest.raises(ValueError, match="only one can count the features"):
        fit(noise(cube, "time", "a", "b"), cube, "time")
    with pytest.raises(ValueError, match="which y lacks"):
        fit("day", cube, "time", weights=noise(cube, "a"))
    with pytest.raises(TypeError, match="to_dataarray"):
        fit("day", cube.to_dataset(name="t"), "time")
    with pytest.raises(TypeError, match="name of a coordinate"):
        fit(np.arange(30), cube, "time")
