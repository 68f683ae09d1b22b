"""Each case runs on every backend and engine, and all must give mpmath's answer."""

import contextlib
import functools
import os

import numpy as np
import pytest
from harness import Route, host, on_quick_routes
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq

ROWS = 300  # too many for the tighter promise, so ordinary data stays on the fast path


def data(*batch, targets=()):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(*batch, ROWS, 2)) + np.array([3.0, -1.0])
    signal = (X.sum(-1) + 2).reshape(*batch, ROWS, *[1] * len(targets))
    return X, signal + rng.normal(size=(*batch, ROWS, *targets))


WEIGHTS = np.random.default_rng(2).integers(0, 4, ROWS) * 0.7
OPTIONS = {
    "plain": {},
    "polynomial": {"degree": 3},
    "interactions": {"degree": 2, "interactions": True},
    "origin": {"intercept": False},
    "polynomial-origin": {"intercept": False, "degree": 2, "interactions": True},
    "weights": {"weights": WEIGHTS},
    "ridge": {"ridge": 40.0, "degree": 2},
}


@functools.cache
def truth(case):
    return exact(*data(), **OPTIONS[case])


@pytest.mark.parametrize("case", OPTIONS)
def test_options(route, case):
    X, y = data()
    result, want = route.fit(X, y, **OPTIONS[case]), truth(case)
    assert (result.engine, result.method) == (route.engine.replace("auto", "array"), "cholesky")
    assert type(result.params) is type(route.array(X))
    assert_allclose(host(result.params), want.params, rtol=1e-10)
    assert_allclose(host(result.rss), want.rss, rtol=1e-10)
    assert_allclose(host(result.predict(route.array(X))), want.fitted, atol=1e-11)
    if case != "ridge":
        assert_allclose(host(result.stderr), want.stderr, rtol=1e-10)


@on_quick_routes()
@pytest.mark.parametrize("batch", [(), (2,), (20,)])
def test_qr(route, batch):
    X, y = data()
    route = Route(route.library, route.engine.replace("kernel", "auto"), route.jitted)
    result = route.fit(np.tile(X, (*batch, 1, 1)), np.tile(y, (*batch, 1)), method="qr")
    assert_allclose(host(result.params)[(-1,) * len(batch)], exact(X, y).params, rtol=1e-10)


@pytest.mark.parametrize("method", ["cholesky", "lu", "qr", "extended"])
@pytest.mark.parametrize("case", OPTIONS)
@pytest.mark.parametrize("engine", ["array", "kernel"])
def test_forced_methods(method, case, engine):
    if (method, engine) == ("qr", "kernel"):
        with pytest.raises(gpulsq.BackendError, match="qr"):
            gpulsq.fit(*data(), method=method, engine=engine)
        return
    result = gpulsq.fit(*data(), method=method, engine=engine, **OPTIONS[case])
    assert result.method == method
    assert_allclose(result.params, truth(case).params, rtol=1e-10)
    assert_allclose(result.rss, truth(case).rss, rtol=1e-10)


@on_quick_routes()
@pytest.mark.parametrize(("batch", "targets"), [((), (2, 2)), ((2, 2), ()), ((2,), (2,))])
def test_shapes(route, batch, targets):
    X, y = data(*batch, targets=targets)
    result = route.fit(X, y)
    params, stderr = host(result.params), host(result.stderr)
    assert params.shape == (*batch, *targets, 3)
    assert host(result.predict(route.array(X[..., :5, :]))).shape == (*batch, 5, *targets)
    for b in np.ndindex(batch):
        for t in np.ndindex(targets):
            want = exact(X[b], y[(*b, slice(None), *t)])
            assert_allclose([params[b + t], stderr[b + t]], [want.params, want.stderr], rtol=1e-10)


def test_hard_problems_beside_easy_ones(route):
    X, y = data(4)
    X[1, :, 1] = X[1, :, 0] + 1e-7 * X[1, :, 1]
    X[2] = X[2].round(0)
    y[2] = X[2] @ [2, -3] + 1
    X[3, :, 0] = 7.0
    with contextlib.nullcontext() if route.jitted else pytest.warns(gpulsq.RankWarning):
        result = route.fit(X, y)
    params = host(result.params)
    assert result.method == ("qr" if route.jitted else "extended")
    assert_array_equal(host(result.status), [0, 0, 0, gpulsq.Status.RANK_DEFICIENT])
    assert_allclose(params[0], exact(X[0], y[0]).params, rtol=1e-11)
    assert_allclose(params[1], exact(X[1], y[1]).params, rtol=1e-6 if route.jitted else 1e-11)
    assert_allclose(params[2], [1, 2, -3], rtol=1e-13)
    assert_allclose(params[3, [0, 2]], exact(X[3, :, 1], y[3]).params, rtol=1e-11)
    assert params[3, 1] == 0


def test_float32_in_float32_out(route):
    X, y = (a.astype("f4") for a in data())
    result = route.fit(X, y)
    assert host(result.coef).dtype == host(result.predict(route.array(X))).dtype == np.float32
    assert host(result.rss).dtype == np.float64
    assert_allclose(host(result.params), exact(X, y).params, rtol=1e-7)


@pytest.mark.parametrize("backend", ["numpy", "jax", "cupy"])
def test_numpy_input_comes_back_as_numpy(backend, cupy):
    result = gpulsq.fit(*data(), backend=backend)
    assert result.backend == backend
    assert type(result.params) is type(result.stderr) is np.ndarray
    assert_allclose(result.params, truth("plain").params, rtol=1e-11)


def test_the_expected_backends_are_present():
    """CI names its backends, so that a missing one fails instead of going untested."""
    found = gpulsq.backends()
    for name in os.environ.get("GPULSQ_EXPECT_BACKENDS", "numpy,jax").split(","):
        assert found[name].usable, found[name].reason
