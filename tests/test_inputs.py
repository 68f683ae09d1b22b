"""Arrays of any dtype and layout give the fit of the numbers that they stand for."""

import datetime
import decimal
import fractions
import gc
import weakref

import numpy as np
import pandas as pd
import polars as pl
import pytest
from harness import ENGINES, ROUTES, host
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact
from tqdm.auto import tqdm

import gpulsq
from gpulsq.sources import batch as batch_source

STEPS = np.arange(20)
X = np.column_stack([STEPS, STEPS**2 % 7]).astype(float)
Y = (STEPS**3 % 11).astype(float)


def unaligned(array):
    records = np.zeros(array.shape, [("flag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def read_only(array):
    return np.broadcast_to(array, array.shape)


FORMS = {
    "list": np.ndarray.tolist,
    "decimals": np.vectorize(decimal.Decimal),
    "fractions": np.vectorize(fractions.Fraction),
    "column-major": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 3, axis=-1)[..., ::3],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "unaligned": unaligned,
    "read-only": read_only,
    "nothing masked": np.ma.array,
    **{dtype: lambda a, dtype=dtype: a.astype(dtype) for dtype in [">f8", ">i2", "u1", "u8", "f2"]},
    "long double": lambda a: a.astype(np.longdouble),
}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("form", FORMS)
def test_any_dtype_and_layout_gives_the_same_fit(form, engine):
    X_, y, weights = map(FORMS[form], (X, Y, 1 + X[:, 1]))
    fit, expected = (
        gpulsq.fit(X_, y, weights=weights, engine=engine),
        exact(X, Y, weights=1 + X[:, 1]),
    )
    assert type(fit.params) is np.ndarray and fit.params.dtype == np.float64
    assert_allclose([fit.params, fit.stderr], [expected.params, expected.stderr], rtol=1e-12)
    assert_allclose(fit.predict(X_), expected.fitted, rtol=1e-12)
    grouped = gpulsq.fit_groups(X_, y, STEPS * 0, weights=weights, engine=engine)
    assert_allclose(grouped.params[0], expected.params, rtol=1e-10)


@pytest.mark.parametrize(
    ("x_dtype", "y_dtype", "degree", "expected"),
    [
        ("f4", "f4", 1, "f4"),
        (">f4", "f4", 1, "f4"),
        ("f4", "f4", 2, "f8"),
        ("f4", "f8", 1, "f8"),
        ("i4", "f4", 1, "f8"),
    ],
)
def test_results_are_single_precision_only_for_a_single_precision_line(
    x_dtype, y_dtype, degree, expected
):
    fit = gpulsq.fit(X.astype(x_dtype), Y.astype(y_dtype), degree=degree)
    assert fit.params.dtype == fit.predict(X.astype(x_dtype)).dtype == expected
    assert fit.rss.dtype == fit.r2.dtype == fit.aic.dtype == fit.bic.dtype == np.float64


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("origin", "slope"),
    [
        (np.int64(2**62 + 1), 1),
        (np.int64(-(2**63)), 1),
        (np.uint64(2**63 + 7), 1),
        (np.datetime64("2041-07-01T00:00:00.000000001"), 1e9),
        (np.timedelta64(2**61, "ns"), 1e9),
    ],
    ids=str,
)
def test_no_tick_of_a_64_bit_column_is_rounded_away(origin, slope, engine):
    ticks = origin + STEPS.astype("u8" if origin.dtype.kind == "u" else "i8")
    expected = exact(STEPS, Y)
    fit = gpulsq.fit(ticks, Y, engine=engine)
    assert_allclose(fit.coef, expected.params[1:] * slope, rtol=1e-11)
    assert_allclose(fit.predict(ticks), expected.fitted, rtol=1e-11)


@pytest.mark.parametrize("engine", ENGINES)
def test_masked_64_bit_integers_keep_their_ticks_or_are_refused(engine):
    ticks = np.ma.array(STEPS.astype("u8") + 2**62, mask=STEPS == 0)
    fit = gpulsq.fit(ticks, Y, engine=engine)
    assert_allclose(fit.coef, exact(STEPS[1:], Y[1:]).params[1:], rtol=1e-11)
    with pytest.raises(ValueError, match="Subtract an offset"):
        gpulsq.fit(ticks + np.uint64(2**62), Y, engine=engine)


@pytest.mark.parametrize("unit", ["D", "h", "s", "10ms", "us", "ns", "objects"])
def test_times_count_as_seconds_in_any_unit(unit):
    days = np.datetime64("1969-12-25") + STEPS
    times = days.astype(datetime.date if unit == "objects" else f"M8[{unit}]")
    expected = exact((STEPS - 7) * 86400, Y, degree=2)
    for column in (times, times - times[7]):
        assert_allclose(gpulsq.fit(column, Y, degree=2).params, expected.params, rtol=1e-11)


@pytest.mark.parametrize(
    "route", [r for r in ROUTES if r.library != "strict"], indirect=True, ids=str
)
def test_host_times_and_masks_reach_every_backend(route):
    times = np.datetime64("2038-01-19T03:14:00", "us") + STEPS * 250
    y = np.ma.masked_equal(np.where(STEPS % 9 == 1, -9999, Y), -9999)
    fit = gpulsq.fit(times, y, degree=3, backend=route.library, engine=route.engine)
    expected = exact(STEPS[~y.mask], y.compressed(), degree=3)
    assert type(fit.coef) is np.ndarray
    assert_allclose(host(fit.predict(times.astype("M8[ns]")))[~y.mask], expected.fitted, 1e-11)


def test_inputs_are_neither_written_to_nor_kept():
    arrays = [X.copy(), np.where(STEPS == 3, np.nan, Y), 1.0 + STEPS]
    before = [array.copy() for array in arrays]
    fit = gpulsq.fit(*arrays[:2], weights=arrays[2], missing="drop", cov="HC1")
    for array, copy in zip(arrays, before, strict=True):
        assert_array_equal(array, copy)
    references = [weakref.ref(array) for array in arrays]
    del arrays, array
    gc.collect()
    assert fit.nobs == 19 and not any(reference() is not None for reference in references)


def mapped(array, path):
    array.astype(">f8").tofile(path)
    return np.memmap(path, ">f8", "r", shape=array.shape)


CONTAINERS = {
    "plain": lambda array, _: array,
    "masked": lambda array, _: np.ma.array(np.nan_to_num(array, nan=1e30), mask=np.isnan(array)),
    "memory map": mapped,
    "pandas": lambda array, _: pd.DataFrame(array) if array.ndim == 2 else pd.Series(array),
    "polars": lambda array, _: (pl.DataFrame if array.ndim == 2 else pl.Series)(array).fill_nan(
        None
    ),
}
SHAPES = {
    "tall": ((400, 2), (400,)),
    "tall with targets": ((400, 2), (400, 3)),
    "cube": ((12, 2), (12, 9, 7)),
    "batch": ((30, 12, 2), (30, 12)),
    "batch of tall": ((2, 400, 2), (2, 400, 3)),
}
PIECEWISE = [
    (container, shape)
    for container in CONTAINERS
    for shape in SHAPES
    if container not in ("pandas", "polars") or shape.startswith("tall")
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("hard", [False, True])
@pytest.mark.parametrize(("container", "shape"), PIECEWISE)
def test_large_input_is_converted_a_piece_at_a_time(
    container, shape, hard, engine, tmp_path, monkeypatch, capsys
):
    rng = np.random.default_rng(0)
    X, y = (rng.normal(size=size) for size in SHAPES[shape])
    weights, options = 1 + rng.random(X.shape[:-1]), {"missing": "drop", "engine": engine}
    X.flat[5] = np.nan
    if hard:  # nearly dependent columns need the second solve, and robust errors a second pass
        X[..., 1] = X[..., 0] + X[..., 1] / 1e5
        y.flat[::17], options["cov"] = np.nan, "HC1"
    expected = gpulsq.fit(X, y, weights=weights, **options)
    monkeypatch.setattr(batch_source, "CHUNK_VALUES", 300)
    held = [CONTAINERS[container](a, tmp_path / str(i)) for i, a in enumerate((X, y, weights))]
    fit = gpulsq.fit(*held[:2], weights=held[2], progress=True, **options)
    assert_array_equal(fit.nobs, expected.nobs)
    assert_allclose([fit.params, fit.stderr], [expected.params, expected.stderr], rtol=1e-7)
    assert "100%" in capsys.readouterr().err.split("\r")[-1]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_fault_in_a_late_piece_is_named_by_its_own_position(shape, monkeypatch):
    monkeypatch.setattr(batch_source, "CHUNK_VALUES", 300)
    X, y = (np.random.default_rng(0).normal(size=size).astype(">f8") for size in SHAPES[shape])
    y.flat[-1] = np.inf
    with pytest.raises(ValueError, match=rf"y\[{', '.join(str(n - 1) for n in y.shape)}\]"):
        gpulsq.fit(X, y)


def test_an_interrupt_closes_the_bar_and_spoils_no_later_fit(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(batch_source, "CHUNK_VALUES", 20)
    stream = gpulsq.Accumulator(progress=True).update(X, Y)
    with monkeypatch.context() as patch:
        patch.setattr(tqdm, "update", interrupt)
        with pytest.raises(KeyboardInterrupt):
            stream.update(X, np.ma.masked_equal(-Y, 0))
    assert capsys.readouterr().err.endswith("\n")
    assert_allclose(stream.result().params, exact(X, Y).params, rtol=1e-12)


@pytest.mark.parametrize(
    "call",
    [
        lambda **options: gpulsq.fit(X, Y, **options),
        lambda **options: gpulsq.fit_groups(X, Y, STEPS % 2, **options),
        lambda **options: gpulsq.fit_rolling(X, Y, 6, **options),
        lambda **options: gpulsq.select_degree(X, Y, 2, **options),
        lambda **options: gpulsq.Accumulator(**options).update(X, Y),
    ],
    ids=["fit", "fit_groups", "fit_rolling", "select_degree", "Accumulator"],
)
def test_a_progress_bar_is_shown_only_when_asked_for_and_ends_full(call, capsys):
    call()
    assert capsys.readouterr().err == ""
    call(progress=True)
    assert "100%" in capsys.readouterr().err.split("\r")[-1]
