"""A stream's memory does not grow with its rows, whether the batches are large or tiny."""

import pickle
import runpy
import sys
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gpulsq
from gpulsq.api import accumulator as streaming

rng = np.random.default_rng(0)
X = rng.normal(size=(1200, 2)) + np.arange(1200)[:, None]
Y = X @ [1.0, -2.0] + rng.normal(size=1200)


def assert_fits(accumulator, X, y, **options):
    result, expected = accumulator.result(), gpulsq.fit(X, y, **options)
    assert np.array_equal(result.nobs, expected.nobs)
    assert_allclose([result.params, result.stderr], [expected.params, expected.stderr], 1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_DATA")
def test_parquet_of_twice_the_memory_cap_is_fitted(tmp_path):
    script = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "parquet_stream.py"))
    rows, copies, cap = 1 << 19, 23, 400
    script["write"](tmp_path, rows)
    (original,) = tmp_path.iterdir()
    table = pd.read_parquet(original)
    for copy in range(1, copies):
        (tmp_path / f"copy{copy}.parquet").symlink_to(original)
    assert copies * original.stat().st_size > 2 * cap * 2**20

    found = script["stream_under_cap"](tmp_path, cap)
    assert found["nobs"] == rows * copies
    assert_allclose(found["params"], gpulsq.fit(table.drop(columns="y"), table.y).params, 1e-11)


@pytest.mark.joins_chunks
def test_single_rows_are_summarised_together(monkeypatch):
    sizes, summarise = [], streaming.summarise_chunk

    def spy(options, inputs):
        sizes.append(inputs.data.y.shape[1])
        return summarise(options, inputs)

    monkeypatch.setattr(streaming, "summarise_chunk", spy)
    accumulator, x, y = gpulsq.Accumulator(), np.empty((1, 2)), np.empty(1)
    for x[0], y[0] in zip(X, Y, strict=True):  # one buffer, overwritten each time
        accumulator.update(x, y)
    assert_fits(accumulator, X, Y)
    assert sizes == [512, 512, 176]


def test_small_chunks_take_bounded_memory_and_are_let_go():
    accumulator = gpulsq.Accumulator(engine="array").update(X, Y)
    tracemalloc.start()
    for _ in range(400):
        accumulator.update(x := X.copy(), Y)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 400 * X.nbytes / 2
    reference = weakref.ref(x)
    del x
    assert reference() is None


def test_waiting_rows_are_merged_pickled_and_counted():
    first, second = gpulsq.Accumulator(), gpulsq.Accumulator()
    for row in range(20):
        (first, second)[row % 2].update(X[row : row + 1], Y[row : row + 1])
    assert "20 rows" in repr(first.merge(second))
    assert_fits(pickle.loads(pickle.dumps(first)).update(X[20:25], Y[20:25]), X[:25], Y[:25])
    assert_fits(first, X[:20], Y[:20])
    assert_fits(second.merge(second), X[1:20:2].repeat(2, 0), Y[1:20:2].repeat(2))


def test_a_small_chunk_is_refused_at_once():
    accumulator = gpulsq.Accumulator().update(X[:5], Y[:5]).update(X[5:9], Y[5:9])
    with pytest.raises(ValueError, match=r"y\[1\] is NaN"):
        accumulator.update(X[:2], [0.0, np.nan])
    with pytest.raises(ValueError, match="sigma"):
        accumulator.update(X[:2], Y[:2], sigma=1.0)
    with pytest.raises(ValueError, match="targets"):
        accumulator.update(X[:2], Y[:2, None])
    assert_fits(accumulator, X[:9], Y[:9])


def test_small_chunks_may_change_kind():
    x, y, weights = np.round(X[:40]), Y[:40].copy(), np.ones(40)
    y[[3, 33]], weights[20:30] = np.nan, 3.0
    frame, accumulator = pd.DataFrame(x, columns=["a", "b"]), gpulsq.Accumulator(missing="drop")
    for start in range(0, 40, 2):
        rows = slice(start, start + 2)
        chunk = [frame[rows], frame[rows][["b", "a"]], x[rows].astype(int), x[rows]][start // 10]
        accumulator.update(chunk, y[rows], 3.0 if 20 <= start < 30 else None)
    assert_fits(accumulator, x, y, weights=weights, missing="drop")
