"""What a call asks of the card, counted on the stand-in: a launch costs the host about 8 us, and a
wait leaves the card idle."""

from functools import partial

import numpy as np
import pytest
import standin

import gpulsq

MILLION = 10**6
MEMORY_LIMIT = 256 << 20


@pytest.fixture
def cp():
    with standin.installed() as cupy:
        yield cupy


@pytest.fixture
def idle():
    """No kernel runs, and memory that is never written takes no room, so sizes can be real."""
    with standin.installed(idle=True) as cupy:
        yield cupy


def counts(call):
    cost = standin.cost(call)
    return cost["launches"], cost["waits"]


def assert_within(found, launches, waits):
    assert 0 < found[0] <= launches and found[1] <= waits


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "wanted", "launches", "waits"),
    [
        ((1000, 5), "f8", {}, "coef", 6, 1),
        ((10 * MILLION, 32), "f8", {}, "coef", 6, 1),
        ((10 * MILLION, 32), "f4", {}, "coef", 6, 1),
        ((40 * MILLION, 8), "f8", {}, "coef", 6, 1),
        ((10 * MILLION, 4), "f8", {"degree": 5}, "coef", 6, 1),
        ((MILLION, 64, 8), "f8", {}, "coef", 4, 1),
        ((100_000, 256, 16), "f8", {}, "coef", 8, 1),
        ((MILLION, 64, 8), "f8", {}, "pvalues", 100, 2),
        ((10 * MILLION, 32), "f8", {"cov": "HC1"}, "stderr", 150, 2),
        ((100_000, 64, 8), "f8", {"method": "extended"}, "coef", 100, 4),
    ],
    ids=str,
)
def test_budgets_at_full_size(idle, shape, dtype, options, wanted, launches, waits):
    X, y = idle.empty(shape, dtype), idle.empty(shape[:-1], dtype)
    assert_within(counts(lambda: getattr(gpulsq.fit(X, y, **options), wanted)), launches, waits)


@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}, {"method": "extended"}], ids=str)
def test_a_tall_fit_costs_the_same_however_tall(idle, options):
    def cost(rows):
        row = idle.empty((1, 32))
        X, y = idle.broadcast_to(row, (rows, 32)), idle.broadcast_to(row[0, :1], (rows,))
        return standin.cost(lambda: gpulsq.fit(X, y, **options))

    small, large = cost(MILLION), cost(300 * MILLION)
    assert (small["launches"], small["waits"]) == (large["launches"], large["waits"])
    assert large["peak bytes"] < MEMORY_LIMIT


def test_the_array_engine_takes_few_large_blocks(cp):
    data = np.random.default_rng(0).standard_normal((MILLION, 33), "f4")
    data = cp.asarray(data)

    def cost(rows):
        return standin.cost(lambda: gpulsq.fit(data[:rows, 1:], data[:rows, 0], engine="array"))

    # Two blocks more, of the 41 in ten million rows.
    block = 245_760
    two, four = cost(2 * block), cost(4 * block)
    each_block = (four["launches"] - two["launches"]) / 2
    # float32 takes two more launches for each block than float64, to convert X and y.
    assert two["launches"] - 4 + 39 * (each_block - 2) <= 600
    assert two["waits"] == four["waits"] <= 4 and four["peak bytes"] < MEMORY_LIMIT


def test_64_bit_integers_are_read_where_they_lie(idle):
    X, y = idle.empty((3_000_000, 8), "i8"), idle.empty(3_000_000, "i8")
    cost = standin.cost(lambda: gpulsq.fit(X, y).coef)
    assert cost["launches"] <= 6 and cost["peak bytes"] < X.nbytes // 4


def table(cp, rows, features=2):
    rng = np.random.default_rng(0)
    return cp.asarray(rng.normal(size=(rows, features))), cp.asarray(rng.normal(size=rows))


@pytest.mark.parametrize("features", [2, 11])
def test_p_values_beside_a_problem_with_too_few_rows(cp, features):
    X, y = table(cp, 3 * 16, features)
    y[:15] = np.nan
    X, y = X.reshape(3, 16, features), y.reshape(3, 16)
    assert_within(counts(lambda: gpulsq.fit(X, y, missing="drop").pvalues), 50, 3)


def test_a_cube_with_gaps(cp):
    def cost(targets):
        rng = np.random.default_rng(0)
        cube = np.where(rng.random((24, targets)) < 0.3, np.nan, rng.normal(size=(24, targets)))
        X, cube = table(cp, 24)[0], cp.asarray(cube)
        return counts(lambda: gpulsq.fit(X, cube, missing="drop").coef)

    assert_within(found := cost(32), 20, 2)
    assert cost(96) == found


@pytest.mark.parametrize("dtype", ["i8", "u2", "f4"])
@pytest.mark.parametrize("window", [None, 6], ids=["groups", "rolling"])
def test_sorted_labels_stay_on_the_card(cp, dtype, window):
    def cost(groups):
        (X, y), labels = table(cp, 8 * groups), cp.asarray(np.arange(groups, dtype=dtype).repeat(8))
        if window:
            return standin.cost(lambda: gpulsq.fit_rolling(X, y, window, groups=labels).coef)
        return standin.cost(lambda: gpulsq.fit_groups(X, y, labels).coef)

    few, many = cost(4), cost(20)
    assert_within((many["launches"], many["waits"]), 25, 2)
    assert (few["launches"], few["waits"]) == (many["launches"], many["waits"])
    # All that grows is the one byte of status for each problem.
    assert many["downloaded bytes"] - few["downloaded bytes"] == 16 * (8 if window else 1)
    assert not many["uploaded bytes"]


def test_shuffled_labels_stay_on_the_card(cp):
    labels = cp.asarray(np.arange(400) % 40)
    cost = standin.cost(lambda: gpulsq.fit_groups(*table(cp, 400), labels).coef)
    assert cost["uploaded bytes"] == 400 * 3 * 8 and cost["downloaded bytes"] < 100


@pytest.mark.parametrize(
    ("window", "launches", "waits"), [(60, 25, 2), (252, 25, 2), (1000, 60, 3)]
)
def test_rolling(idle, window, launches, waits):
    def cost(rows):
        X, y = idle.empty((rows, 4)), idle.empty(rows)
        return counts(lambda: gpulsq.fit_rolling(X, y, window).coef)

    assert_within(found := cost(5 * MILLION), launches, waits)
    assert_within(cost(MILLION), *found)


@pytest.mark.parametrize(
    "options", [{"loss": "bisquare"}, {"bounds": (0, 1), "sum_to": 1}], ids=" ".join
)
def test_outliers_and_bounds_cost_the_same_for_more_problems(cp, options):
    def cost(targets):
        rng = np.random.default_rng(0)
        X = rng.random((24, 3))
        X, y = (
            cp.asarray(X),
            cp.asarray(X.mean(axis=1)[:, None] + rng.normal(size=(24, targets)) / 9),
        )
        return counts(lambda: gpulsq.fit(X, y, **options).coef)

    assert_within(found := cost(4), 250, 3)
    assert cost(40) == found


@pytest.mark.parametrize("median_rows", [0, 100], ids=["bisection", "kernel"])
def test_a_round_of_long_problems_waits_once(cp, median_rows, monkeypatch):
    monkeypatch.setattr("gpulsq.kernels.cuda.launch.MOST_MEDIAN_ROWS", median_rows)
    monkeypatch.setattr("gpulsq.kernels.cuda.launch.MOST_REWEIGHTED_ROWS", 0)

    def one_round(problems):
        X, y = table(cp, 20 * problems)
        X, y = X.reshape(problems, 20, 2), y.reshape(problems, 20)
        fit = partial(gpulsq.fit, X, y, loss="bisquare")
        expected = gpulsq.fit(X.get(), y.get(), loss="bisquare", max_iter=2).scale
        np.testing.assert_allclose(fit(max_iter=2).scale.get(), expected, 1e-10)
        return tuple(np.subtract(*(counts(lambda n=n: fit(max_iter=n).coef) for n in (2, 1))))

    assert_within(found := one_round(2), 300 if median_rows else 900, 1)
    assert one_round(3) == found


def test_a_batch_that_is_all_redone(cp, monkeypatch):
    monkeypatch.setattr("gpulsq.solve.escalate.STATUS_DOWNLOAD", 0)  # as for a large batch

    def cost(problems):
        X = np.random.default_rng(0).normal(size=(problems, 12, 3))
        X, y = cp.asarray(X), cp.asarray(X.sum(axis=-1))
        assert gpulsq.fit(X, y).method == "extended"
        return counts(lambda: gpulsq.fit(X, y).coef)

    assert_within(found := cost(2), 100, 4)
    assert cost(9) == found
