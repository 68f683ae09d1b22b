"""An accumulator equals one fit of all its rows, however they were cut and merged."""

import pickle

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from harness import ENGINES, host, on_eager_routes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact
from test_groups import assert_fits_rows, line, messy_table, quietly

import gpulsq
from gpulsq import Accumulator


@pytest.mark.parametrize("engine", ENGINES)
@given(
    seed=st.integers(0, 2**32),
    sizes=st.lists(st.sampled_from([0, 1, 2, 9, 270]), min_size=1, max_size=5),
    degree=st.sampled_from([1, 2]),
)
@pytest.mark.parametrize("held", ["merged", pytest.param("joined", marks=pytest.mark.joins_chunks)])
def test_any_chunks_in_any_merge_order_equal_one_fit(held, engine, seed, sizes, degree):
    rng = np.random.default_rng(seed)
    rows = np.arange(sum(sizes) + 8)
    table = messy_table(rng, len(rows), degree)
    streams = [Accumulator(engine=engine, min_rows=5, **table.options) for _ in range(3)]
    for chunk in np.split(rows, np.cumsum(sizes)):
        weights = None if table.weights is None else table.weights[chunk]
        streams[rng.integers(3)].update(table.X[chunk], table.Y[chunk], weights)
    first, second, third = (pickle.loads(pickle.dumps(s)) for s in rng.permutation(streams))
    merged = first.merge(second.merge(third)) if seed % 2 else first.merge(second).merge(third)
    assert_fits_rows(quietly(merged.result), ..., table, rows, min_rows=5)


@on_eager_routes
def test_every_route_accumulates(route):
    x, y = line(24)
    stream = Accumulator(engine=route.engine)
    for chunk in (slice(12), slice(12, None)):
        stream.update(route.array(x[chunk]), route.array(y[chunk]))
    fit, expected = stream.result(), exact(x, y)
    assert type(fit.coef) is type(route.array(x))
    assert_allclose([host(fit.params), host(fit.stderr)], [expected.params, expected.stderr], 1e-11)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("drift", ["offset", "scale", "constant in each chunk"])
def test_drifting_columns_keep_their_digits(drift, engine):
    rng, chunk = np.random.default_rng(0), np.repeat(np.arange(4), 260)
    x = {
        "offset": 3e10 + 1e4 * chunk + rng.normal(size=chunk.size),
        "scale": rng.normal(size=chunk.size) * 1e5 ** (chunk - 2.0),
        "constant in each chunk": 2030.0 + chunk,
    }[drift]
    y = np.cos(chunk) + rng.normal(size=chunk.size) / 100
    stream = Accumulator(degree=2, engine=engine)
    for index in (2, 0, 3, 1):
        stream.update(x[chunk == index], y[chunk == index])
    fit, expected = stream.result(), exact(x, y, degree=2)
    assert_allclose([fit.params, fit.stderr], [expected.params, expected.stderr], rtol=1e-9)


def test_a_batch_accumulates_problem_by_problem():
    rng = np.random.default_rng(0)
    X, Y, sigma = rng.normal(size=(4, 30, 2)), rng.normal(size=(4, 30, 3)), 1 + rng.random(30)
    Y[2, 25, 1] = np.nan
    stream = Accumulator(missing="drop")
    for rows in np.split(np.arange(30), [1, 20]):
        stream.update(X[:, rows], Y[:, rows], sigma=sigma[rows])
    fit, expected = stream.result(), gpulsq.fit(X, Y, sigma=sigma, missing="drop")
    assert_allclose([fit.params, fit.pvalues], [expected.params, expected.pvalues], rtol=1e-8)


def test_parquet_batches_in_memory_that_does_not_grow(tmp_path):
    x, y = line(6000)
    frame = pd.DataFrame({"t": pd.date_range("2029", periods=6000, freq="min"), "x": x, "y": y})
    frame.to_parquet(tmp_path / "rows.parquet")
    stream, sizes = Accumulator(), set()
    for batch in pq.ParquetFile(tmp_path / "rows.parquet").iter_batches(1000):
        stream.update(batch.select(["t", "x"]), batch["y"])
        sizes.add(len(pickle.dumps(stream)))
    assert max(sizes) < 1.2 * min(sizes)
    assert stream.result().names == ("intercept", "t", "x")
    assert_allclose(stream.result().params, gpulsq.fit(frame[["t", "x"]], y).params, rtol=1e-9)


def test_later_frames_are_matched_by_column_name():
    x, y = line(20)
    frame = pd.DataFrame({"a": x, "b": np.sin(x)})
    later = frame[10:].assign(note="late")[["note", "b", "a"]]
    stream = Accumulator().update(frame[:10], y[:10]).update(later, y[10:])
    assert_allclose(stream.result().params, exact(frame, y).params, rtol=1e-11)


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        ({"X": [1.0, np.inf], "y": [1.0, 2]}, "infinite"),
        ({"X": [1.0, 2], "y": [1.0, np.nan]}, "NaN"),
        ({"X": [1.0, 2], "y": [1.0, 2], "weights": [1, -1]}, "negative"),
        ({"X": [1.0, 2], "y": [1.0, 2], "sigma": [1, 1]}, "sigma"),
        ({"X": np.ones((2, 3)), "y": [1.0, 2]}, "features"),
        ({"X": [1.0, 2], "y": np.ones((2, 2))}, "targets"),
    ],
)
def test_a_refused_chunk_changes_nothing(chunk, message):
    stream = Accumulator().update(*line(10))
    before = pickle.dumps(stream)
    with pytest.raises(ValueError, match=message):
        stream.update(**chunk)
    assert pickle.dumps(stream) == before


def test_results_and_merged_streams_are_not_changed_by_later_rows():
    x, y = line(30)
    other = Accumulator().update(x[:10], y[:10])
    early = other.result()
    merged = Accumulator().merge(other).update(x[10:], y[10:])
    assert merged.result().nobs == 30
    assert_array_equal(other.result().params, early.params)
    other.update(x[10:], y[10:])
    assert_allclose(early.stderr, exact(x[:10], y[:10]).stderr, rtol=1e-11)


def test_a_reused_buffer_does_not_change_the_rows_already_added():
    x, y = line(5)
    stream, buffer = Accumulator(), np.empty((2, 1))
    for buffer[0], buffer[1] in zip(x, y, strict=True):
        stream.update(*buffer)
    assert_allclose(stream.result().params, exact(x, y).params, rtol=1e-12)


@pytest.mark.parametrize("missing", ["raise", "drop"])
def test_many_small_chunks_of_changing_kinds_equal_one_fit(missing):
    rng = np.random.default_rng(0)
    x, Y = rng.integers(99, size=2400).astype(float), rng.normal(size=(2400, 2))
    weights = np.where(np.arange(2400) < 2300, 1, 1 + x)
    if missing == "drop":
        Y[[700, 2399], 1] = np.nan
    stream = Accumulator(missing=missing)
    for start in range(0, 2400, 2):
        rows, kind = (
            slice(start, start + 2),
            "f8" if start < 2200 else ["i8", "f4"][start // 50 % 2],
        )
        stream.update(x[rows].astype(kind), Y[rows], weights[rows] if start >= 2300 else None)
    fit, expected = stream.result(), gpulsq.fit(x, Y, weights=weights, missing=missing)
    assert_array_equal(fit.nobs, expected.nobs)
    assert_allclose([fit.params, fit.stderr], [expected.params, expected.stderr], rtol=1e-10)


def test_chunks_of_times_may_change_their_unit():
    t, y = np.datetime64("2035-02-03", "s") + np.arange(30), line(30)[1]
    stream = Accumulator()
    for rows, unit in zip(np.split(np.arange(30), 5), ["s", "s", "ns", "ns", "ms"], strict=True):
        stream.update(t[rows].astype(f"M8[{unit}]"), y[rows])
    assert_allclose(stream.result().params, exact(t.astype("i8"), y).params, rtol=1e-11)


def test_a_stream_merged_with_itself_counts_each_row_twice():
    x, y = line(10)
    stream = Accumulator().update(x[:5], y[:5]).update(x[5:], y[5:])
    expected = exact(np.tile(x, 2), np.tile(y, 2))
    assert_allclose(stream.merge(stream).result().stderr, expected.stderr, rtol=1e-11)


def test_complete_wide_data_is_solved():
    X = np.random.default_rng(0).normal(size=(3, 6))
    stream = Accumulator().update(X[:2], [1.0, 2]).update(X[2:], [4.0])
    with pytest.warns(gpulsq.RankWarning):
        assert_allclose(stream.result().predict(X), [1, 2, 4], rtol=1e-11)


@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
@pytest.mark.parametrize(
    "trouble", ["none", "trend", "late dummy", "outlier", "exact", "collinear"]
)
@pytest.mark.parametrize("chunk_rows", [700, 45_000])
def test_running_sums_keep_the_promise(monkeypatch, trouble, chunk_rows):
    monkeypatch.setattr("gpulsq.api.accumulator.HELD_CHUNKS", 4)
    rng, rows = np.random.default_rng(0), 8 * chunk_rows + 100
    X, noise, late = rng.normal(size=(rows, 3)), rng.normal(size=rows), slice(-2 * chunk_rows, None)
    if trouble == "trend":
        X[:, 0] = 1.7e9 + np.arange(rows)
    elif trouble == "late dummy":
        X[:, 0] = np.arange(rows) > 7 * chunk_rows
    elif trouble == "outlier":
        X[-chunk_rows] = 1e9
    elif trouble == "exact":
        X[late] *= 1e6
    elif trouble == "collinear":
        X[late, :2] += 1e6 * X[late, 2:]
    y, stream = X @ [1.0, 2.0, 3.0] + noise, gpulsq.Accumulator(engine="kernel")
    for start in range(0, rows, chunk_rows):
        chunk = X[start : start + chunk_rows].copy()
        stream.update(chunk, y[start : start + chunk_rows])
        chunk[0] = np.nan  # the stream has no view of it, and refuses it with no harm done
        with pytest.raises(ValueError, match=r"X\[0, 0\]"):
            stream.update(chunk, y[start : start + chunk_rows])
    result, want = pickle.loads(pickle.dumps(stream)).result(), gpulsq.fit(X, y, method="extended")
    assert result.nobs == stream.result().nobs == rows
    scale = X.std(axis=0)
    assert np.linalg.norm((result.coef - want.coef) * scale) < 1e-11 * y.std()
    np.testing.assert_allclose(result.stderr, want.stderr, rtol=1e-8)


def test_like_chunks_are_judged_only_now_and_then(monkeypatch):
    from gpulsq.api import running

    looks, solve = [], running.solve_cholesky
    monkeypatch.setattr(running, "solve_cholesky", lambda *on: looks.append(1) or solve(*on))
    stream = gpulsq.Accumulator(engine="kernel")
    for chunk in np.random.default_rng(0).normal(size=(200, 500, 3)):
        stream.update(chunk[:, 1:], chunk[:, 0])
    assert 5 < len(looks) < 12 and stream.result().nobs == 100_000
