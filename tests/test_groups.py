"""A grouped fit equals a separate fit of each group, whatever the labels."""

import datetime
import decimal
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from harness import ENGINES, host, on_eager_routes
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq
from gpulsq import Status


def messy_table(rng, rows, degree):
    """Two features and their targets, with some of what real tables have."""

    def sometimes():
        return rng.random() < 0.4

    def stretch():
        start = rng.integers(rows)
        return slice(start, start + rng.integers(1, rows // 2 + 2))

    X = rng.normal(size=(rows, 2))
    if sometimes():
        X[:, 0] = np.arange(rows) + rng.integers(2) * 1e6
    if sometimes():  # singular
        X[stretch(), 1] = rng.choice([0.0, 2.5])
    noise = rng.normal(size=(rows, rng.choice([1, 3])))
    if sometimes():  # exact
        noise[stretch()] = 0
    Y = 1 + (X - X[0]) @ [[0.5], [-2]] + noise
    weights = None
    if sometimes():
        weights = rng.choice([0, 0.25, 1, 3, 40], size=Y.shape if sometimes() else rows)
    options = {"degree": degree, "intercept": rng.random() < 0.8, "missing": "raise"}
    if sometimes():
        options["missing"] = "drop"
        X[rng.random(X.shape) < 0.03] = Y[rng.random(Y.shape) < 0.1] = Y[stretch(), 0] = np.nan
    if rng.random() < 0.15:
        options["ridge"] = 0.5
    return SimpleNamespace(X=X, Y=Y, weights=weights, options=options)


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=gpulsq.RankWarning):
        return function(*arguments, **options)


def assert_fits_rows(fit, at, table, rows, min_rows=None):
    """Entry `at` of `fit` is what the most careful method gives for `rows` alone."""
    X, Y, ridge = table.X[rows], table.Y[rows], "ridge" in table.options
    weights = None if table.weights is None else table.weights[rows]
    # With a row to drop, `fit` does not solve wide data, and so has the same default `min_rows`.
    padded = np.r_[X, [[np.nan] * 2]], np.r_[Y, Y[:1]]
    weights = None if weights is None else np.r_[weights, np.ones_like(weights[:1])]
    options = table.options | {"missing": "drop", "min_rows": min_rows, "method": "extended"}
    alone = quietly(gpulsq.fit, *padded, weights=weights, **options)
    for name in ("status", "nobs", "rank", "dof"):
        assert_array_equal(getattr(fit, name)[at], getattr(alone, name), err_msg=f"{name} at {at}")
    assert_array_equal(np.isnan(fit.params[at]), np.isnan(alone.params))
    for j in np.flatnonzero(alone.status < Status.TOO_FEW_ROWS):
        size = np.sqrt(np.nansum(Y[:, j] ** 2))
        assert_allclose(fit.rss[at][j] ** 0.5, alone.rss[j] ** 0.5, rtol=1e-8, atol=1e-13 * size)
        if alone.status[j] == Status.OK or table.options["degree"] == 1:
            tolerance = 1e-9 * np.abs(alone.params[j]).max()
            assert_allclose(fit.params[at][j], alone.params[j], rtol=1e-7, atol=tolerance)
        if not ridge and alone.rss[j] > (1e-6 * size) ** 2:
            assert_allclose(fit.stderr[at][j], alone.stderr[j], rtol=1e-7)
            assert_allclose(fit.aic[at][j], alone.aic[j], rtol=1e-7)
            assert_allclose(fit.r2[at][j], alone.r2[j], atol=1e-8)


@pytest.mark.parametrize("engine", ENGINES)
@given(
    seed=st.integers(0, 2**32),
    sizes=st.lists(st.sampled_from([1, 2, 3, 5, 8, 30, 300]), min_size=1, max_size=5),
    shuffled=st.booleans(),
    degree=st.sampled_from([1, 2]),
)
def test_groups_equal_separate_fits(engine, seed, sizes, shuffled, degree):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    labels = rng.permutation(labels) if shuffled else labels
    table = messy_table(rng, len(labels), degree)
    options = {"weights": table.weights, "engine": engine, **table.options}
    fit = quietly(gpulsq.fit_groups, table.X, table.Y, 3 * labels - 4, **options)
    assert_array_equal(fit.groups, 3 * np.arange(len(sizes)) - 4)
    for group in range(len(sizes)):
        assert_fits_rows(fit, group, table, labels == group)


def scatter(rows):
    """Easy enough to need no second solve, for which eager JAX would compile a long time."""
    return np.cos(2.0 * np.arange(rows)), 1 + np.sin(np.arange(rows) ** 2)


def line(rows):
    x = np.sqrt(np.arange(rows))
    return x, 3 - x + np.cos(np.arange(rows))


@on_eager_routes
def test_every_route_fits_groups(route):
    labels = np.array([7, 2] * 4)
    x, y = scatter(8)
    fit = gpulsq.fit_groups(*map(route.array, (x, y, labels)), engine=route.engine)
    assert type(fit.coef) is type(route.array(x))
    assert_array_equal(fit.groups, [2, 7])
    assert_allclose(host(fit.params)[1], exact(x[::2], y[::2]).params, rtol=1e-11)
    predicted = fit.predict(route.array(x), groups=labels)
    assert_allclose(host(predicted)[1::2], exact(x[1::2], y[1::2]).fitted, rtol=1e-11)


@pytest.mark.parametrize("backend", ["numpy", "cupy"])
@pytest.mark.parametrize("engine", ENGINES)
def test_undersized_and_singular_groups_leave_the_others_alone(engine, backend, cupy):
    labels = np.array([7, 2, 9] * 5 + [4])
    x, y = line(16)
    x[labels == 9] = 1.5
    with pytest.warns(gpulsq.RankWarning, match="1 of 4 problems") as caught:
        fit = gpulsq.fit_groups(x, y, labels, backend=backend, engine=engine)
    assert len(caught) == 1
    assert_array_equal(fit.status, [0, Status.TOO_FEW_ROWS, 0, Status.RANK_DEFICIENT])
    assert_allclose(fit.params[2], exact(x[labels == 7], y[labels == 7]).params, rtol=1e-11)


@pytest.mark.parametrize("engine", ENGINES)
def test_one_giant_group_among_many_tiny_ones(engine):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.r_[np.repeat(np.arange(5000), 4), np.full(200_000, 2500)])
    X = rng.normal(size=(len(labels), 2))
    y = labels + X @ [1, 2] + rng.normal(size=len(labels))
    fit = gpulsq.fit_groups(X, y, labels, engine=engine)
    assert_array_equal(fit.nobs, np.bincount(labels))
    for group in (0, 2499, 2500, 2501, 4999):
        alone = gpulsq.fit(X[labels == group], y[labels == group], method="qr")
        assert_allclose([fit.params[group], fit.stderr[group]], [alone.params, alone.stderr], 1e-8)


CODES = np.array([2, 0, 1, 1, 0, 2] * 3)
WORDS = np.array(["Köln", "Oslo", "Århus"])[CODES]
DAYS = np.datetime64("2031-12-30") + CODES
LABELS = {
    "list": WORDS.tolist(),
    "text": WORDS,
    "bytes": np.array([b"a", b"b", b"c"])[CODES],
    "variable-width text": WORDS.astype(np.dtypes.StringDType(na_object=None)),
    "floats": CODES / 4 - 0.25,
    "extreme integers": np.array([-(2**63), 0, 2**63 - 1])[CODES],
    "unsigned": CODES.astype("u8") + np.uint64(2**63),
    "small integers": np.array([-128, 0, 127], "i1")[CODES],
    "big-endian": (CODES * 255).astype(">i4"),
    "long decimals": pl.Series([decimal.Decimal(10**25 + code) for code in CODES.tolist()]),
    "clock times": [datetime.time(9, code) for code in CODES],
    "days": DAYS,
    "dates": DAYS.astype(datetime.date).tolist(),
    "pandas text": pd.Series(WORDS),
    "pandas categorical": pd.Categorical(WORDS, categories=["unused", *np.unique(WORDS)]),
    "pandas bins": pd.cut(CODES, 3),
    "pandas periods": pd.DatetimeIndex(DAYS).to_period("D"),
    "pandas zoned times": pd.DatetimeIndex(DAYS, tz="Asia/Tokyo"),
    "polars categorical": pl.Series(WORDS).cast(pl.Categorical),
    "polars dates": pl.Series(DAYS),
    "arrow dictionary": pa.array(WORDS).dictionary_encode(),
    "tuple of keys": (CODES // 2, WORDS),
    "list of tuples": list(zip(CODES // 2, WORDS, strict=True)),
    "matrix of keys": np.column_stack([CODES // 2, CODES % 2]),
    "pandas keys": pd.DataFrame({"day": DAYS, "city": WORDS}),
    "polars keys": pl.DataFrame({"late": CODES == 2, "city": WORDS}),
}


@pytest.mark.parametrize("kind", LABELS)
def test_any_kind_of_label_sorts_and_predicts(kind):
    x, y = line(len(CODES))
    fit = gpulsq.fit_groups(x, y, LABELS[kind])
    expected = gpulsq.fit_groups(x, y, CODES)
    assert_array_equal(fit.params, expected.params)
    assert_array_equal(fit.predict(x, groups=LABELS[kind]), expected.predict(x, groups=CODES))
    assert_allclose(fit.predict(x[:3], groups=fit.groups), np.diag(expected.predict(x[:3])))
    assert len(fit.to_frame("pandas")) == 3


@pytest.mark.parametrize(
    "labels",
    [
        [*WORDS[:4].tolist(), np.nan, *WORDS[5:].tolist()],
        np.where(np.arange(18) == 4, np.nan, CODES),
        np.where(np.arange(18) == 4, np.datetime64("NaT"), DAYS),
        pd.Series(CODES, dtype="Int64").mask(np.arange(18) == 4),
        pd.Series(WORDS, dtype="category").mask(np.arange(18) == 4),
        pl.Series(WORDS).scatter(4, None),
        (CODES, pa.array(WORDS, mask=np.arange(18) == 4)),
    ],
)
def test_a_null_label_follows_missing(labels):
    x, y = line(18)
    with pytest.raises(ValueError, match=r'groups\[4\].*missing="drop"'):
        gpulsq.fit_groups(x, y, labels)
    expected = gpulsq.fit_groups(*(np.delete(a, 4) for a in (x, y, CODES)))
    assert_allclose(gpulsq.fit_groups(x, y, labels, missing="drop").params, expected.params)


def test_key_columns_are_matched_by_name():
    x, y = line(18)
    keys = LABELS["pandas keys"]
    fit = gpulsq.fit_groups(x, y, keys)
    assert fit.groups.dtype.names == ("day", "city")
    assert_array_equal(fit.predict(x, groups=keys[["city", "day"]]), fit.predict(x, groups=keys))


def test_an_unseen_label_is_refused():
    fit = gpulsq.fit_groups(*line(18), WORDS)
    with pytest.raises(ValueError, match=r"not seen.*Bern"):
        fit.predict([1.0, 2.0], groups=["Oslo", "Bern"])


def test_no_new_rows_give_no_predictions():
    assert gpulsq.fit_groups(*line(18), WORDS).predict([], groups=[]).shape == (0,)
