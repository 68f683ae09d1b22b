"""Empty, constant and dependent columns are settled early, with the answer of the last stages."""

import numpy as np
import pytest
from harness import ENGINES, host, on_quick_routes, stages_run
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq
from gpulsq import Status

pytestmark = pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(12)


def assert_same(found, expected, new_rows, rtol=1e-9):
    """In all that depends on the factor's null vectors, too."""
    for name in ("status", "rank", "nobs"):
        assert_array_equal(host(getattr(found, name)), getattr(expected, name), name)
    for name in ("params", "stderr", "rss", "r2"):
        assert_allclose(
            host(getattr(found, name)), getattr(expected, name), rtol, 1e-11, err_msg=name
        )
    assert_allclose(host(found.interval(new_rows)[0]), expected.interval(new_rows)[0], rtol, 1e-10)


@on_quick_routes(jitted=False)
@pytest.mark.parametrize("options", [{}, {"degree": 2}, {"ridge": 0.5}], ids=str)
def test_empty_and_constant_columns_need_no_second_stage(route, rng, options):
    X, y, weights = rng.normal(size=(4, 40, 3)), rng.normal(size=(4, 40)), rng.uniform(1, 2, 40)
    X[0, :, 1], X[1, :, 0], X[2, :, 1:] = 0.0, 0.1, [1e9 / 7, 0.0]
    result = route.fit(X, y, weights=weights, **options)
    assert result.method == "cholesky"
    kept = exact(X[2, :, 0], y[2], weights=weights, **options).params
    assert_allclose(host(result.params)[2], np.r_[kept, np.zeros(2 * (len(kept) - 1))], 1e-12)
    if "ridge" not in options:
        expected = gpulsq.fit(X, y, weights=weights, method="qr", **options)
        assert_same(result, expected, np.concatenate([X[:, :2], X[:, :2] + 1], axis=1))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("shape", [(9,), (5, 9), (3000,)])
@pytest.mark.parametrize("y_unit", [1.0, 1e-200])
def test_a_column_whose_squares_underflow_is_not_empty(engine, shape, y_unit):
    x = np.resize([0.0, -1.0, 1.0], shape)
    result = gpulsq.fit(x[..., None] * 1e-200, (2 * x + x**2) * y_unit, engine=engine)
    assert np.all(result.status == Status.OK)
    assert_allclose(result.coef, 2e200 * y_unit, rtol=1e-12)


def test_nor_is_it_in_a_stream_or_in_windows():
    x = np.resize([0.0, -1.0, 1.0], 150_000)
    x[:90_000] = 0.0
    X, y = np.c_[x * 1e-200, np.arange(len(x)) % 2], 2 * x + np.resize([1, 2, -3, 4], len(x)) / 1e3
    stream = gpulsq.Accumulator(engine="kernel")
    for start in range(0, len(x), 30_000):
        stream.update(X[start : start + 30_000], y[start : start + 30_000])
    assert_allclose(stream.result().coef[0], 2e200, rtol=1e-6)
    assert_allclose(gpulsq.fit_rolling(X, y, 12).coef[-1, 0], 2e200, rtol=1e-6)


@pytest.mark.parametrize("library", ["numpy", "cupy"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("intercept", [True, False])
def test_dependent_columns_are_settled_by_the_kernels(request, rng, library, dtype, intercept):
    xp = request.getfixturevalue("cupy") if library == "cupy" else np
    X, y = rng.normal(3, 1, (5, 24, 5)).astype(dtype), rng.normal(size=(5, 24))
    X[0, :, 2] = X[0, :, 0] - X[0, :, 1]
    X[1, :, 2:] = np.eye(3)[np.arange(24) % 3]
    X[2, :, 1], X[2, :, 3], X[2, :, 4] = 1024 * X[2, :, 0], 0.0, X[2, :, 0] + X[2, :, 2]
    X[3, :, 4] = X[3, :, 0] + 1e-3 * X[3, :, 4]
    options = {"intercept": intercept}
    result, stages = stages_run(
        lambda: gpulsq.fit(xp.asarray(X), xp.asarray(y), engine="kernel", **options)
    )
    assert {stage[0] for stage in stages} == {"FusedKernel"}
    expected = gpulsq.fit(X, y, engine="array", method="extended", **options)
    assert_array_equal(expected.rank, np.array([4, 5 - intercept, 2, 5, 5]) + intercept)
    assert_same(result, expected, np.concatenate([X[:, :2], X[:, :2] + 1], axis=1), rtol=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("seed", range(6))
def test_random_dependence_gives_the_solution_of_least_norm(engine, seed):
    rng = np.random.default_rng(seed)
    rank, rows = rng.integers(1, 5), rng.integers(3, 30)
    X = rng.integers(-9, 9, (rows, rank)) @ rng.integers(-2, 3, (rank, 6)) + rng.integers(0, 99, 6)
    y, centred = rng.normal(size=rows), X - X.mean(axis=0)
    result = gpulsq.fit(X, y, engine=engine)
    assert result.rank == 1 + np.linalg.matrix_rank(centred, 1e-9)
    assert_allclose(result.coef, np.linalg.pinv(centred, 1e-10) @ y, atol=1e-12)


def test_a_spoilt_shift_does_not_make_columns_dependent(rng):
    X, weights = rng.normal(size=(8, 200, 2)), np.full(200, 1e-90)
    weights[7:12] = 1  # no sample of spread-out rows meets these
    X[:, weights < 1] = 1e20
    result = gpulsq.fit(X, rng.normal(size=(8, 200)), weights=weights, engine="kernel")
    assert (result.rank == 3).all()


@pytest.mark.parametrize("window", [20, 400])
def test_a_rare_dummy_in_windows(rng, window):
    X = np.c_[rng.normal(size=1500), np.arange(1500) % 600 == 450, np.arange(1500) > 900]
    y = rng.normal(size=1500)
    result = gpulsq.fit_rolling(X, y, window, engine="kernel")
    assert result.method == "cholesky"
    assert_same(result, gpulsq.fit_rolling(X, y, window, method="qr"), X[:, None])


def test_a_pixel_seen_in_one_season(rng):
    years = 2000 + np.arange(240) / 12
    X, cube = (
        np.c_[years, np.sin(2 * np.pi * years), np.cos(2 * np.pi * years)],
        rng.normal(size=(240, 300)),
    )
    cube[np.arange(240) % 12 != 0, :100] = np.nan
    cube[np.arange(240) % 12 > 1, 100:200] = np.nan
    result, stages = stages_run(lambda: gpulsq.fit(X, cube, missing="drop", engine="kernel"))
    assert {stage[0] for stage in stages} == {"SharedDesign", "FusedKernel"}
    assert_array_equal(result.rank, np.repeat([2, 3, 4], 100))
    assert_same(result, gpulsq.fit(X, cube, missing="drop", method="qr"), X[:3], rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"cov": "HC1"}, {"degree": 2}], ids=str)
@pytest.mark.parametrize("engine", ["array", "kernel"])
def test_groups_with_too_few_rows_are_not_stored(monkeypatch, rng, options, engine):
    labels = rng.permutation(np.r_[np.arange(300), np.arange(40), np.repeat([7, 150, 299], 40)])
    X, y = rng.normal(size=(len(labels), 8)), rng.normal(size=(len(labels), 2))
    X[labels == 9, 1:], y[rng.random(y.shape) < 0.1] = 0.0, np.nan
    y[labels == 9] = [[1.0], [2.0]]
    options = {"missing": "drop", "engine": engine, **options}
    expected = gpulsq.fit_groups(X, y, labels, **options)
    monkeypatch.setattr("gpulsq.solve.census.FACTOR_VALUES", 0)
    result = gpulsq.fit_groups(X, y, labels, **options)
    assert len(result._state.solution.designs.factor) < 40
    assert_same(result, expected, X[:3])
    assert_allclose(result.predict(X, groups=labels), expected.predict(X, groups=labels))
    assert result.to_frame().equals(expected.to_frame()) and repr(result) == repr(expected)
    assert repr(result.problem_at(301)) == repr(expected.problem_at(301))
    X[np.flatnonzero(labels == 200)[0], 3] = np.inf
    with pytest.raises(ValueError, match="infinite"):
        gpulsq.fit_groups(X, y, labels, **options)


@pytest.mark.parametrize("library", ["numpy", "cupy"])
@pytest.mark.parametrize("options", [{}, {"interactions": True}, {"intercept": False}], ids=str)
def test_the_square_of_a_dummy_is_settled_by_the_kernels(request, rng, library, options):
    xp = request.getfixturevalue("cupy") if library == "cupy" else np
    X, y, weights = rng.normal(size=(3, 70, 2)), rng.normal(size=(3, 70)), rng.uniform(0, 1, 70)
    X[0, :, 0], X[1, :, 1] = X[0, :, 0] > 0.5, 30 * (np.arange(70) % 2)
    X[1] += 1990 * options.get("intercept", True)
    options = {"degree": 2, "weights": weights, **options}
    result, stages = stages_run(lambda: gpulsq.fit(xp.asarray(X), y, engine="kernel", **options))
    assert {stage[0] for stage in stages} == {"FusedKernel"}
    expected = gpulsq.fit(X, y, engine="array", method="extended", **options)
    assert_same(result, expected, np.concatenate([X[:, :2], X[:, :2] + 0.25], axis=1), rtol=1e-7)


def test_a_large_step_along_a_null_vector_keeps_the_mean(rng):
    X, y = rng.normal(size=(20, 50, 4)), rng.normal(size=(20, 50))
    X[..., 1], X[..., 3] = X[..., 0] + 1e-5 * X[..., 1], X[..., 0] - X[..., 2]
    X = X.astype("f4")
    result, expected = (gpulsq.fit(X, y, engine=engine) for engine in ("kernel", "array"))
    assert_allclose(result.predict(X), expected.predict(X), atol=1e-9)
