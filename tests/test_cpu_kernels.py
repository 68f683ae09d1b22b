"""The routes that the CPU kernels take only for large jobs."""

import os
import subprocess
import sys

import numpy as np
import pytest
from harness import stages_run
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact
from scipy import stats
from test_estimate import random_problems

import gpulsq

pytestmark = pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(8)


@pytest.mark.parametrize(
    "options", [{}, {"degree": 2, "ridge": 1.0}, {"intercept": False}], ids=str
)
def test_straight_line_code_gives_the_same_bits(monkeypatch, rng, options):
    X, y = random_problems(rng, 203, 14, 3)
    X[:150, :, 1], X[::7, :, 2], y = 2.0, 0.0, np.stack([y, y[::-1]], axis=-1)
    weights = rng.uniform(0, 1, (203, 14)) * (rng.random((203, 14)) < rng.random((203, 1)))

    def states():
        batch = gpulsq.fit(X, y, weights=weights, engine="kernel", **options)
        rolling = gpulsq.fit_rolling(
            X[0], y[0, :, 0], 6, weights=weights[0], engine="kernel", **options
        )
        return [part for fit in (batch, rolling) for tree in fit._state.solution for part in tree]

    expected = states()
    monkeypatch.setattr("gpulsq.kernels.cpu.plan.FEWEST_PROBLEMS", 0)
    for found, wanted in zip(states(), expected, strict=True):
        assert_array_equal(found, wanted)


@pytest.mark.parametrize(
    "options", [{}, {"degree": 2}, {"ridge": 2.0}, {"intercept": False}], ids=str
)
@pytest.mark.parametrize("name", ["weights", "sigma"])
def test_targets_that_share_a_design(rng, options, name):
    X = np.c_[np.linspace(1990, 2020, 150), rng.normal(size=150), rng.lognormal(size=150)]
    cube, spread = rng.normal(size=(150, 131)), rng.uniform(0.5, 2, (150, 131))
    cube[rng.random(cube.shape) < 0.3] = cube[:, 0] = cube[2:, 1] = cube[8:, 2] = np.nan
    options = {name: spread, "missing": "drop", **options}
    result, stages = stages_run(lambda: gpulsq.fit(X, cube, engine="kernel", **options))
    assert stages[0][0] == "SharedDesign"
    expected = gpulsq.fit(X, cube, method="qr", **options)
    for statistic in ("status", "nobs", "r2", "aic"):
        assert_allclose(getattr(result, statistic)[3:], getattr(expected, statistic)[3:], rtol=1e-8)
    assert_array_equal(result.status, expected.status)
    assert_allclose(result.predict(X)[:, 3:], expected.predict(X)[:, 3:], atol=1e-10)
    assert_allclose(result.predict(X)[:8], expected.predict(X)[:8], atol=1e-6)
    rows, weights = ~np.isnan(cube[:, -1]), spread[:, -1] ** (1 if name == "weights" else -2)
    model = {key: options[key] for key in options.keys() - {name, "missing"}}
    want = exact(X[rows], cube[rows, -1], weights=weights[rows], **model)
    assert_allclose(result.params[-1], want.params, rtol=1e-9)


def test_a_sparse_banded_design(rng):
    identity = np.eye(21)
    X = np.concatenate([identity[step:] - identity[:-step] for step in (1, 2, 3)])[:, 1:]
    y, weights = rng.normal(size=(57, 130)), rng.uniform(0, 1, (57, 130))
    weights[X[:, 9] != 0, 0] = 0.0
    result = gpulsq.fit(X, y, weights=weights, intercept=False, engine="kernel")
    want = exact(X, y[:, 5], weights=weights[:, 5], intercept=False)
    assert_allclose([result.params[5], result.stderr[5]], [want.params, want.stderr], rtol=1e-11)
    assert result.method == "cholesky" and result.rank[0] == 19
    weights[3, 7] = -1.0
    with pytest.raises(ValueError, match=r"weights\[3, 7\] is negative"):
        gpulsq.fit(X, y, weights=weights, intercept=False, engine="kernel")


def test_a_term_that_is_0_in_one_targets_rows_needs_no_row(rng):
    X, cube = np.c_[np.arange(9.0), np.arange(9) > 1], rng.normal(size=(9, 130))
    cube[2:, 0] = np.nan
    result = gpulsq.fit(X, cube, missing="drop", engine="kernel")
    assert_allclose(result.params[0], [cube[0, 0], cube[1, 0] - cube[0, 0], 0.0])


@pytest.mark.parametrize("degree", [1, 2])
def test_errors_and_p_values_of_many_problems(rng, degree):
    X, y = rng.normal(size=(6000, 12, 2)), rng.normal(size=(6000, 12))
    X[1, :, 0], X[2, :, 1], X[3, :, 1], y[4, 1:] = 0.0, 3.0, X[3, :, 0], np.nan
    X[5] *= 1e150
    result, expected = (
        gpulsq.fit(X, y, degree=degree, missing="drop", engine=e) for e in ("kernel", "array")
    )
    assert_allclose(result.stderr, expected.stderr, rtol=1e-8)
    tails = 2 * stats.t.sf(abs(result.tvalues), result.dof[:, None])
    assert_allclose(result.pvalues, tails, rtol=1e-11)


@pytest.mark.parametrize("cov", ["HC0", "HC3", gpulsq.HAC(3), gpulsq.HAC(70)], ids=str)
@pytest.mark.parametrize("gaps", [0.0, 0.3])
@pytest.mark.parametrize("targets", [3, 40])
def test_robust_errors_of_many_targets(rng, cov, gaps, targets):
    X, y = rng.normal(5, 1, (3, 150, 2)), rng.normal(size=(3, 150, targets))
    y[rng.random(y.shape) < gaps], X[1, :, 0], X[2] = np.nan, 1.0, X[2] * 1e100
    options = {"cov": cov, "missing": "drop", "weights": rng.uniform(0, 1, 150)}
    result = gpulsq.fit(X, y, engine="kernel", **options)
    for problem in range(3):
        alone = gpulsq.fit(X[problem], y[problem, :, -1], engine="array", **options)
        assert_allclose(result.cov[problem, -1], alone.cov, rtol=1e-9)
        assert_allclose(result.stderr[problem, -1], alone.stderr, rtol=1e-9)


@pytest.mark.parametrize("shape", [(70_001,), (5, 20_001), (3001, 17)])
@pytest.mark.parametrize("options", [{}, {"degree": 3, "intercept": False}], ids=str)
def test_predictions_for_many_rows(rng, shape, options):
    X, y = rng.normal(100, 1, (*shape, 2)), rng.normal(size=(*shape, 2))
    result = gpulsq.fit(X, y, engine="kernel", **options)
    X[..., -2, 0] = np.nan
    for new_rows in (X, X.astype("f4")[..., ::-1, :], X.reshape(-1, *X.shape[-2:])[0]):
        few = result.predict(new_rows[..., -3:, :])
        assert_allclose(result.predict(new_rows)[..., -3:, :], few, atol=1e-11)


def test_the_other_number_of_lanes():
    """Any processor can run either, however slowly."""
    from gpulsq.kernels.cpu.lanes import LANES

    chosen = "banded or (many_targets and 0.3) or (same_bits and intercept)"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__, "-k", chosen],
        env=os.environ | {"GPULSQ_LANES": str(12 - LANES)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout
