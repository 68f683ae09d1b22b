"""Masks, units, times and labels survive from any container, or are refused by name."""

import datetime
import pickle
from uuid import uuid4

import cftime
import dask.array as da
import netCDF4
import numpy as np
import pandas as pd
import pint
import pytest
import xarray as xr
from astropy import units
from astropy.table import MaskedColumn
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq
import gpulsq.xarray
from gpulsq.sklearn import LinearRegression

X = np.arange(12.0)
Y = 1 + 2 * X + np.sin(7 * X) / 10
GAP = X == 6
DAYS = pd.date_range("2024-01-01", periods=12, name="time")
PINT = pint.get_application_registry()


def in_netcdf(values):
    file = netCDF4.Dataset(f"{uuid4()}.nc", "w", diskless=True)
    dims = [file.createDimension(f"d{axis}", size).name for axis, size in enumerate(values.shape)]
    variable = file.createVariable("v", "f8", dims, fill_value=-999.0)
    variable[:] = values
    return variable


CONTAINERS = {
    "netCDF": in_netcdf,
    "astropy": lambda values: Masked(values.data, values.mask),
    "quantity": lambda values: Masked(values.data * units.m, values.mask),
    "column": MaskedColumn,
    "pint": lambda values: PINT.Quantity(values, "m"),
    "dask": lambda values: da.from_array(values, 5),
    "list": list,
}
CALLS = {
    "fit": lambda X, y, **more: gpulsq.fit(X, y, **more).params,
    "groups": lambda X, y, **more: gpulsq.fit_groups(X, y, [0] * 12, **more).params[0],
    "rolling": lambda X, y, **more: gpulsq.fit_rolling(X, y, None, **more).params[-1],
    "stream": lambda X, y, **more: gpulsq.Accumulator().update(X, y, **more).result().params,
    "degree": lambda X, y, **more: gpulsq.select_degree(X, y, 1, **more).params,
}


@pytest.mark.parametrize("argument", ["X", "y", "weights"])
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("container", CONTAINERS)
def test_a_masked_entry_is_dropped(container, call, argument):
    given = {"X": X, "y": Y, "weights": np.ones(12)}
    given[argument] = CONTAINERS[container](
        np.ma.array(np.where(GAP, 999, given[argument]), mask=GAP)
    )
    assert_allclose(CALLS[call](**given), exact(X[~GAP], Y[~GAP]).params, rtol=1e-12)


def test_masks_survive_lists_predictions_and_the_adapters():
    filled, want = np.ma.array(np.where(GAP, 999, X), mask=GAP), exact(X[~GAP], Y[~GAP]).params
    batch = gpulsq.fit([[X[:, None], filled[:, None]]], [[Y, Y]])
    assert_allclose(batch.params[0, 1], want)
    assert_array_equal(np.isnan(gpulsq.fit(X, Y).predict(in_netcdf(filled))), GAP)
    assert_allclose(LinearRegression().fit(in_netcdf(filled[:, None]), Y).coef_, want[1:])
    cube = xr.DataArray(np.c_[Y, Y], coords={"time": X}, dims=("time", "site"))
    ones = np.ma.array(np.where(GAP, 999, 1), mask=GAP)
    found = gpulsq.xarray.fit("time", cube, "time", weights=in_netcdf(ones))
    assert_allclose(found.params[1], want)


def noleap(years):
    return np.array([cftime.DatetimeNoLeap(2000 + int(year), 1, 1) for year in years])


KINDS = {
    "metres": lambda values: values * units.m,
    "centimetres": lambda values: PINT.Quantity(values, "cm"),
    "dates": lambda values: pd.Timestamp("2024") + pd.to_timedelta(values, "D"),
    "durations": lambda values: pd.to_timedelta(values, "D"),
    "noleap": noleap,
    "numbers": lambda values: values,
}
MISMATCHES = [
    (known, new)
    for known in KINDS
    for new in KINDS
    if known != new and {known, new} not in ({"numbers", "metres"}, {"numbers", "centimetres"})
]


@pytest.mark.parametrize(("known", "new"), MISMATCHES)
def test_another_kind_is_refused(known, new):
    ours, theirs = KINDS[known](X), KINDS[new](X)
    stream = gpulsq.Accumulator().update(ours, Y).update(ours, Y)
    result = pickle.loads(pickle.dumps(gpulsq.fit(ours, da.from_array(Y, 5))))
    for call in (
        lambda: result.predict(theirs),
        lambda: result.interval(theirs[0]),
        lambda: stream.update(theirs, Y),
        lambda: stream.merge(gpulsq.Accumulator().update(theirs, Y)),
        lambda: gpulsq.Accumulator().update(X, ours).update(X, theirs),
    ):
        with pytest.raises(ValueError, match=r"holds .* calls for"):
            call()
    assert_allclose(result.predict(ours), exact(X, Y).fitted)
    assert stream.result().nobs == 24


def test_a_bare_number_stands_for_one_unit():
    assert_allclose(gpulsq.fit(X * units.m, Y).predict(X), exact(X, Y).fitted)
    stream = gpulsq.Accumulator().update(X, Y).update(X * units.m, Y).update(X, Y)
    with pytest.raises(ValueError, match=r"'cm'.*\.to\('m'\)"):
        stream.update(X * units.cm, Y)
    with pytest.raises(ValueError, match="mixes the units"):
        gpulsq.fit([1 * units.m, 2 * units.cm], [1, 2])


@pytest.mark.parametrize("lazy", [False, True])
def test_sigma_has_the_kind_of_y(lazy):
    x = da.from_array(X, 5) if lazy else X
    with pytest.raises(ValueError, match="sigma holds numbers in 'mJy'"):
        gpulsq.fit(x, Y * units.Jy, sigma=100 * units.mJy)
    with pytest.raises(ValueError, match="calls for durations"):
        gpulsq.fit(x, DAYS, sigma=1.0)
    result = gpulsq.fit(x, Y * units.Jy, sigma=np.full(12, 0.1) * units.Jy)
    assert_allclose(result.stderr, gpulsq.fit(X, Y, sigma=0.1).stderr)
    with pytest.raises(ValueError, match="mJy"):
        result.interval(X, kind="observation", sigma=100 * units.mJy)
    assert gpulsq.fit(x, DAYS, sigma=datetime.timedelta(hours=1)).stderr[1] > 100


def test_integers_with_gaps_stay_numbers():
    counts = pd.Series([None, *range(1, 12)], dtype="Int64")
    for gappy in (counts, counts.tolist()):
        result = gpulsq.fit(gappy, da.from_array(Y, 5), missing="drop")
        assert_allclose(result.predict(X[1:]), exact(X[1:], Y[1:]).fitted)
    assert np.isnan(gpulsq.fit(DAYS, Y).predict([None])).all()


def test_a_duration_is_no_count():
    with pytest.raises(ValueError, match="not a number of rows"):
        gpulsq.fit_rolling(X, Y, np.timedelta64(5, "ns"))
    with pytest.raises(TypeError, match="one kind of time"):
        gpulsq.fit(np.array([1, np.timedelta64(2, "s")], object), [1, 2])


@pytest.mark.parametrize(("calendar", "days"), [("noleap", 365), ("360_day", 360)])
def test_cftime_counts_in_its_own_calendar(calendar, days):
    time = xr.date_range("0850", periods=12, freq="YS", calendar=calendar, use_cftime=True)
    for x in (time, time.values, pd.DataFrame({"time": time.values})):
        assert_allclose(gpulsq.fit(x, 2 * X).coef * days * 86_400, [2])
    cube = xr.DataArray(2 * X, coords={"time": time}).chunk(5)
    assert_allclose(gpulsq.xarray.fit("time", cube, "time").params[1] * days * 86_400, 2)


def test_the_standard_calendar_is_that_of_numpy():
    time = xr.date_range("2024", periods=12, calendar="standard", use_cftime=True)
    assert_allclose(gpulsq.fit(time, Y).predict(DAYS), exact(X, Y).fitted)


def labelled(values, kind):
    return pd.Series(values, DAYS) if kind == "pandas" else xr.DataArray(values, {"time": DAYS})


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "kinds", [("xarray", "xarray"), ("pandas", "xarray"), ("xarray", "pandas")]
)
def test_rows_in_another_order_are_refused(call, kinds):
    x, y = labelled(X, kinds[0]), labelled(Y, kinds[1])
    assert_allclose(CALLS[call](x, y), exact(X, Y).params)
    with pytest.raises(ValueError, match="along 'time' differ between X and y"):
        CALLS[call](x, y[::-1])
    with pytest.raises(ValueError, match="differ between X and weights"):
        CALLS[call](x, Y, weights=y[::-1])


def test_other_labelled_arguments_are_refused_too():
    x, y, keys = (labelled(values, "xarray") for values in (X, Y, X // 4))
    square = xr.DataArray(np.outer(X, X), dims=("site", "time"))
    for call in (
        lambda: gpulsq.fit(x, y[::-1].chunk(5)),
        lambda: gpulsq.fit(x, square),
        lambda: gpulsq.fit(x, Y, cov=gpulsq.Cluster(keys[::-1])),
        lambda: gpulsq.fit(x.chunk(5), Y, cov=gpulsq.Cluster(keys[::-1])),
        lambda: gpulsq.fit_groups(X, Y, (keys, keys[::-1])),
        lambda: gpulsq.fit_groups(x, y, keys).predict(x, groups=keys[::-1]),
        lambda: gpulsq.fit(x, y).interval(x, kind="observation", weights=y[::-1]),
        lambda: gpulsq.xarray.fit(x, y, "time", weights=labelled(Y, "pandas")[::-1]),
    ):
        with pytest.raises(ValueError, match="'time'"):
            call()


def test_problems_keep_their_labels():
    coords = {"site": ["a", "b"], "time": DAYS, "band": ["red", "blue"]}
    features = xr.DataArray(np.random.default_rng(0).normal(size=(2, 12, 2)), coords)
    y = features.sum("band") + features.sel(band="red", drop=True)
    result = gpulsq.fit(features, y)
    assert result.names == ("intercept", "red", "blue")
    assert_allclose(result.predict(features[..., ::-1]), y, atol=1e-12)
    with pytest.raises(ValueError, match="'site'"):
        result.predict(features[::-1])
    stream = gpulsq.Accumulator().update(X, y.T).update(X, y.T)
    with pytest.raises(ValueError, match="'site'"):
        stream.update(X, y.T[:, ::-1])


def test_one_labelled_row_is_not_taken_for_a_column():
    frame = pd.DataFrame({"x": X, "y": Y})
    with pytest.raises(ValueError, match="one row"):
        gpulsq.fit(frame[["x"]], frame.y).predict(frame.iloc[3])


def test_the_frame_of_a_rolling_fit_goes_back_to_its_rows():
    frame = pd.DataFrame({"x": X, "y": Y}, index=np.random.default_rng(0).permutation(12))
    result = gpulsq.fit_rolling(frame[["x"]], frame.y, 4)
    frame["slope"] = result.to_frame()["x"]
    assert_array_equal(frame.slope, result.coef[:, 0])
    by_groups = gpulsq.fit_rolling(X, Y, 3, groups=frame.x % 2)
    assert by_groups.to_frame().index.equals(frame.index)


def test_the_columns_of_a_frame_are_compared_with_coordinates():
    bands = xr.DataArray(np.c_[Y, 2 * Y], {"band": ["a", "b"]}, ("time", "band"))
    swapped = pd.DataFrame({"b": 2 * Y, "a": Y})
    for call in (
        lambda: gpulsq.fit(X, bands, sigma=swapped),
        lambda: gpulsq.Accumulator().update(X, bands).update(X, swapped),
    ):
        with pytest.raises(ValueError, match="another order"):
            call()
    assert gpulsq.fit(X, bands, sigma=swapped.add_suffix("_error")).shape == (2,)


def test_sigma_on_a_scale_without_a_true_zero():
    want = gpulsq.fit(X, Y, sigma=0.1).stderr
    for y, sigma in (
        (Y * units.ABmag, 0.1 * units.mag),
        (Y * units.deg_C, 0.1 * units.K),
        (PINT.Quantity(Y, "degC"), PINT.Quantity(0.1, "delta_degC")),
    ):
        result = gpulsq.fit(X, y, sigma=sigma)
        assert_allclose(result.stderr, want)
        assert np.isfinite(result.interval(X, kind="observation", sigma=sigma)).all()


def test_units_and_masks_in_the_adapters():
    x, y = xr.DataArray(X, dims="time"), xr.DataArray(PINT.Quantity(Y, "m"), dims="time")
    with pytest.raises(ValueError, match="'mm'"):
        gpulsq.xarray.fit(x, y, "time", sigma=PINT.Quantity(1.0, "mm"))
    found = gpulsq.xarray.fit(x, y, "time", sigma=PINT.Quantity(1.0, "m"))
    assert_allclose(found.stderr, gpulsq.fit(X, Y, sigma=1.0).stderr)

    rows, filled = (np.ma.masked_equal(np.where(GAP, -999, v), -999) for v in (X, Y))
    for features, target in ((list(rows[:, None]), Y), (X[:, None], filled)):
        model = LinearRegression().fit(features, target)
        assert_allclose(model.score(features, target), gpulsq.fit(X[~GAP], Y[~GAP]).r2)
    model = LinearRegression().fit(X[:, None] * units.m, Y)
    with pytest.raises(ValueError, match="'cm'"):
        model.predict([[300] * units.cm])
    assert_allclose(model.result_.predict(PINT.Quantity(0.0, "m")), model.intercept_)
