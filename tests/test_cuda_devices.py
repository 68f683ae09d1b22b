"""Cards, streams, memory and the hand-over to JAX: on a GPU where there is one."""

import contextlib
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import standin
from harness import host, needs_compiler
from numpy.testing import assert_allclose, assert_array_equal

import gpulsq
from gpulsq import Status

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(300, 2)), RNG.normal(size=300)
LABELS = RNG.integers(0, 3, 300)
GAPPY = np.where(RNG.random((300, 3)) < 0.2, np.nan, Y[:, None])

CALLS = {
    "strided": lambda on: gpulsq.fit(
        on(X.reshape(2, 3, 50, 2)).swapaxes(0, 1), on(Y.reshape(3, 2, 50))
    ),
    "gaps": lambda on: gpulsq.fit(on(X), on(GAPPY), missing="drop"),
    "cluster": lambda on: gpulsq.fit(on(X), on(Y), cov=gpulsq.Cluster(on(LABELS))),
    "dependent": lambda on: gpulsq.fit(on(X[:, [0, 1, 0]]), on(Y), weights=on(np.array(2.0))),
    "groups": lambda on: gpulsq.fit_groups(on(X), on(Y), on(LABELS), cov="HC1"),
    "rolling": lambda on: gpulsq.fit_rolling(on(X[:40]), on(Y[:40]), 9, groups=on(LABELS[:40])),
    "degree": lambda on: gpulsq.select_degree(on(X[:, 0]), on(Y), 2, criterion="loo"),
    "stream": lambda on: gpulsq.Accumulator().update(on(X), on(Y)).update(on(-X), on(Y)).result(),
}


@pytest.fixture
def two_cards(cupy):
    """The stand-in has two, and also serves a machine that has only one."""
    if cupy.cuda.runtime.getDeviceCount() > 1:
        yield cupy
    else:
        with standin.installed() as fake:
            yield fake


def sender(cupy, card):
    def send(values):
        with cupy.cuda.Device(card):
            return cupy.asarray(values)

    return send


def test_a_status_compares_with_the_members_of_status(cupy):
    rows = np.isfinite(GAPPY).sum(axis=0)
    fit = gpulsq.fit(cupy.asarray(X), cupy.asarray(GAPPY), missing="drop", min_rows=rows.max())
    status, expected = fit.status, rows == rows.max()
    assert expected.any() and not expected.all()
    assert_array_equal(host(status == Status.OK), expected)
    assert_array_equal(host(Status.TOO_FEW_ROWS > status), expected)  # noqa: SIM300
    assert_array_equal(host(cupy.not_equal(status, Status.OK)), ~expected)


@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
@pytest.mark.parametrize("call", CALLS)
def test_data_on_another_card_than_the_current_one(two_cards, call):
    send = sender(two_cards, 1)
    fit, expected = CALLS[call](send), CALLS[call](np.asarray)
    for name in ("params", "pvalues", "r2", "status"):
        assert getattr(fit, name).device.id == 1
        assert_allclose(host(getattr(fit, name)), getattr(expected, name), rtol=1e-8)
    rows = np.ones((40 if call == "rolling" else 4, len(fit.names) - 1 if call != "degree" else 1))
    for found, wanted in zip(fit.interval(send(rows)), expected.interval(rows), strict=True):
        assert_allclose(host(found), wanted, rtol=1e-8)
    assert repr(fit) == repr(expected) and len(fit.to_frame()) == len(expected.to_frame())
    assert two_cards.cuda.runtime.getDevice() == 0


def test_a_bad_value_is_found_on_another_card(two_cards):
    send = sender(two_cards, 1)
    with pytest.raises(ValueError, match=r"y\[0, 1\] is infinite"):
        gpulsq.fit(send(X), send(np.c_[Y, np.r_[np.inf, Y[1:]]]), missing="drop")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, b: gpulsq.fit(a(X), b(Y)), "y is on GPU 1, but X is on GPU 0"),
        (lambda a, b: gpulsq.fit(X, b(Y), sigma=a(Y**2)), "sigma is on GPU 0, but y is on GPU 1"),
        (lambda a, b: gpulsq.fit_groups(a(X), a(Y), b(LABELS)), "groups is on GPU 1"),
        (lambda a, b: gpulsq.fit_groups(X, Y, b(LABELS), backend="cupy"), "groups is on GPU 1"),
        (lambda a, b: gpulsq.fit(a(X), Y, cov=gpulsq.Cluster(b(LABELS))), "labels is on GPU 1"),
        (lambda a, b: gpulsq.fit(a(X), a(Y)).predict(b(X)), "X is on GPU 1, but the fit"),
    ],
)
def test_arrays_on_two_cards_are_refused(two_cards, call, message):
    with pytest.raises(ValueError, match=message):
        call(sender(two_cards, 0), sender(two_cards, 1))


def test_chunks_of_a_stream_may_come_from_different_cards(two_cards):
    stream = gpulsq.Accumulator()
    for card, rows in enumerate([slice(150), slice(150, None)]):
        stream.update(*map(sender(two_cards, card), (X[rows], Y[rows])))
    assert_allclose(host(stream.result().params), gpulsq.fit(X, Y).params, rtol=1e-11)


@pytest.mark.parametrize(
    "labels",
    [
        LABELS.astype("u1") + 200,
        np.sort(LABELS).astype("u8") + 2**63,
        np.where(LABELS == 1, np.nan, LABELS - 0.5),
        LABELS > 0,
        np.c_[LABELS, Y > 0],
        np.c_[np.sort(LABELS), np.where(Y > 1, np.nan, np.arange(300) // 75)],
    ],
    ids=["unsigned", "sorted", "floats", "booleans", "two keys", "two keys with gaps"],
)
def test_labels_on_the_card_group_like_those_on_the_host(cupy, labels, monkeypatch):
    monkeypatch.setattr("gpulsq.inputs.sorting.FEWEST_PLACES", 1)
    fit = gpulsq.fit_groups(*map(cupy.asarray, (X, Y, labels)), missing="drop")
    expected = gpulsq.fit_groups(X, Y, labels, missing="drop")
    assert_array_equal(fit.groups, expected.groups, strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(fit.description)).groups.values, expected.groups)
    assert_allclose(host(fit.params), expected.params, rtol=1e-10)


def test_more_groups_than_were_made_room_for(cupy, monkeypatch):
    monkeypatch.setattr("gpulsq.inputs.sorting.FEWEST_PLACES", 1)
    labels = np.arange(40) // 4
    fit = gpulsq.fit_groups(*map(cupy.asarray, (X[:40], Y[:40], labels)))
    assert_allclose(host(fit.params), gpulsq.fit_groups(X[:40], Y[:40], labels).params, rtol=1e-9)


def test_a_null_label_on_the_card_is_named(cupy):
    with pytest.raises(ValueError, match=r"groups\[299\] is NaN"):
        gpulsq.fit_groups(*map(cupy.asarray, (X, Y, np.r_[np.zeros(299), np.nan])))


@pytest.fixture
def jax_on_card(cupy, has_gpu, monkeypatch):
    """Without a GPU, JAX's CPU plays card 0."""
    if not has_gpu:
        monkeypatch.setattr("gpulsq.libraries.jax.card_of", lambda device: device.id)
    elif jax.default_backend() != "gpu":
        pytest.skip("there is a GPU, but this JAX is built for the CPU")
    with jax.enable_x64(True):
        yield cupy


@pytest.mark.parametrize("batch", [(), (3,)])
def test_every_array_that_goes_to_jax_is_aligned(jax_on_card, batch):
    x, y = X.reshape(*batch, -1, 2), Y.reshape(*batch, -1)
    fit, expected = gpulsq.fit(jnp.asarray(x), jnp.asarray(y)), gpulsq.fit(x, y)
    assert fit._backend.name == "cupy"
    for name in ("coef", "params", "intercept", "status", "nobs", "stderr", "cov", "pvalues", "r2"):
        assert_allclose(getattr(fit, name) + 0, getattr(expected, name), rtol=1e-9)
    assert_allclose(fit.t_test([0, 1, 1]).pvalue + 0, expected.t_test([0, 1, 1]).pvalue, rtol=1e-9)
    predicted = jax.jit(lambda fit, x: fit.predict(x))(fit, jnp.asarray(x))
    assert_allclose(predicted, expected.predict(x), rtol=1e-9)


def test_jax_arrays_are_read_where_they_lie(jax_on_card, monkeypatch):
    from gpulsq.kernels.cuda import loading

    x, y, labels = map(jnp.asarray, (X, Y, np.sort(LABELS)))
    device_layout, read = loading.device_layout, []
    monkeypatch.setattr(loading, "device_layout", lambda p: read.append(p) or device_layout(p))
    fit = gpulsq.fit_groups(x, y, labels)
    assert read[0].data.x[0].data.ptr == x.unsafe_buffer_pointer()
    assert read[0].data.y.data.ptr == y.unsafe_buffer_pointer()
    assert "_on_host" not in vars(read[0].segments)
    assert_allclose(fit.params, gpulsq.fit_groups(X, Y, np.sort(LABELS)).params, rtol=1e-10)


def test_work_is_queued_on_the_current_stream(cupy, has_gpu):
    """On a card, work on any other stream would overtake the products that the data waits for."""
    with cupy.cuda.Stream(non_blocking=True) as stream:
        slow = cupy.eye(4096 if has_gpu else 2)
        for _ in range(20):
            slow = slow @ slow
        x, y = cupy.asarray(X) * slow[0, 0], cupy.asarray(Y) * slow[0, 0]
        found = host(gpulsq.fit_groups(x, y, cupy.asarray(LABELS), cov="HC1").pvalues)
    assert_allclose(found, gpulsq.fit_groups(X, Y, LABELS, cov="HC1").pvalues, rtol=1e-9)
    assert has_gpu or {launch.stream for launch in cupy.launches} == {stream}


@contextlib.contextmanager
def capped(cupy, extra_bytes):
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    pool.set_limit(size=pool.used_bytes() + extra_bytes)
    try:
        yield
    finally:
        pool.set_limit(size=0)


@pytest.mark.parametrize("options", [{}, {"engine": "array"}, {"cov": "HC1"}], ids=str)
@pytest.mark.parametrize("on_card", [True, False])
def test_data_that_is_larger_than_what_the_pool_has_left(
    cupy, has_gpu, monkeypatch, options, on_card
):
    rows, limit = 20_000_000, 256 << 20
    if not has_gpu:  # the same proportions, 8,192 times smaller
        rows, limit = rows >> 13, limit >> 13
        monkeypatch.setattr("gpulsq.libraries.cupy.CuPyBackend.block_values", 1 << 9)
        monkeypatch.setattr("gpulsq.sources.batch.CHUNK_VALUES", 1 << 10)
    data = np.random.default_rng(0).normal(size=(rows, 3))
    placed = cupy.asarray(data) if on_card else data
    with capped(cupy, limit):
        fit = gpulsq.fit(placed[:, 1:], placed[:, 0], backend="cupy", **options)
        found = host(fit.stderr)
    assert data.nbytes > limit
    assert_allclose(found, gpulsq.fit(data[:, 1:], data[:, 0], **options).stderr, rtol=1e-9)


def test_running_out_of_memory_leaves_nothing_broken(cupy, has_gpu):
    copies = 100_000 if has_gpu else 2
    x, y = (cupy.asarray(np.tile(a, (copies, 1, 1))) for a in (X[:40], Y[:40, None]))
    stream, pool = gpulsq.Accumulator().update(x, y), cupy.get_default_memory_pool()
    expected, used = host(gpulsq.fit(x, y).params), pool.used_bytes()
    for call in (lambda: gpulsq.fit(x, y), lambda: stream.update(x, -y.get())):
        with capped(cupy, 50 * copies), pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            call()
    assert pool.used_bytes() == used
    assert_array_equal(host(gpulsq.fit(x, y).params), expected)
    assert_allclose(host(stream.result().params), expected, rtol=1e-10)


@pytest.mark.parametrize("features", [2, 11])
@needs_compiler
def test_more_than_2_to_the_31_elements(cupy, has_gpu, features):
    """A card reads them all. The stand-in runs the compiled code on rows that lie as far apart."""
    block = np.random.default_rng(0).integers(-99, 99, (300, features + 1), np.int8)
    with contextlib.ExitStack() as stack:
        if has_gpu:
            data = cupy.tile(cupy.asarray(block), (2**31 // (300 * features) + 1, 1))
        else:
            stack.enter_context(standin.installed(compiled=True))
            spread = np.zeros((300, 2**32 // 290), np.int8)[:, : features + 1]
            spread[...] = block
            data = standin.arrays.ndarray(spread)
        found = host(gpulsq.fit(data[:, 1:], data[:, 0], engine="kernel").params)
    assert_allclose(found, gpulsq.fit(block[:, 1:], block[:, 0]).params, rtol=1e-9)
