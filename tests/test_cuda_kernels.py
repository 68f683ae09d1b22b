"""Each CUDA kernel, and the code that launches it, agrees with the oracle and the CPU kernels."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from harness import host
from oracle import exact

import gpulsq
from gpulsq import Status
from gpulsq.inputs.data import Data
from gpulsq.kernels.cuda import compiler
from gpulsq.libraries import NUMPY, BackendError
from gpulsq.numerics.trees import put_all, tree_map
from gpulsq.sources.batch import Batch
from gpulsq.terms.polynomial import polynomial_of

FUSED = {"fit_in_registers"}
STEPS = {"find_shifts", "solve_in_teams"}
MATRIX, TILE = STEPS | {"sum_by_matrix"}, STEPS | {"sum_by_tile"}


class Gpu:
    """Plans as for a tiny card, so that small data takes every route; `ran` names the kernels."""

    def __init__(self, cupy, monkeypatch):
        from gpulsq.kernels.cuda import launch, plan

        self.cupy, self.kernels, self.ran = cupy, launch.CUDA_KERNELS, set()
        self.card, load = plan.card_at()._replace(processors=1, double_cost=2), compiler.load
        if not self.card.has_matrix:
            pytest.skip("needs compute capability 8.0")

        def noting(factory, specialisation):
            self.ran.add(factory.__name__)
            return load(factory, specialisation)

        monkeypatch.setattr(compiler, "load", noting)
        monkeypatch.setattr(plan, "card_at", lambda device=None: self.card)
        monkeypatch.setattr(plan, "THREADS_PER_PROCESSOR", 64)
        monkeypatch.setattr(plan, "LANE_ROWS", 16)
        monkeypatch.setattr(launch, "BLOCK", 32)

    def slow_float64(self):
        self.card = self.card._replace(double_cost=64)

    def agrees(self, call, *arguments, **options):
        """The GPU's fit, once every statistic has been found equal to the CPU kernels'."""
        fit = call(*arguments, backend="cupy", engine="kernel", **options)
        expected = call(*arguments, backend="numpy", engine="kernel", **options)
        names = ["params", "rss", "r2", "nobs", "status"]
        for name in names if options.get("ridge") else [*names, "stderr", "aic"]:
            found, wanted = getattr(fit, name), getattr(expected, name)
            tolerance = 1e-6 if wanted.dtype == np.float32 else 1e-9
            np.testing.assert_allclose(found, wanted, tolerance, tolerance / 100, err_msg=name)
        return fit


@pytest.fixture
def gpu(cupy, monkeypatch):
    return Gpu(cupy, monkeypatch)


def sample(*shape, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(0.5, 1, shape)
    return X, X.sum(axis=-1) + rng.normal(3, 1, shape[:-1])


def with_gaps(values, share):
    return np.where(np.random.default_rng(1).random(values.shape) < share, np.nan, values)


def assert_exact(fit, X, y, index=(), **options):
    truth = exact(X, y, **options)
    scale = abs(truth.params).max()
    np.testing.assert_allclose(host(fit.params)[index], truth.params, rtol=0, atol=1e-11 * scale)
    np.testing.assert_allclose(host(fit.stderr)[index], truth.stderr, rtol=1e-8)


ROUTES = {
    "1 lane": ((5, 8, 2), {}, FUSED),
    "4 lanes": ((3, 43, 3), {}, FUSED),
    "a warp": ((2, 135, 2), {"degree": 2}, FUSED),
    "interactions": ((2, 29, 2), {"degree": 2, "interactions": True}, FUSED),
    "pieces": ((2, 530, 1), {}, STEPS | {"sum_in_registers", "add_pieces"}),
    "matrix": ((2, 45, 11), {}, MATRIX),
    "matrix tile": ((2, 70, 4), {"degree": 3}, TILE),
    "tile": ((2, 45, 12), {}, TILE),
}


@pytest.fixture(params=ROUTES)
def case(request, gpu):
    if request.param == "tile":
        gpu.slow_float64()
    shape, options, kernels = ROUTES[request.param]
    return *sample(*shape), options, kernels


def test_each_route_is_exact(gpu, case):
    X, y, options, kernels = case
    fit = gpu.agrees(gpulsq.fit, X, y, **options)
    assert (gpu.ran, fit.method) == (kernels, "cholesky")
    assert_exact(fit, X[1], y[1], 1, **options)


def test_each_route_weighs_and_drops_rows_without_an_intercept(gpu, case):
    X, y, options, kernels = case
    weights = np.random.default_rng(0).random(y.shape)
    X[0, 0, -1] = y[1, 2] = weights[1, 0] = np.nan
    X[1, 3], weights[1, 3] = 1e300, 0
    options = options | {"weights": weights, "missing": "drop", "intercept": False}
    fit = gpu.agrees(gpulsq.fit, X, y, **options)
    assert (gpu.ran, fit.method) == (kernels, "cholesky")


def test_each_route_finds_infinity_in_a_dropped_row(gpu, case):
    X, y, options, _ = case
    X[-1, 0, -1], y[-1, 0] = np.inf, np.nan
    with pytest.raises(ValueError, match="inf"):
        gpulsq.fit(X, y, backend="cupy", engine="kernel", missing="drop", **options)


@pytest.mark.parametrize(
    ("argument", "value"), [("y", np.nan), ("weights", -1), ("sigma", 0), ("sigma", np.inf)]
)
@pytest.mark.parametrize("method", ["auto", "extended"])
def test_invalid_values_are_refused(gpu, argument, value, method):
    X, y = sample(1, 9, 1)
    arguments = {"y": y} | {argument: np.ones_like(y)}
    arguments[argument][0, 8] = value
    with pytest.raises(ValueError, match=argument):
        gpulsq.fit(X, backend="cupy", engine="kernel", method=method, **arguments)


@pytest.mark.parametrize("features", [2, 11])
def test_ridge_and_several_targets(gpu, features):
    X, y = sample(2, 24, features)
    gpu.agrees(gpulsq.fit, X, np.stack([y, y[::-1]], axis=-1), ridge=0.7)


def test_the_widest_model_that_one_warp_sums(gpu):
    fit = gpu.agrees(gpulsq.fit, *sample(84, 64))
    assert (gpu.ran, fit.method) == (MATRIX, "cholesky")


def test_wider_models_go_to_the_matrix_library(gpu):
    X, y = sample(300, 65)
    fit = gpulsq.fit(X, y, weights=1 + abs(y), backend="cupy")
    assert (gpu.ran, fit.engine, fit.method) == (set(), "kernel", "cholesky")
    np.testing.assert_allclose(fit.params, gpulsq.fit(X, y, weights=1 + abs(y)).params, 1e-10)
    with pytest.raises(BackendError, match="at most 160 terms"):
        gpulsq.fit(*sample(300, 161), backend="cupy", engine="kernel")


@pytest.mark.parametrize("rows", [15, 40])
def test_each_target_of_a_cube_has_its_own_gaps_and_sigma(gpu, rows):
    rng = np.random.default_rng(0)
    cube, sigma = with_gaps(rng.normal(size=(rows, 35)), 0.2), rng.uniform(1, 2, (rows, 35))
    cube[:, 4] = np.nan
    fit = gpu.agrees(gpulsq.fit, sample(rows, 2)[0], cube, sigma=sigma, missing="drop")
    assert fit.status[4] == Status.TOO_FEW_ROWS


@pytest.mark.parametrize("features", [2, 11])
def test_the_shift_is_found_where_few_rows_are_usable(gpu, features):
    X, y = sample(2, 128, features)
    y[:, np.arange(128) % 4 != 3] = np.nan
    assert gpu.agrees(gpulsq.fit, X + 1e6, y, missing="drop").method == "cholesky"


@pytest.mark.parametrize("features", [2, 11])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_device_views_are_read_in_place(gpu, features, dtype):
    X, y = (a.astype(dtype) for a in sample(2, 60, features))
    on_device = gpu.cupy.asfortranarray(gpu.cupy.asarray(X))[::-1, ::-2, ::-1]
    y_on_device = gpu.cupy.asarray(y)[::-1, ::-2]
    assert gpu.kernels.holds(Data((on_device,), y_on_device[..., None], None, False, False))
    fit = gpulsq.fit(on_device, y_on_device, engine="kernel")
    truth = exact(X[0, ::-2, ::-1], y[0, ::-2])
    np.testing.assert_allclose(host(fit.params)[1], truth.params, 1e-6 if dtype == "f4" else 1e-10)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "?", "i8", "u8"])
def test_other_dtypes_on_the_device(gpu, dtype):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2 if dtype == "?" else 250, (2, 20, 1)).astype(dtype)
    X += X.dtype.type(2**60 if X.itemsize == 8 else 0)
    y = rng.normal(size=(2, 20))
    fit = gpulsq.fit(gpu.cupy.asarray(X), gpu.cupy.asarray(y), engine="kernel")
    np.testing.assert_allclose(host(fit.params)[0], exact(X[0], y[0]).params, rtol=1e-10)


def test_a_frame_with_exact_times(gpu):
    X, y = sample(40, 2)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(40) ** 2 * 1001, "ns")
    frame = pd.DataFrame({"a": X[:, 0].astype("f4"), "t": times, "b": X[:, 1] > 0})
    gpu.agrees(gpulsq.fit_groups, frame, y, np.arange(40) % 2)


@pytest.mark.parametrize("features", [1, 10])
def test_shuffled_groups_with_one_giant(gpu, monkeypatch, features):
    monkeypatch.setattr("gpulsq.kernels.cuda.plan.TILE_ROWS", 128)
    sizes = [1, 20, 14, 520 if features == 1 else 200, 15, 13]
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(6), sizes))
    X, y = sample(len(groups), features)
    fit = gpu.agrees(gpulsq.fit_groups, X, y, groups)
    assert "add_pieces" in gpu.ran
    assert_exact(fit, X[groups == 3], y[groups == 3], 3)


def test_only_the_failures_are_redone(gpu, monkeypatch):
    X, y = sample(3, 12, 2)
    targets = np.stack([y, y[::-1], y], axis=-1)
    targets[1, :, 2] = X[1] @ [1, 2] + 1e-7 * y[0]
    fit_in_kernels, sizes = gpu.kernels.fit, []

    def noting(task, problems, extended):
        sizes.append((problems.count, problems.width, extended))
        return fit_in_kernels(task, problems, extended)

    monkeypatch.setattr(gpu.kernels, "fit", noting)
    fit = gpu.agrees(gpulsq.fit, X, targets)
    assert sizes == [(3, 3, False), (1, 1, True)] and fit.method == "extended"
    assert_exact(fit, X[1], targets[1, :, 2], (1, 2))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((60, 1), {"degree": 7}),
        ((40, 2), {"degree": 2, "interactions": True, "intercept": False}),
        ((40, 19), {}),
    ],
)
def test_double_double_is_solved_to_thirteen_digits_by_the_kernels(
    gpu, monkeypatch, shape, options
):
    monkeypatch.setattr("gpulsq.solve.stages.rank_revealing.RankRevealing.solve", None)
    X, y = sample(*shape)
    X = X + (30 if options else 1e4 * X[:, :1])
    weights = np.random.default_rng(0).uniform(1, 9, len(y))
    arrays = map(gpu.cupy.asarray, (X, y))
    fit = gpulsq.fit(*arrays, weights=gpu.cupy.asarray(weights), method="extended", **options)
    truth = exact(X, y, weights=weights, **options)
    np.testing.assert_allclose(host(fit.params), truth.params, rtol=1e-13)
    np.testing.assert_allclose(host(fit.stderr), truth.stderr, rtol=1e-13)


@pytest.mark.parametrize("rows", [30, 300])
def test_a_problem_of_few_rows_has_thirteen_digits(gpu, rows):
    x = np.linspace(1e3, 1001, rows)
    y, weights = np.cos(3 * x), (np.arange(rows) % (rows // 30) == 0) * 1.0
    fit = gpulsq.fit(*map(gpu.cupy.asarray, (x, y)), weights=gpu.cupy.asarray(weights), degree=3)
    truth = exact(x[weights > 0], y[weights > 0], degree=3)
    assert fit.method == "extended"
    np.testing.assert_allclose(host(fit.params), truth.params, rtol=1e-13)
    np.testing.assert_allclose(host(fit.stderr), truth.stderr, rtol=1e-13)


@pytest.mark.parametrize("slow", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"cov": "HC1"},
        {"cov": "HC2", "degree": 2, "intercept": False},
        {"cov": "HC3", "missing": "drop", "weights": np.arange(45) % 4},
    ],
    ids=lambda options: options["cov"],
)
def test_robust_errors_are_summed_by_a_kernel(gpu, slow, options):
    if slow:
        gpu.slow_float64()
    X, y = sample(2, 45, 2)
    targets = np.stack([y, with_gaps(y[::-1], 0.1 * ("missing" in options))], axis=-1)
    gpu.agrees(gpulsq.fit, X, targets, **options)
    assert "sum_by_tile" in gpu.ran


@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
def test_errors_of_groups_that_are_dependent_or_too_short(gpu):
    X, y = sample(60, 3)
    X[:25, 2], groups = 2 * X[:25, 0], np.repeat([0, 1, 2], [25, 2, 33])
    for cov in ("classical", "HC3"):
        fit = gpulsq.fit_groups(gpu.cupy.asarray(X), gpu.cupy.asarray(y), groups, cov=cov)
        expected = gpulsq.fit_groups(X, y, groups, cov=cov)
        np.testing.assert_allclose(host(fit.pvalues), expected.pvalues, rtol=1e-8)


@pytest.mark.parametrize("options", [{}, {"sigma": 2.0}], ids=["t", "normal"])
def test_p_values_come_from_a_kernel(gpu, options):
    X, y = sample(3, 9, 2)
    fit = gpulsq.fit(gpu.cupy.asarray(X), gpu.cupy.asarray(y), **options)
    np.testing.assert_allclose(host(fit.pvalues), gpulsq.fit(X, y, **options).pvalues, rtol=1e-10)
    assert "find_pvalues" in gpu.ran


def test_a_column_that_gaps_leave_as_noise_is_dependent(gpu):
    years = 2000 + np.arange(72) / 12
    X, (_, y) = np.c_[years, np.sin(2 * np.pi * years)], sample(72, 1)
    with pytest.warns(gpulsq.RankWarning, match="1 of 2"):
        fit = gpu.agrees(
            gpulsq.fit, X, np.c_[y, np.where(np.arange(72) % 6, np.nan, y)], missing="drop"
        )
    assert fit.rank.tolist() == [3, 2]


@pytest.mark.parametrize(
    ("shape", "options"),
    [((3, 520, 1), {}), ((3, 260, 10), {}), ((3, 260, 10), {"method": "extended"})],
)
@pytest.mark.parametrize("room", [1, 6])
def test_the_scratch_is_bounded(gpu, monkeypatch, shape, options, room):
    from gpulsq.kernels.cuda import launch

    budget = room * launch.packed_size(shape[2] + 1) * (1 + bool(options))
    sum_pieces, sizes = launch._sum_pieces, []
    monkeypatch.setattr(launch, "SCRATCH_VALUES", budget)
    monkeypatch.setattr("gpulsq.kernels.cuda.plan.TILE_ROWS", 128)
    monkeypatch.setattr(
        launch, "_sum_pieces", lambda *a: sizes.append(a[-1][-1].out.size) or sum_pieces(*a)
    )
    gpu.agrees(gpulsq.fit, *sample(*shape), **options)
    assert sizes and max(sizes) <= budget


def test_pieces_are_added_over_several_levels(gpu):
    gpu.card = gpu.card._replace(processors=0)
    X, y = sample(33 * 32, 1)
    assert_exact(gpu.agrees(gpulsq.fit, X, np.repeat(y[:, None], 32, axis=1)), X, y, 31)


@pytest.mark.parametrize(
    ("model", "given"),
    [
        (polynomial_of(1, 2, False, False), "weights"),
        (polynomial_of(2, 1, False, True), None),
        (polynomial_of(2, 3, True, True), "sigma"),
        (polynomial_of(7, 1, False, True), None),
    ],
)
def test_double_double_sums_have_thirty_digits(gpu, model, given):
    from gpulsq.libraries.cupy import CUPY

    X, y = sample(1, 37, model.features)
    values = given and np.random.default_rng(0).uniform(1e5, 1e6, (1, 37, 1))
    problems = Batch(Data((1e9 * X,), np.stack([y, -y], -1), values, given == "sigma", False))
    basis = problems.scaling(NUMPY, model)
    loaded = replace(problems, data=gpu.kernels.load(problems.data))
    sums = tree_map(host, gpu.kernels.sums(model, loaded, put_all(CUPY, basis), True))

    fractions, exponents = np.vectorize(Fraction), basis.exponents()
    scale = fractions(2.0 ** -exponents.x[0].astype(float))
    u, x = (
        (fractions(1e9 * X[0]) - fractions(basis.shift[0])) * scale,
        fractions(1e9 * X[0]) * scale,
    )
    leading = u if model.intercept else x
    columns = [leading[:, t[:1]].prod(axis=1) * u[:, t[1:]].prod(axis=1) for t in model.monomials]
    target = (fractions(-y[0]) - Fraction(basis.y_shift[0, 1])) / 2 ** int(exponents.y[0, 1])
    weights = 1 if given is None else fractions(values[0]) ** (-2 if given == "sigma" else 1)
    columns = np.stack([*columns, target], axis=1)
    truth = columns.T @ (columns * weights) / Fraction(4) ** int(exponents.root[0])
    norms = np.sqrt(np.diag(truth).astype(float))
    for found, part in [(sums.gram[0], np.s_[:-1, :-1]), (sums.cross[0, :, 1], np.s_[:-1, -1])]:
        error = fractions(found.high) + fractions(found.low) - truth[part]
        assert abs(error.astype(float) / np.outer(norms, norms)[part]).max() < 1e-30


@pytest.mark.parametrize("window", [7, 16, 41, None])
def test_windows(gpu, window):
    X, y = sample(100, 2)
    y[20] = 1e9
    fit = gpu.agrees(gpulsq.fit_rolling, X, y, window, min_rows=5)
    assert ("fit_windows" in gpu.ran) == (window not in (7, 16))  # short ones are fitted directly
    rows = slice(0 if window is None else 100 - window, 100)
    assert_exact(fit, X[rows], y[rows], 99)


@pytest.mark.parametrize("window", [12, 20])
def test_windows_within_groups_with_gaps_in_each_target(gpu, window):
    X, y = sample(90, 1)
    targets = with_gaps(np.stack([y, y[::-1]], axis=-1), 0.1)
    options = {"groups": np.arange(90) % 2, "missing": "drop", "min_rows": 5, "degree": 2}
    gpu.agrees(gpulsq.fit_rolling, X, targets, window, weights=abs(y), **options)


def test_many_clean_targets_of_a_slow_card_go_to_the_matrix_library(gpu):
    gpu.slow_float64()
    fit = gpu.agrees(gpulsq.fit, sample(20, 3)[0], sample(20, 40, seed=1)[0])
    assert (gpu.ran, fit.method) == (set(), "cholesky")


def test_host_data_is_summed_piece_by_piece(gpu, monkeypatch):
    monkeypatch.setattr("gpulsq.sources.batch.CHUNK_VALUES", 400)
    X, y = sample(300, 2)
    assert_exact(gpu.agrees(gpulsq.fit, X, y), X, y)
    assert gpu.ran == {"sum_in_registers"}


def test_threads_on_their_own_streams_get_the_same_bits(gpu):
    X, y = sample(2, 20, 10)

    def fit(_):
        with gpu.cupy.cuda.Stream(non_blocking=True):
            return gpulsq.fit(X, y, backend="cupy", engine="kernel").params.tobytes()

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(fit, range(3)))) == 1


def test_without_the_compiler_the_array_engine_runs(gpu, monkeypatch):
    monkeypatch.setattr(compiler, "is_installed", lambda: False)
    assert gpulsq.fit(*sample(2, 9, 1), backend="cupy").engine == "array"
    with pytest.raises(BackendError, match="pip install"):
        gpulsq.fit(*sample(2, 9, 1), backend="cupy", engine="kernel")
