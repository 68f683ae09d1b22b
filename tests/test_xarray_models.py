"""A result Dataset predicts as its `Fit` does, wherever it has been."""

import json
from pathlib import Path

import dask
import numpy as np
import pint
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from oracle import exact
from stored import CUBE, CUBE_OPTIONS, ROWS, wiggle

import gpulsq
from gpulsq.libraries.origin import Origin
from gpulsq.xarray import fit, interval, predict, residuals
from gpulsq.xarray.model import fit_of, model_values, stored_names

STORED = Path(__file__).parent / "stored"
LATER = xr.DataArray(xr.date_range("2021-06", periods=4, freq="90D"), dims="time")
LATER = LATER.assign_coords(time=LATER).time


@pytest.fixture(scope="module")
def result():
    return fit("time", CUBE, "time", intervals=True, **CUBE_OPTIONS)


def assert_answers_as_a_fit(result, y=CUBE, rtol=1e-9, **options):
    expected = gpulsq.fit(y.time.values, y.values, missing="drop", **options)
    assert predict(result, LATER).dims == y.dims
    assert_allclose(predict(result, LATER), expected.predict(LATER.values), rtol)
    found = residuals(result, "time", y)
    assert found.coords.equals(y.coords)
    assert_allclose(found, expected.residuals(y.time.values, y.values), rtol, rtol)
    for kind in ("mean", "observation") * ("model_factor" in result):
        assert_allclose(
            interval(result, LATER, 0.9, kind), expected.interval(LATER.values, 0.9, kind), rtol
        )


@pytest.mark.parametrize("chunks", [None, {"lon": 2}], ids=["eager", "lazy"])
@pytest.mark.parametrize("gaps", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"degree": 0},
        {"degree": 4},
        {"degree": 2, "intercept": False, "time_unit": "year"},
        {"degree": 0, "harmonics": 2, "cov": "HC3"},
        {"cov": gpulsq.Cluster(np.arange(ROWS) % 6)},
        {"loss": "clip"},
        {"harmonics": 1, "bounds": (0, np.inf)},
        {"ridge": 1.0, "time_unit": "year"},
    ],
    ids=" ".join,
)
def test_every_kind_of_model(options, gaps, chunks):
    y, has_errors = CUBE if gaps else CUBE.fillna(0), not {"bounds", "ridge"} & options.keys()
    result = fit("time", y.chunk(chunks) if chunks else y, "time", intervals=has_errors, **options)
    assert dict(result.dtypes) == dict(result.compute().dtypes)
    assert_answers_as_a_fit(result.compute(), y, **options)


def test_a_pixel_that_was_seen_only_briefly_keeps_its_digits():
    x = xr.DataArray(1e9 + np.arange(2000.0), dims="t")
    y = xr.DataArray(wiggle(1, 2000, 2), dims=("t", "site"))
    y[:-20, 1] = np.nan
    expected = exact(x.values[-20:], y.values[-20:, 1], degree=6).fitted
    assert_allclose(predict(fit(x, y, "t", degree=6), x)[-20:, 1], expected, atol=1e-10)


@pytest.mark.parametrize("engine", ["netcdf4", "scipy", "zarr"])
@pytest.mark.filterwarnings(
    "ignore::zarr.errors.UnstableSpecificationWarning", "ignore:Consolidated"
)
def test_round_trips(result, engine, tmp_path):
    path = tmp_path / "model"
    result.to_zarr(path) if engine == "zarr" else result.to_netcdf(path, engine=engine)
    for chunks in (None, {"lat": 1, "param": 2}):
        with xr.open_dataset(path, engine=engine, chunks=chunks) as opened:
            assert_answers_as_a_fit(opened, **CUBE_OPTIONS)


@pytest.mark.parametrize("name", ["version1/cube.nc", "version1/cube.zarr"])
def test_the_files_of_every_release(name):
    options = {"consolidated": False} if name.endswith("zarr") else {}
    with xr.open_dataset(STORED / name, **options) as opened:
        assert_answers_as_a_fit(opened, rtol=1e-6, **CUBE_OPTIONS)


@pytest.mark.joins_chunks
def test_it_stays_lazy():
    def refuse(*_, **__):
        raise AssertionError("computed too early")

    y = CUBE.chunk(time=10, lon=2)
    with dask.config.set(scheduler=refuse):
        lazy = fit("time", y, "time", degree=3, intervals=True)
        found = [predict(lazy, LATER), residuals(lazy, "time", y), *interval(lazy, LATER)]
    assert all(each.chunks for each in found) and found[1].chunks == y.chunks
    assert_answers_as_a_fit(lazy, degree=3)


@pytest.mark.parametrize(
    "region",
    [{"lon": [3, 1]}, {"lat": 20.0}, {"lat": 10.0, "lon": 2}, {"lon": slice(5, 6)}],
    ids=str,
)
def test_regions(result, region):
    part, whole = result.sel(region), residuals(result, "time", CUBE)
    xr.testing.assert_allclose(predict(part, LATER), predict(result, LATER).sel(region))
    xr.testing.assert_allclose(interval(part, LATER)[0], interval(result, LATER)[0].sel(region))
    for model, y in ((part, CUBE.sel(region)), (result, CUBE.sel(region)), (part, CUBE)):
        xr.testing.assert_allclose(residuals(model, "time", y), whole.sel(region))


def test_masked_joined_stacked_and_transposed_results(result):
    expected, is_land = predict(result, LATER), result.lon > 1
    xr.testing.assert_allclose(predict(result.where(is_land), LATER), expected.where(is_land))
    assert interval(result.where(is_land), LATER)[0].isnull().sum() == 8
    tiles = [fit("time", CUBE[..., [at]], "time", **CUBE_OPTIONS) for at in range(3)]
    xr.testing.assert_allclose(predict(xr.concat(tiles, "lon"), LATER), expected)
    stacked = predict(result.stack(pixel=["lat", "lon"]), LATER)
    xr.testing.assert_allclose(stacked.unstack(), expected)
    turned = result.transpose("param", "lon", ...).isel(param=slice(None, None, -1))
    xr.testing.assert_allclose(predict(turned, LATER).transpose(*expected.dims), expected)


def test_new_rows_of_any_shape(result):
    expected = predict(result, LATER)
    xr.testing.assert_allclose(predict(result, LATER[2]), expected[2])
    table = xr.DataArray(LATER.values.reshape(2, 2), dims=("year", "half"))
    assert_allclose(predict(result, table).values.reshape(4, 2, 3), expected)
    members = xr.concat([CUBE, CUBE + 1], "member").transpose("lon", "member", ...)
    found = residuals(result, "time", members)
    assert found.dims == members.dims
    assert_allclose(found.isel(member=1) - 1, found.isel(member=0), atol=1e-12)


def test_features_of_each_pixel_are_matched_by_name():
    coords = {"f": ["rain", "wind"], "time": CUBE.time, "lon": CUBE.lon}
    X = xr.DataArray(wiggle(1, 2, ROWS, 3), coords)
    sigma = 2 + CUBE.lat / 10
    result = fit(X, CUBE, "time", degree=2, interactions=True, sigma=sigma, intervals=True)
    x, y = X.isel(lon=1).values.T, CUBE.values[:, 1, 1]
    one = gpulsq.fit(x, y, degree=2, interactions=True, sigma=4.0, missing="drop")
    for given in (X, X[::-1].T, X.drop_vars("f"), X.chunk(f=1, lon=1)):
        assert_allclose(predict(result, given)[:, 1, 1], one.predict(x), 1e-9)
    upper = interval(result, X, kind="observation", sigma=sigma)[1]
    assert_allclose(upper[:, 1, 1], one.interval(x, kind="observation", sigma=4.0)[1], 1e-9)
    with pytest.raises(ValueError, match=r"lacks the features \['wind'\]"):
        predict(result, X[:1])
    with pytest.raises(ValueError, match="needs the dimension 'f'"):
        predict(result, X[0])


def test_calendars_and_units():
    time = xr.date_range("2000", periods=ROWS, freq="MS", calendar="360_day", use_cftime=True)
    units = pint.UnitRegistry()
    y = xr.DataArray(units.Quantity(wiggle(1, ROWS, 2), "m"), {"time": time}, ("time", "site"))
    result = fit("time", y, "time", harmonics=1)
    found = residuals(result, "time", y).data
    expected = gpulsq.fit(time.values, y.data, harmonics=1).residuals(time.values, y.data)
    assert found.units == units.m
    assert_allclose(found.magnitude, expected.magnitude, atol=1e-12)
    plain = y.copy(data=y.data.magnitude)
    assert_allclose(
        residuals(result.chunk(), "time", plain.chunk(time=9)), found.magnitude, atol=1e-12
    )
    with pytest.raises(ValueError, match="360_day"):
        predict(result, LATER)
    with pytest.raises(ValueError, match="'km'"):
        residuals(result, "time", y.copy(data=y.data.to("km")))


def test_times_with_a_zone():
    zoned = CUBE.assign_coords(time=CUBE.indexes["time"].tz_localize("Asia/Tokyo"))
    result = fit("time", zoned, "time", harmonics=1)
    expected = gpulsq.fit(zoned.indexes["time"], CUBE.values, harmonics=1, missing="drop")
    assert_allclose(result.params, expected.params)
    assert_allclose(
        residuals(result, "time", zoned), CUBE - expected.predict(zoned.indexes["time"])
    )


def test_a_curved_grid_is_matched_by_its_coordinates():
    cube = CUBE.drop_vars(["lat", "lon"]).assign_coords(height=(("lat", "lon"), wiggle(1, 2, 3)))
    result, pixel = fit("time", cube, "time"), {"lat": 0, "lon": 0}
    assert residuals(result.isel(pixel), "time", cube.isel(pixel)).dims == ("time",)
    assert residuals(result, "time", cube.T).coords.equals(cube.T.coords)
    for model, y in ((result, cube[:, ::-1]), (result.isel(pixel), cube[:, 1, 1])):
        with pytest.raises(ValueError, match="'height' differs"):
            residuals(model, "time", y)


def test_a_cube_on_a_gpu_keeps_its_model_there(cupy):
    y = CUBE.fillna(0).values
    on_card = gpulsq.fit(cupy.asarray(wiggle(1, ROWS)), cupy.asarray(y), degree=2)
    found = model_values(on_card, stored_names(on_card.description, True), seed=1)
    assert all(isinstance(values, cupy.ndarray) for values in found.values())
    stored = {name[6:]: own.get().reshape(1, 6, *own.shape[2:]) for name, own in found.items()}
    again = fit_of(on_card.description._replace(origin=Origin()), stored, seed=1)
    assert_allclose(
        again.predict([0.5]).ravel(), on_card.predict(cupy.asarray([0.5])).get().ravel()
    )


def test_mistakes_are_named(result):
    def with_header(**changes):
        header = json.loads(result.model_centred_params.gpulsq_model) | changes
        holder = result.model_centred_params.assign_attrs(gpulsq_model=json.dumps(header))
        return result.assign(model_centred_params=holder)

    for model, message in [
        (result[["params"]], "with its variables model_"),
        (result.drop_vars("model_centre"), "model_centre"),
        (result.drop_attrs(), "lost or damaged"),
        (result.isel(param=[0, 1]), "all its parameters"),
        (result.where(result.pvalues < 0.5), "mask whole problems"),
        (result.mean("lon", keep_attrs=True), "averaged"),
        (result.assign(model_y_centre=result.model_y_centre.round(3)), "rounded"),
        (result.astype("f4"), "rounded to float32"),
        (with_header(version=2), "format version 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            predict(model, LATER)
    tiles = [fit("time", CUBE[..., [at]], "time", time_unit=unit) for at, unit in enumerate("sD")]
    with pytest.raises(ValueError, match="other options"):
        predict(xr.concat(tiles, "lon"), LATER)
    with pytest.raises(ValueError, match=r"y lacks the dimensions \['lat'\]"):
        residuals(result, "time", CUBE.rename(lat="latitude"))
    with pytest.raises(ValueError, match="intervals=True"):
        interval(fit("time", CUBE, "time"), LATER)
    with pytest.raises(ValueError, match="ridge fit has no"):
        fit("time", CUBE, "time", ridge=1.0, intervals=True)
    with pytest.raises(ValueError, match="X holds numbers"):
        predict(result, xr.DataArray([1.0]))
    with pytest.raises(TypeError, match="X must be a DataArray"):
        predict(result, LATER.values)
    with pytest.raises(ValueError, match="different labels along 'lon'"):
        residuals(result, "time", CUBE.assign_coords(lon=[2, 3, 4]))
    with pytest.raises(ValueError, match="different labels along 'lat'"):
        residuals(result.isel(lat=0), "time", CUBE.isel(lat=1))
    with pytest.raises(ValueError, match="time"):
        residuals(result, CUBE.time[::-1], CUBE)
