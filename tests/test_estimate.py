"""The error estimate accepts ordinary data, and whatever it accepts is within the promise."""

import numpy as np
import pytest
from harness import ENGINES
from oracle import exact

import gpulsq

pytestmark = pytest.mark.parametrize("engine", ENGINES)


def random_problems(rng, batch, rows, features):
    """Across the whole range from easy to hopeless, in every way that the estimate must see."""

    def decades(low, high, *shape):
        return 10 ** rng.uniform(low, high, (batch, *shape))

    common = rng.normal(size=(batch, rows, 1))
    X = common + decades(-3, 1, 1, 1) * rng.standard_t(5, size=(batch, rows, features))
    X = np.where(rng.random((batch, 1, features)) < 0.3, (X * 2).round() / 10, X)
    X = X + decades(-2, 3, 1, features)
    signal = ((X - X.mean(1, keepdims=True)) * rng.normal(size=(batch, 1, features))).sum(-1)
    return X, signal + decades(-4, 1, 1) * rng.normal(size=(batch, rows)) + decades(-1, 6, 1)


@pytest.mark.parametrize(
    ("batch", "rows", "features", "degree"),
    [(2000, 12, 3, 1), (400, 300, 8, 1), (600, 40, 1, 4), (400, 500, 2, 2), (24, 30_000, 3, 1)],
)
@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
def test_accepted_answers_are_within_the_tolerances(engine, batch, rows, features, degree):
    X, y = random_problems(np.random.default_rng(rows), batch, rows, features)
    result = gpulsq.fit(X, y, degree=degree, engine=engine)
    # Double-double is itself checked against mpmath, in test_accuracy.py.
    want = gpulsq.fit(X, y, degree=degree, method="extended")
    powers = (X[..., None] ** np.arange(1, degree + 1)).reshape(batch, rows, -1)
    scale = powers.std(1)
    reference = np.maximum(np.linalg.norm(want.coef * scale, axis=1), y.std(1))
    error = np.linalg.norm((result.coef - want.coef) * scale, axis=1) / reference
    assert 0 < error.max() < 1e-11
    np.testing.assert_allclose(result.rss, want.rss, rtol=1e-8)
    np.testing.assert_allclose(result.stderr, want.stderr, rtol=1e-8)


@pytest.mark.parametrize(("rows", "features", "degree"), [(12, 3, 1), (30, 1, 4), (270, 2, 2)])
@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
def test_answers_that_are_barely_accepted_agree_with_mpmath(engine, rows, features, degree):
    X, y = random_problems(np.random.default_rng(degree), 300, rows, features)
    options = {"degree": degree, "engine": engine}
    quick = gpulsq.fit(X, y, method="cholesky", **options)
    result = gpulsq.fit(X, y, **options)
    accepted = np.flatnonzero((quick.params == result.params).all(1))
    assert 10 < len(accepted) < 290
    powers = (X[..., None] ** np.arange(1, degree + 1)).reshape(300, rows, -1)
    by_condition = accepted[np.argsort(result.cond[accepted])]
    by_closeness = accepted[np.argsort(result.r2[accepted])]
    for problem in {*by_condition[-6:], *by_closeness[-6:]}:
        want, scale = exact(X[problem], y[problem], degree=degree), powers[problem].std(0)
        reference = max(np.linalg.norm(want.params[1:] * scale), y[problem].std())
        assert np.linalg.norm((result.coef[problem] - want.params[1:]) * scale) < 1e-11 * reference
        np.testing.assert_allclose(result.rss[problem], want.rss, rtol=1e-8)
        np.testing.assert_allclose(result.stderr[problem], want.stderr, rtol=1e-8)


@pytest.mark.parametrize("shape", [(20_000, 8), (5000, 60), (50, 400, 4)])
def test_correlated_data_with_a_close_fit_stays_on_the_fast_path(engine, shape):
    rng = np.random.default_rng(0)
    X = 100 + 3 * rng.normal(size=(*shape[:-1], 1)) + rng.normal(size=shape)  # correlation 0.9
    signal = X @ rng.normal(size=shape[-1])
    y = signal + 0.004 * signal.std() * rng.normal(size=shape[:-1])
    result = gpulsq.fit(X, y, engine=engine)
    assert np.all(1 - result.r2 < 3e-5) and result.method == "cholesky"


def test_a_constant_target_needs_no_second_look(engine):
    X = np.random.default_rng(0).normal(size=(64, 300, 2))
    result = gpulsq.fit(X, np.zeros((64, 300)), engine=engine)
    assert result.method == "cholesky" and not result.params.any() and not result.rss.any()


@pytest.mark.parametrize("counts", [[4000] * 8, [15_000, *[160] * 7], [250_000] * 8])
def test_repeated_rows_whose_roundings_add_up(engine, counts):
    for seed in range(12):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=8)
        X = np.c_[x, x + 10 ** rng.uniform(-2, -1) * rng.normal(size=8)]
        y = X.sum(1) + 10 ** rng.uniform(-3.5, -2) * rng.normal(size=8)
        want = exact(X, y, weights=counts)
        result = gpulsq.fit(np.repeat(X, counts, 0), np.repeat(y, counts), engine=engine)
        np.testing.assert_allclose(result.coef, want.params[1:], atol=2e-11)
        np.testing.assert_allclose(result.rss, want.rss, rtol=1e-8)


def test_underflow_does_not_pass_for_a_constant_target(engine):
    X = np.random.default_rng(0).normal(size=(20, 300, 2))
    result = gpulsq.fit(X, X @ [1e-200, 2e-200], weights=np.full(300, 1e-130), engine=engine)
    np.testing.assert_allclose(result.coef[-1], [1e-200, 2e-200], rtol=1e-12)
