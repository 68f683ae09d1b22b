"""pandas, Polars and Arrow data keep their names and their meaning."""

import datetime
import decimal
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formulaic import model_matrix
from harness import ENGINES
from numpy.testing import assert_allclose
from oracle import exact

import gpulsq
from gpulsq.sources import batch as batch_source

STEPS = np.arange(16)
COLUMNS = {"dose": STEPS / 4, "age": 20 + STEPS**2 % 13, "smoker": STEPS % 3 == 1}
Y = np.cos(STEPS)
EXPECTED = exact(np.column_stack(list(COLUMNS.values())), Y)
FRAMES = {
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow-backed": lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.DataFrame,
    "arrow": lambda columns: pa.Table.from_batches(pa.table(columns).to_batches(5)),
    "record batch": pa.record_batch,
}


@pytest.fixture(params=FRAMES)
def frame_of(request):
    return FRAMES[request.param]


@pytest.mark.parametrize("engine", ENGINES)
def test_a_frame_keeps_its_names_and_gives_numpy_arrays(frame_of, engine):
    fit = gpulsq.fit(frame_of(COLUMNS), frame_of({"y": Y})["y"], engine=engine)
    assert fit.names == ("intercept", "dose", "age", "smoker")
    assert type(fit.params) is np.ndarray
    assert_allclose(fit.params, EXPECTED.params, rtol=1e-12)
    both = gpulsq.fit(frame_of(COLUMNS), frame_of({"y": Y, "n": STEPS}), engine=engine)
    assert_allclose(both.params, [EXPECTED.params, [0, 4, 0, 0]], atol=1e-11)


def test_predict_picks_its_columns_by_name(frame_of):
    fit = gpulsq.fit(pd.DataFrame(COLUMNS), Y)
    table = {"patient": [f"p{i}" for i in STEPS], "y": Y} | dict(reversed(COLUMNS.items()))
    assert_allclose(fit.predict(frame_of(table)), EXPECTED.fitted, rtol=1e-11)
    del table["age"]
    with pytest.raises(ValueError, match=r"lacks.*'age'"):
        fit.predict(frame_of(table))


def test_a_text_column_is_refused_by_name(frame_of):
    with pytest.raises(TypeError, match=r"'ward'.*astype"):
        gpulsq.fit(frame_of(COLUMNS | {"ward": ["east", "west"] * 8}), Y)


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"ward": [*STEPS[1:], "n/a"]}),
        pd.DataFrame({"ward": STEPS * 1j}),
        pd.DataFrame({"ward": [datetime.time(9)] * 16}),
        pl.DataFrame({"ward": np.ones((16, 2))}),
        pl.DataFrame({"ward": [[1, 2]] * 16}),
        pl.DataFrame({"ward": [{"beds": 4}] * 16}),
    ],
    ids=["stray text", "complex", "clock", "array", "list", "struct"],
)
def test_a_column_that_is_not_a_number_is_refused_by_name(frame):
    with pytest.raises(TypeError, match="'ward'"):
        gpulsq.fit(frame, Y)


EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# Each maps a step to a value, and says how many units or seconds a step is.
KINDS = {
    "integer": (int, 1),
    "float": (lambda i: i / 2, 0.5),
    "decimal": (lambda i: decimal.Decimal(i) / 4, 0.25),
    "date": (lambda i: EPOCH.date() + datetime.timedelta(i), 86400),
    "zoned time": (
        lambda i: (pd.Timestamp(EPOCH) + pd.Timedelta(days=20 * i)).tz_convert("America/Chicago"),
        20 * 86400,
    ),
    "duration": (lambda i: datetime.timedelta(milliseconds=i), 1e-3),
}
SERIES = {
    "objects": lambda items: pd.Series(items, dtype=object),
    "nullable": lambda items: pd.Series(pd.array(items)),
    "arrow-backed": lambda items: pa.array(items).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda items: pl.Series(pa.array(items)),
    "arrow": pa.array,
    "list": list,
}


@pytest.mark.parametrize("library", SERIES)
@pytest.mark.parametrize("kind", [*KINDS, "boolean"])
def test_every_kind_of_column_counts_as_its_number_and_may_have_nulls(kind, library):
    value, step = KINDS.get(kind, (bool, 1))
    steps = STEPS % 2 if kind == "boolean" else STEPS
    column = SERIES[library]([None, *map(value, steps[1:].tolist())])
    with pytest.raises(ValueError, match=r'X\[0\].*missing="drop"'):
        gpulsq.fit(column, Y)
    expected = exact(steps[1:] * step, Y[1:])
    assert_allclose(gpulsq.fit(column, Y, missing="drop").params, expected.params, rtol=1e-10)


def test_a_null_is_named_by_row_and_column(frame_of):
    columns = {name: values.tolist() for name, values in COLUMNS.items()}
    columns["dose"][9] = columns["age"][4] = None
    with pytest.raises(ValueError, match=r"X\[4, 1\] \(column 'age'\)"):
        gpulsq.fit(frame_of(columns), Y)


def test_each_column_is_judged_by_its_own_rounding():
    rng = np.random.default_rng(0)
    start, end = rng.normal(size=(2, 16))
    frame = pd.DataFrame({"start": start, "end": end, "span": (end - start).astype("f4")})
    with pytest.warns(gpulsq.RankWarning, match="'span' depends on 'start', 'end'"):
        assert gpulsq.fit(frame, Y).rank == 3


@pytest.mark.parametrize("argument", ["y", "weights", "sigma", "groups", "cov"])
def test_pandas_objects_in_another_order_are_refused(argument):
    frame = pd.DataFrame(COLUMNS, index=list("abcdefghijklmnop"))
    arguments = {"y": frame.age, "groups": frame.smoker}
    turned = frame.age.sort_values()
    arguments[argument] = gpulsq.Cluster(turned) if argument == "cov" else turned
    with pytest.raises(ValueError, match="index"):
        gpulsq.fit_groups(frame.dose, **arguments)


def test_weights_of_an_interval_in_another_order_are_refused():
    frame = pd.DataFrame(COLUMNS)
    fit = gpulsq.fit(frame, Y, weights=frame.age)
    with pytest.raises(ValueError, match="index"):
        fit.interval(frame, kind="observation", weights=frame.age[::-1])


def test_weights_whose_columns_are_in_another_order_are_refused():
    targets = pd.DataFrame({"u": Y, "v": Y**2})
    with pytest.raises(ValueError, match="weights"):
        gpulsq.fit(STEPS, targets, weights=1 + targets[["v", "u"]])


def test_a_shuffled_or_repeated_index_is_fine_if_shared(monkeypatch):
    monkeypatch.setattr(batch_source, "CHUNK_VALUES", 20)
    frame = pd.DataFrame(COLUMNS | {"y": Y}, index=STEPS[::-1] // 2 * 1.5)
    fit = gpulsq.fit(frame[list(COLUMNS)], frame.y, cov=gpulsq.Cluster(STEPS % 5))
    plain = gpulsq.fit(frame[list(COLUMNS)].to_numpy(float), Y, cov=gpulsq.Cluster(STEPS % 5))
    assert_allclose([fit.params, fit.stderr], [plain.params, plain.stderr], rtol=1e-10)


@pytest.mark.parametrize("output", ["pandas", "numpy"])
def test_a_model_matrix_keeps_its_names_and_its_constant_is_pointed_out(output):
    X = model_matrix("dose + age + smoker", pd.DataFrame(COLUMNS), output=output)
    fit = gpulsq.fit(X, Y, intercept=False)
    assert fit.names == ("Intercept", "dose", "age", "smoker")
    assert_allclose(fit.params, EXPECTED.params, rtol=1e-12)
    with pytest.warns(gpulsq.RankWarning, match=r"'Intercept' is constant.*intercept=False"):
        gpulsq.fit(X, Y)


def test_a_lazy_frame_is_refused():
    with pytest.raises(TypeError, match="lazy"):
        gpulsq.fit(pl.LazyFrame(COLUMNS), Y)


def test_a_large_frame_is_not_copied_whole(monkeypatch):
    monkeypatch.setattr(batch_source, "CHUNK_VALUES", 1 << 15)
    values = np.random.default_rng(0).integers(100, size=(100_000, 12))
    frame, y = pd.DataFrame(values, dtype="Float64"), np.cos(values[:, 0])
    gpulsq.fit(frame[:500], y[:500], engine="array")
    tracemalloc.start()
    try:
        gpulsq.fit(frame, y, engine="array")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < values.nbytes / 3
