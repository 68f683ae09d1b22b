"""What must not change a fit: row order, shifts, units and batching."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gpulsq

ENGINES = st.sampled_from(["auto", "array", "kernel"])


@st.composite
def problems(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    features, degree = draw(st.integers(1, 6)), draw(st.integers(1, 3))
    batch, rows = draw(st.integers(1, 40)), draw(st.integers(60, 400))
    X = (rng.normal(size=(batch, rows, features)) * 1024).round() / 1024  # so that shifts are exact
    y = X.sum(-1) + (rng.normal(size=(batch, rows)) * 1024).round() / 1024
    weights = rng.integers(0, 5, (batch, rows)) if draw(st.booleans()) else np.ones((batch, rows))
    return X, y, weights, {"degree": degree, "engine": draw(ENGINES)}


@given(problems(), st.integers(0, 1000))
def test_row_order(problem, seed):
    X, y, weights, options = problem
    order = np.random.default_rng(seed).permutation(X.shape[1])
    first = gpulsq.fit(X, y, weights=weights, **options)
    second = gpulsq.fit(X[:, order], y[:, order], weights=weights[:, order], **options)
    assert_allclose(second.params, first.params, atol=1e-10)
    assert_allclose(second.aic, first.aic, rtol=1e-9)


@given(problems(), st.integers(-(10**9), 10**9), st.integers(-(10**6), 10**6))
def test_shifts(problem, x_shift, y_shift):
    X, y, weights, options = problem
    first = gpulsq.fit(X, y, weights=weights, **options)
    second = gpulsq.fit(X + x_shift, y + y_shift, weights=weights, **options)
    assert_allclose(second.predict(X + x_shift) - y_shift, first.predict(X), atol=1e-9)
    assert_allclose(second.rss, first.rss, rtol=1e-9)
    assert_allclose(second.cond, first.cond, rtol=1e-6)


@given(problems(), st.floats(-60, 60), st.floats(-100, 100))
def test_units(problem, x_decades, y_decades):
    X, y, weights, options = problem
    first = gpulsq.fit(X, y, weights=weights, **options)
    second = gpulsq.fit(X * 10**x_decades, y * 10**y_decades, weights=weights, **options)
    assert_allclose(second.tvalues, first.tvalues, atol=1e-7)


@given(problems(), st.integers(1, 60))
def test_a_batch_equals_a_loop(problem, targets):
    X, y, weights, options = problem
    Y = y[..., None] + np.random.default_rng(targets).normal(size=(*y.shape, targets))
    together = gpulsq.fit(X, Y, weights=weights, **options)
    for problem, target in [(0, 0), (-1, -1), (len(X) // 2, targets // 2)]:
        alone = gpulsq.fit(X[problem], Y[problem, :, target], weights=weights[problem], **options)
        assert_allclose(together.params[problem, target], alone.params, atol=1e-10)
        assert_allclose(together.stderr[problem, target], alone.stderr, rtol=1e-8)
