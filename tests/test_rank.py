"""Singular and underdetermined problems."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq
from gpulsq import RankWarning, Status

WAYS = [
    {"engine": "kernel"},
    *({"method": m} for m in ("auto", "cholesky", "lu", "qr", "extended")),
]


@pytest.fixture(params=WAYS, ids=lambda way: next(iter(way.values())))
def way(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(11)


def deficient(*arguments, match=None, **options):
    with pytest.warns(RankWarning, match=match) as caught:
        result = gpulsq.fit(*arguments, **options)
    assert len(caught) == 1 and caught[0].filename == __file__
    return result


def least_norm(X, y):
    return np.linalg.pinv(X - X.mean(0), rcond=1e-10) @ y


@pytest.mark.parametrize("rows", [40, 200_000])
def test_all_levels_of_a_category(way, rng, rows):
    X = np.c_[rng.normal(size=rows), np.eye(4)[np.arange(rows) % 4]]
    y = X @ [2, 1, 3, 5, 8] + rng.normal(size=rows)
    result = deficient(X, y, match="'x4' depends on 'x1', 'x2', 'x3'", **way)
    assert (result.rank, result.dof, result.status) == (5, rows - 5, Status.RANK_DEFICIENT)
    assert_allclose(result.coef, least_norm(X, y), atol=1e-9)
    assert_allclose(result.stderr[1], gpulsq.fit(X[:, :4], y).stderr[1], rtol=1e-9)
    assert_array_equal(np.isnan(result.stderr), [True, False, True, True, True, True])
    assert result.cond == np.inf


@pytest.mark.parametrize(("rows", "columns"), [(1, 2), (4, 9), (30, 100)])
def test_fewer_rows_than_columns(way, rng, rows, columns):
    X, y = rng.normal(size=(rows, columns)) * rng.uniform(0.1, 10, columns), rng.normal(size=rows)
    result = deficient(X, y, **way)
    assert result.rank == rows
    assert_allclose(result.coef, least_norm(X, y), atol=1e-7)
    assert_allclose(result.predict(X), y, atol=1e-7)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_a_sum_of_rounded_columns_is_dependent(way, rng, dtype, order):
    start, length = rng.uniform(1e5, 2e5, 5000), rng.uniform(1, 100, 5000)
    X = np.c_[np.c_[start, start + length, length][:, order], rng.normal(size=5000)].astype(dtype)
    result = deficient(X, length + X[:, 3] + rng.normal(size=5000), **way)
    assert result.rank == 4
    assert np.abs(result.coef).max() < 2 and np.isfinite(result.stderr[4])


@pytest.mark.parametrize("method", ["auto", "qr"])
@pytest.mark.parametrize("rows", [50, 100_000])
def test_nearly_dependent_columns_keep_their_rank(rng, method, rows):
    x = rng.normal(size=rows)
    X = np.c_[x, x + 1e-12 * rng.normal(size=rows)] * [1e-20, 1e20]
    assert gpulsq.fit(X, x, method=method).rank == 3


def test_least_norm_is_in_the_users_units(way, rng):
    x, other = rng.normal(size=(2, 60))
    result = deficient(np.c_[x, 1e-30 * other, 1000 * x], 7 * x + other, **way)
    assert_allclose(result.coef, [7 / 1000001, 1e30, 7000 / 1000001], rtol=1e-7)


def test_a_polynomial_needs_enough_distinct_points(way):
    x = np.tile([2000.0, 2001.0, 2003.0], 30)
    result = deficient(x, np.sin(x), degree=4, **way)
    assert result.rank == 3
    assert_allclose(result.predict(x), np.sin(x), atol=1e-7)


def test_high_degree_on_float32_years_is_not_singular(rng):
    x = np.linspace(1990, 2020, 300, dtype="f4")
    assert gpulsq.fit(x, rng.normal(size=300), degree=10).rank == 11


@pytest.mark.parametrize("constant", [0.0, 0.1, 1e200])
def test_a_constant_column_spoils_only_its_own_problem(way, rng, constant):
    X, y = rng.normal(size=(30, 12, 2)), rng.normal(size=(30, 12))
    healthy = gpulsq.fit(X, y, **way)
    X[7, :, 0] = constant
    result = deficient(X, y, match="1 of 30 problems.*'x0' is constant.*intercept=False", **way)
    others = np.arange(30) != 7
    assert_array_equal(result.rank, 2 + others)
    assert_array_equal(result.params[others], healthy.params[others])
    assert_allclose(result.params[7], np.insert(exact(X[7, :, 1], y[7]).params, 1, 0), atol=1e-12)


@pytest.mark.parametrize("method", ["auto", "qr"])
def test_the_rss_is_that_of_the_coefficients_returned(rng, method):
    start, length = 1e5 * rng.uniform(1, 2, 500), rng.uniform(0, 5, 500)
    X = np.c_[start, start + length, length].astype("f4")
    y = 3 * length + 0.01 * rng.normal(size=500)
    result = deficient(X, y, method=method)
    assert_allclose(result.rss, np.sum((result.predict(X) - y) ** 2), rtol=1e-6)


def test_a_small_ridge_shares_duplicated_columns_evenly(rng):
    X = rng.normal(size=(300, 60))
    X[:, 0] = X[:, 1] = 1e6 * X[:, 0]
    coef = gpulsq.fit(X, 1e-6 * X[:, 0] + rng.normal(size=300), ridge=1e-3).coef
    assert_allclose(coef[0], coef[1], rtol=1e-10)


@pytest.mark.parametrize("engine", ["array", "kernel"])
def test_many_targets_on_a_singular_design(rng, engine):
    X = np.c_[np.arange(36.0), np.eye(4)[np.arange(36) % 4]]
    Y = rng.normal(size=(36, 5000))
    result = deficient(X, Y, match="5,000 of 5,000", engine=engine)
    assert_allclose(result.coef, least_norm(X, Y).T, atol=1e-13)
    assert_allclose(result.rss, np.sum((result.predict(X) - Y) ** 2, axis=0), rtol=1e-12)


@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
@pytest.mark.parametrize(
    "trouble",
    ["exact", "collinear", "dependent", "all levels", "rare levels", "chain", "powers", "empty"],
)
def test_tall_and_wide_problems_keep_the_digits_of_qr(monkeypatch, trouble):
    from gpulsq.solve.stages import qr

    rng, found, summarise = np.random.default_rng(0), [], qr.preconditioned_summary
    monkeypatch.setattr(
        qr, "preconditioned_summary", lambda *on: found.append(summarise(*on)) or found[-1]
    )
    X = rng.normal(5, 1, (9000, 60))
    if trouble in ("collinear", "empty"):
        X[:, 20], X[:, 40] = X[:, 3] + 1e-7 * X[:, 20], X[:, 40] * (trouble != "empty")
    elif trouble == "dependent":
        X[:, 20] = X[:, 3] - X[:, 7]
    elif trouble.endswith("levels"):
        shares = np.r_[np.ones(5), np.full(15, 1 if trouble == "all levels" else 0.002)]
        X[:, 10:30] = np.eye(20)[rng.choice(20, 9000, p=shares / shares.sum())]
    elif trouble == "chain":
        X[:, :12] = rng.uniform(0, 1, (9000, 1)) ** np.arange(1, 13)
    elif trouble == "powers":
        X[:, 10:17] = np.linspace(1, 2, 9000)[:, None] ** np.arange(1, 8)
    noise = {"exact": 1e-9, "powers": 1e-3}.get(trouble, 1)
    y = X @ rng.normal(size=60) + rng.normal(size=9000) * noise
    result, householder, want = (gpulsq.fit(X, y, method=m) for m in ("auto", "qr", "extended"))
    assert (found[-1] is None) == (trouble in ("rare levels", "chain", "powers"))
    assert result.rank == want.rank
    for name, floor in (("coef", 1e-11), ("stderr", 1e-8), ("rss", 1e-8)):
        ours, theirs = (
            np.nanmax(abs(getattr(fit, name) - getattr(want, name)))
            for fit in (result, householder)
        )
        assert ours < max(10 * theirs, floor * np.nanmax(abs(getattr(want, name))))
