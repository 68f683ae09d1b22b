"""A fit of Dask collections equals the fit of the same values in memory."""

import os
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq
from gpulsq import HAC, Cluster, Status

ROWS = 60
LABELS = np.random.default_rng(1).integers(7, size=ROWS)
COVARIANCES = ["HC0", "HC1", "HC2", "HC3", HAC(0), HAC(2), HAC(17), Cluster(LABELS)]


def data(*targets, batch=(), gaps=False):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(*batch, ROWS, 3)) + 50
    y = rng.normal(size=(*batch, ROWS, *targets))
    y += X.sum(-1).reshape(*batch, ROWS, *[1] * len(targets))
    if gaps:
        y[rng.random(y.shape) < 0.15] = np.nan
    return X, y


def table():
    X, y = data()
    return pd.DataFrame(X, columns=list("abc")).assign(
        y=y, w=np.linspace(1, 2, ROWS), firm=[f"firm {label}" for label in LABELS]
    )


def assert_same(result, expected):
    assert (result.shape, result.names) == (expected.shape, expected.names)
    for name in ("params", "stderr", "pvalues", "rss", "r2", "aic"):
        assert_allclose(getattr(result, name), getattr(expected, name), 1e-8, err_msg=name)
    for name in ("nobs", "rank", "status"):
        assert_array_equal(getattr(result, name), getattr(expected, name), err_msg=name)


def unknown(array):
    return array.map_blocks(
        lambda block: block, chunks=((np.nan,) * array.numblocks[0], *array.chunks[1:])
    )


@pytest.fixture(autouse=True)
def ctrl_c_interrupts():
    """A shell starts a job in the background with it ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def press_ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


cuts = st.lists(st.integers(0, ROWS), max_size=4).map(
    lambda edges: tuple(np.diff([0, *sorted(edges), ROWS]).tolist())
)


@given(cuts, cuts, st.sampled_from([1, 2, 3]), st.booleans())
def test_any_chunking_equals_one_fit(x_rows, y_rows, columns, hide):
    X, y = data()
    lazy = da.from_array(X, (x_rows, columns)), da.from_array(y, (y_rows,))
    result = gpulsq.fit(*(map(unknown, lazy) if hide else lazy), degree=2)
    assert_same(result, gpulsq.fit(X, y, degree=2))


def test_unknown_chunks_that_do_not_pair_up_are_measured():
    X, y = data()
    lazy = unknown(da.from_array(X, ((10, 50), 3))), unknown(da.from_array(y, ((50, 10),)))
    assert_same(gpulsq.fit(*lazy), gpulsq.fit(X, y))
    assert np.isnan(lazy[0].shape[0])


def test_a_filtered_source_is_read_once():
    values, reads = np.column_stack(data()), []

    def read(block):
        reads.append(len(block))
        return block

    source = da.from_array(values, (20, 4)).map_blocks(read, meta=values[:0])
    kept, expected = source[source[:, 0] > 50], values[values[:, 0] > 50]
    assert_same(gpulsq.fit(kept[:, :3], kept[:, 3]), gpulsq.fit(expected[:, :3], expected[:, 3]))
    assert reads == [20, 20, 20]


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_few_chunks_are_in_memory_at_a_time(cov):
    (X, y), alive, counts = data(), weakref.WeakValueDictionary(), []

    def read(block):
        alive[len(counts)] = block = block.copy()
        counts.append(len(alive))
        return block

    with dask.config.set(scheduler="synchronous"):
        gpulsq.fit(da.from_array(X, (2, 3)).map_blocks(read, meta=X[:0]), y, cov=cov)
    assert max(counts) <= 4


def test_a_drifting_time_stamp_keeps_its_digits_through_a_deep_tree():
    t = 1.7e9 + np.arange(700.0)
    y = 5 + (t - t[0]) ** 2 / 64 + np.sin(t)
    result, truth = gpulsq.fit(da.from_array(t, 10), y, degree=2), exact(t, y, degree=2)
    assert_allclose([result.params, result.stderr], [truth.params, truth.stderr], 1e-10)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("chunks", [(-1, 2, 3), (25, 2, 3), (25, 1, 4)])
def test_a_cube_splits_by_chunk(chunks, gaps):
    X, y = data(3, 5, gaps=gaps)
    result = gpulsq.fit(X, da.from_array(y, chunks), missing="drop")
    expected = gpulsq.fit(X, y, missing="drop")
    assert_same(result, expected)
    assert_allclose(result.interval(X[:2]), expected.interval(X[:2]), 1e-10)


@pytest.mark.parametrize("where", [(0, 0), (40, 4)])
def test_one_gap_affects_only_its_own_target(where):
    X, y = data(5)
    y[where] = np.nan
    expected = gpulsq.fit(X, y, missing="drop")
    assert_same(gpulsq.fit(X, da.from_array(y, (30, 2)), missing="drop"), expected)
    assert_same(gpulsq.fit(X, da.from_array(np.ma.masked_invalid(y), (30, 2))), expected)


@pytest.mark.parametrize("rows", [-1, 35])
@pytest.mark.parametrize("targets", [(), (4,)])
@pytest.mark.parametrize("weight_axes", [slice(2, 3), slice(3), slice(None)])
def test_a_batch_splits_by_chunk(rows, targets, weight_axes):
    X, y = data(*targets, batch=(2, 3))
    weights = np.random.default_rng(2).uniform(1, 2, y.shape[weight_axes])
    lazy = da.from_array(X, (2, 2, rows, 2)), da.from_array(y, (1, 3, -1, 2)[: y.ndim])
    assert_same(gpulsq.fit(*lazy, weights=weights), gpulsq.fit(X, y, weights=weights))


@pytest.mark.parametrize(
    "options",
    [
        {"degree": 2, "interactions": True},
        {"intercept": False},
        {"sigma": 0.5},
        {"sigma": np.linspace(1, 2, ROWS)},
        {"weights": [0] * 30 + [2] * 30},
        {"min_rows": ROWS + 1},
        {"method": "extended"},
        {"method": "lu"},
        {"engine": "kernel"},
        {"backend": "jax"},
    ],
    ids=lambda options: ",".join(options),
)
@pytest.mark.filterwarnings("ignore:No problem has enough")
def test_options_mean_what_they_do_in_memory(options):
    X, y = data()
    result, expected = gpulsq.fit(da.from_array(X, 30), y, **options), gpulsq.fit(X, y, **options)
    assert_same(result, expected)
    assert (result.backend, result.engine) == (expected.backend, expected.engine)


def test_threads_may_be_the_first_to_import_a_backend():
    code = (
        "import dask, dask.array as da, gpulsq; dask.config.set(num_workers=4); "
        "x = da.map_blocks(lambda b: __import__('time').sleep(b[0] / 400) or b, "
        "da.arange(80.0, chunks=20), dtype=float); gpulsq.fit(x, x % 7, backend='jax')"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_ridge_is_applied_once():
    X, y = data()
    result = gpulsq.fit(da.from_array(X, 20), y, ridge=7.0)
    assert_allclose(result.params, exact(X, y, ridge=7).params, 1e-11)


def test_float32_chunks_give_float32_parameters():
    X, y = (da.from_array(array.astype("f4"), 20) for array in data())
    assert gpulsq.fit(X, y).coef.dtype == np.float32


def test_qr_needs_whole_columns():
    X, y = data(4)
    assert gpulsq.fit(X, da.from_array(y, (-1, 2)), method="qr").method == "qr"
    with pytest.raises(ValueError, match="one Dask chunk"):
        gpulsq.fit(X, da.from_array(y, (30, 2)), method="qr")


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("cov", COVARIANCES, ids=lambda cov: str(cov)[:11])
def test_robust_errors_reach_across_chunks(cov, gaps):
    X, y = data(4, gaps=gaps)
    options = {"cov": cov, "missing": "drop", "weights": np.arange(ROWS) % 9}
    expected = gpulsq.fit(X, y, **options)
    for rows in [(1, 0, 2, 40, 17), (ROWS,)]:
        assert_same(gpulsq.fit(X, da.from_array(y, (rows, 2)), **options), expected)


@pytest.mark.parametrize("keys", ["firm", ["firm", "late"]], ids=str)
def test_cluster_labels_may_be_lazy(keys):
    frame = table().assign(late=lambda frame: frame.index > 25)
    lazy = dd.from_pandas(frame, npartitions=4)
    result, expected = (gpulsq.fit(f[["a", "b"]], f.y, cov=Cluster(f[keys])) for f in (lazy, frame))
    assert_same(result, expected)


def test_frames_keep_their_names_through_filters_and_empty_partitions(tmp_path):
    frame = table()
    dd.from_pandas(frame, npartitions=6).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    result, expected = (
        gpulsq.fit(f[["c", "a"]], f.y, weights=f.w)
        for f in (lazy[lazy.w > 1.4], frame[frame.w > 1.4])
    )
    assert_same(result, expected)
    assert_allclose(result.predict(lazy[["a", "c"]]), expected.predict(frame))


def test_columns_of_one_parquet_data_set_need_no_measuring(tmp_path):
    dd.from_pandas(table(), npartitions=6).to_parquet(tmp_path)
    lazy, computes = dd.read_parquet(tmp_path), []
    with dask.callbacks.Callback(start=computes.append):
        gpulsq.fit(lazy[["a", "b", "c"]], lazy.y)
    assert len(computes) == 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda y: y,
        lambda y: y.tolist(),
        pl.from_pandas,
        lambda y: dd.from_pandas(y, npartitions=5),
        lambda y: da.from_array(y.to_numpy(), 20),
        lambda y: xr.DataArray(y.to_numpy()).chunk(7),
    ],
)
def test_a_lazy_frame_goes_with_any_kind_of_y(convert):
    frame = table()
    X = dd.from_pandas(frame[["a", "b"]], npartitions=3)
    assert_same(gpulsq.fit(X, convert(frame.y)), gpulsq.fit(frame[["a", "b"]], frame.y))


def test_a_frame_of_targets_keeps_its_names():
    frame = table()
    X, y, weights = frame[["a"]], frame[["y", "b", "c"]], np.ones((ROWS, 3))
    result = gpulsq.fit(X, dd.from_pandas(y, 2), weights=da.from_array(weights, (-1, 2)))
    pd.testing.assert_frame_equal(result.to_frame("pandas"), gpulsq.fit(X, y).to_frame("pandas"))


@pytest.mark.parametrize("convert", [lambda y: y, lambda y: dd.from_pandas(y, 3, sort=False)])
def test_indexes_that_disagree_are_refused(convert):
    frame = table()
    with pytest.raises(ValueError, match="index of y differs"):
        gpulsq.fit(dd.from_pandas(frame[["a"]], 3), convert(frame.y[::-1]))


@pytest.mark.parametrize("hide", [lambda array: array, unknown])
def test_an_error_names_the_first_position_in_the_whole(hide):
    X, y = data(4)
    y[[33, 34, 55], [3, 0, 1]] = np.nan
    with pytest.raises(ValueError, match=r'^y\[33, 3\] is NaN.*missing="drop"'):
        gpulsq.fit(hide(da.from_array(X, 10)), hide(da.from_array(y, (10, 2))))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("b", np.inf, r"X\[47, 1\] \(column 'b'\) is infinite"),
        ("w", -1.0, r"weights\[47\] is negative"),
        ("firm", None, r"labels\[47\] is NaN or null"),
    ],
)
def test_an_error_in_a_frame_names_its_row(column, value, message):
    frame = table()
    frame.loc[47, column] = value
    lazy = dd.from_pandas(frame, 3)
    with pytest.raises(ValueError, match=message):
        gpulsq.fit(lazy[["a", "b"]], lazy.y, weights=lazy.w, cov=Cluster(lazy.firm))


def test_bad_arguments_are_named():
    X, y = (da.from_array(array, 20) for array in data())
    with pytest.raises(ValueError, match=r"\(60, 3\).*\(59,\)"):
        gpulsq.fit(unknown(X), unknown(y[1:]))
    with pytest.raises(ValueError, match="empty"):
        gpulsq.fit(X[y < 0], y[y < 0])
    with pytest.raises(ValueError, match="weights has shape"):
        gpulsq.fit(X, y, weights=X)
    with pytest.raises(ValueError, match="not both"):
        gpulsq.fit(X, y, weights=y, sigma=y)
    with pytest.raises(ValueError, match="fewer than the 60 rows"):
        gpulsq.fit(X, y, cov=HAC(ROWS))
    with pytest.raises(TypeError, match="from_delayed"):
        gpulsq.fit(X, dask.delayed(y))


def test_one_warning_counts_the_problems_of_all_chunks():
    X, y = data(batch=(6,))
    X[[1, 4, 5], :, 2] = 7.0
    X[0, :30, 2] = 7.0  # constant in one chunk only
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = gpulsq.fit(da.from_array(X, (2, 30, 3)), y)
    assert [(w.category, w.filename) for w in caught] == [(gpulsq.RankWarning, __file__)]
    assert "3 of 6" in str(caught[0].message)
    assert np.flatnonzero(result.status == Status.RANK_DEFICIENT).tolist() == [1, 4, 5]


@pytest.mark.parametrize("cov", ["HC3", HAC(2), Cluster(LABELS)], ids=lambda cov: str(cov)[:3])
def test_chunks_are_reduced_on_the_gpu(cupy, cov):
    X, y = data()
    expected, options = gpulsq.fit(X, y, cov=cov), {"cov": cov, "engine": "array"}
    chunks = {("X", i, 0): cupy.asarray(X[30 * i : 30 * i + 30]) for i in range(2)}
    on_device = da.Array(chunks, "X", ((30, 30), (3,)), dtype=float)
    with dask.config.set(scheduler="synchronous"):
        from_host = gpulsq.fit(da.from_array(X, 30), y, backend="cupy", **options)
        from_device = gpulsq.fit(on_device, y, **options)
    assert from_host.backend == from_device.backend == "cupy"
    assert_same(from_host, expected)
    assert_allclose(from_device.stderr.get(), expected.stderr, 1e-9)


def test_progress_is_shown_only_on_request(capsys):
    X, y = data()
    gpulsq.fit(da.from_array(X, 20), y)
    assert capsys.readouterr().err == ""
    gpulsq.fit(da.from_array(X, 20), y, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize("progress", [False, True])
def test_ctrl_c_starts_no_more_chunks(progress):
    (X, y), reads = data(), []

    def read(block):
        reads.append(block)
        if len(reads) == 3:
            press_ctrl_c()
        return block

    lazy = da.from_array(X, (1, 3)).map_blocks(read, meta=X[:0])
    with dask.config.set(num_workers=1), pytest.raises(KeyboardInterrupt):
        gpulsq.fit(lazy, y, progress=progress)
    assert len(reads) < ROWS / 2
    assert not dask.callbacks.Callback.active


@pytest.fixture(scope="module")
def two_workers():
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.scheduler.work-stealing": False}),  # it moves whole chunks
        distributed.LocalCluster(host="127.0.0.1", silence_logs=50, **settings) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def client(two_workers):
    two_workers.wait_for_workers(2)
    with two_workers.as_current():
        yield two_workers


def test_a_cluster_sends_only_summaries(client):
    source = da.random.default_rng(0).normal(size=(80_000, 4), chunks=(10_000, 4)).persist()
    distributed.wait(source)
    assert all(client.has_what().values())
    result = gpulsq.fit(source[:, :3], source[:, 3], cov=HAC(3))
    sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
    assert 0 < sum(sent.values()) < source.blocks[0].nbytes
    values = source.compute()
    assert_same(result, gpulsq.fit(values[:, :3], values[:, 3], cov=HAC(3)))


def test_a_cluster_reports_progress_and_errors(client, capsys):
    frame = table()
    lazy = dd.from_pandas(frame, 3)
    assert_same(gpulsq.fit(lazy[["a"]], lazy.y, progress=True), gpulsq.fit(frame[["a"]], frame.y))
    assert "100%" in capsys.readouterr().out
    with pytest.raises(ValueError, match=r"y\[30\] is NaN"):
        gpulsq.fit(lazy[["a"]], lazy.y.where(lazy.w < 1.5))


@pytest.mark.parametrize("progress", [False, True])
def test_ctrl_c_leaves_no_work_on_a_cluster(client, progress):
    X, y = data()
    started, released = (distributed.Event(f"{name}{progress}", client) for name in "ab")

    def read(block):
        started.set()
        released.wait(30)
        return block

    def interrupt_once_started():
        started.wait(30)
        press_ctrl_c()

    def scheduled(dask_scheduler):
        return list(dask_scheduler.tasks)

    threading.Thread(target=interrupt_once_started).start()
    with pytest.raises(KeyboardInterrupt) as kept:
        gpulsq.fit(da.from_array(X, 10).map_blocks(read, meta=X[:0]), y, progress=progress)
    # The scheduler hears of this task only after whatever the interrupted call told it.
    after = client.submit(int, pure=False)
    while after.key not in (keys := client.run_on_scheduler(scheduled)):
        pass
    released.set()
    assert kept.traceback and not [key for key in keys if "gpulsq" in str(key)]


def test_a_worker_lost_midway_changes_nothing(client, tmp_path):
    X, y = data()
    marker = str(tmp_path / "lost")

    def read(block, block_id=None):
        if block_id[0] == 6 and not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return block

    lazy = da.from_array(X, (5, 3)).map_blocks(read, meta=X[:0])
    assert_same(gpulsq.fit(lazy, y, cov="HC1"), gpulsq.fit(X, y, cov="HC1"))
    assert Path(marker).exists()


def test_an_error_in_the_users_graph_is_raised_and_not_retried():
    calls = []

    def load(part):
        calls.append(part)
        raise ValueError("the file is damaged")

    frame = dd.from_map(load, [0], meta=pd.DataFrame({"x": [0.0], "y": [0.0]}))
    with dask.config.set(scheduler="synchronous"), pytest.raises(ValueError, match="damaged"):
        gpulsq.fit(frame[["x"]], frame["y"])
    assert calls == [0]


@pytest.mark.joins_chunks
@pytest.mark.parametrize("most_values", [1 << 23, 1500])
def test_a_chunk_for_each_time_is_joined_with_its_neighbours(monkeypatch, most_values):
    from gpulsq.api.dask.fit import plan
    from gpulsq.inputs.options import Options

    monkeypatch.setattr("gpulsq.inputs.dask_joining.FEWEST_VALUES", most_values // 4)
    monkeypatch.setattr("gpulsq.inputs.dask_joining.MOST_VALUES", most_values)
    rng = np.random.default_rng(0)
    time, cube, weights = np.arange(70.0), rng.normal(size=(70, 8, 9)), rng.uniform(1, 2, 70)
    cube = np.ma.masked_greater(cube, 1.0)
    lazy, lazy_weights = da.from_array(cube, (1, 8, 9)), da.from_array(weights, 3)
    grid, _ = plan(time, lazy, lazy_weights, None, Options(), measure=True)
    assert {len(cell.row_chunks) for cell in grid.cells} == {1 if most_values > 1500 else 2}
    result = gpulsq.fit(time, lazy, weights=lazy_weights, cov="HC1")
    expected = gpulsq.fit(time, cube, weights=weights, cov="HC1")
    np.testing.assert_allclose(
        [result.params, result.stderr], [expected.params, expected.stderr], 1e-9
    )
