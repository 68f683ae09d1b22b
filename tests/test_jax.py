"""JAX transformations, derivatives, single precision and sharding."""

import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq

rng = np.random.default_rng(5)
X = rng.normal(2, 1, (24, 2))
Y = X.sum(1) + rng.normal(size=24)
W = rng.uniform(0.5, 2, 24)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def statistics(result, new):
    lower, _ = result.interval(new)
    values = [result.params, result.stderr, result.pvalues, result.conf_int(), result.cov, lower]
    values += [
        result.r2,
        result.aic,
        result.rss,
        result.f_test(np.eye(len(result.names))[1:]).pvalue,
    ]
    return jnp.concat([jnp.ravel(value) for value in values])


def test_statistics_under_jit_and_vmap(x64):
    def run(y):
        return statistics(gpulsq.fit(X, y, weights=W), X[:3])

    targets = np.stack([Y, Y**2])
    assert_allclose(jax.jit(jax.vmap(run))(targets), [run(y) for y in targets], rtol=1e-9)


def test_a_fit_is_a_pytree(x64):
    targets = np.stack([Y, Y**2])
    mapped = jax.vmap(lambda y: gpulsq.fit(X, y))(targets)
    want = gpulsq.fit(X, targets.T)
    assert mapped.shape == (2,)
    assert_allclose(mapped.stderr, want.stderr, rtol=1e-10)
    assert_allclose(mapped.predict(X), want.predict(X).T, rtol=1e-10)
    assert_allclose(jax.jit(lambda fit: fit.predict(X))(want), want.predict(X), rtol=1e-10)
    assert_allclose(jax.jit(want.predict)(X), want.predict(X), rtol=1e-10)
    assert_array_equal(pickle.loads(pickle.dumps(mapped)).params, mapped.params)


def by_hand(X, y, weights, ridge, degree, intercept):
    terms = (X[..., None] ** jnp.arange(1, degree + 1)).reshape(len(X), -1)
    A = jnp.c_[jnp.ones(len(X)), terms] if intercept else terms
    gram = A.T @ (weights[:, None] * A) + ridge * jnp.diag(jnp.arange(A.shape[1]) >= intercept)
    params = jnp.linalg.solve(gram, A.T @ (weights * y))
    rss = weights @ (y - A @ params) ** 2
    return params, rss, jnp.sqrt(jnp.diag(jnp.linalg.inv(gram)) * rss), A @ params


@pytest.mark.parametrize(("degree", "intercept", "penalised"), [(1, True, False), (2, False, True)])
def test_first_and_second_derivatives(x64, degree, intercept, penalised):
    weights = np.where(np.arange(24) == 3, 0.0, W)

    def ours(X, y, weights, ridge):
        ridge = ridge if penalised else 0.0
        result = gpulsq.fit(X, y, weights=weights, ridge=ridge, degree=degree, intercept=intercept)
        errors = 0.0 if penalised else result.stderr.sum() * jnp.sqrt(result.dof)
        return jnp.sum(jnp.sin(result.params)) + result.rss + errors + result.predict(X)[0] ** 2

    def theirs(X, y, weights, ridge):
        params, rss, errors, fitted = by_hand(X, y, weights, ridge * penalised, degree, intercept)
        return jnp.sum(jnp.sin(params)) + rss + errors.sum() * (not penalised) + fitted[0] ** 2

    point = (X, Y, weights, 0.7)
    direction = tuple(rng.normal(size=np.shape(value)) for value in point)
    got, want = (
        jax.jit(lambda *p, f=f: jax.jvp(jax.grad(f, range(4)), p, direction))(*point)
        for f in (ours, theirs)
    )
    for ours_part, theirs_part in zip(*map(jax.tree.leaves, (got, want)), strict=True):
        assert_allclose(ours_part, theirs_part, rtol=1e-7, atol=1e-9)


def test_derivatives_on_a_one_hot_design_are_those_of_the_least_norm_solution(x64):
    design = np.eye(3)[np.arange(24) % 3]
    jacobian = jax.jacrev(lambda X, y: gpulsq.fit(X, y).coef, (0, 1))(design, Y)
    assert np.isfinite(jacobian[0]).all()
    assert_allclose(jacobian[1], np.linalg.pinv(design - design.mean(0), rcond=1e-9), atol=1e-12)


def test_gaps_and_failed_problems_leave_other_gradients_finite(x64):
    targets = np.c_[Y, np.full(24, np.nan)]
    targets[5, 0] = np.nan

    def slope(X, y):
        result = gpulsq.fit(X, y, missing="drop", cov="HC1")
        return result.coef.reshape(-1)[0] + result.stderr.reshape(-1)[1]

    gradient, kept = jax.grad(slope)(X, targets), np.arange(24) != 5
    step = 1e-6 * rng.normal(size=X.shape)
    change = slope((X + step)[kept], Y[kept]) - slope((X - step)[kept], Y[kept])
    assert_allclose(2 * np.sum(gradient * step), change, rtol=1e-6)


def test_tracing_reports_bad_values_by_status():
    y = np.stack([Y, np.where(np.arange(24) == 2, np.inf, Y)])
    result = jax.jit(gpulsq.fit)(np.stack([X, X]), y)
    assert_array_equal(result.status, [gpulsq.Status.OK, gpulsq.Status.NOT_FINITE])
    assert_allclose(result.params[0], exact(X, Y).params, rtol=1e-5)
    assert np.isnan(result.params[1]).all()


@pytest.mark.parametrize(
    "options", [{"method": "extended"}, {"engine": "kernel"}, {"backend": "numpy"}]
)
def test_what_cannot_be_traced_is_refused(options):
    with pytest.raises((ValueError, gpulsq.BackendError), match="traced"):
        jax.jit(lambda X, y: gpulsq.fit(X, y, **options))(X, Y)


def test_concrete_arrays_are_fitted_in_float64_with_x64_off():
    result = gpulsq.fit(jnp.asarray(X), jnp.asarray(Y), degree=2)
    assert isinstance(result.params, jax.Array) and not jax.config.jax_enable_x64
    line = gpulsq.fit(jnp.asarray(X), jnp.asarray(Y))
    assert (line.stderr.dtype, line.rank.dtype, line.rss.dtype) == ("float32", "int32", "float64")
    want = exact(X.astype("f4"), Y.astype("f4"), degree=2)
    assert_allclose(np.asarray(result.params), want.params, rtol=1e-13)


def test_single_precision_tracing_matches_qr_and_needs_nothing_that_a_tpu_lacks():
    rows = 200_000
    x = rng.normal(size=rows)
    fit = jax.jit(gpulsq.fit)
    for correlation, method, tolerance in [(1.0, "cholesky", 1e-6), (1e-2, "qr", 1e-4)]:
        design = np.c_[5000 + x, x + correlation * rng.normal(size=rows), x > 1].astype("f4")
        y = (design @ [2, 3, 4] + 0.1 * rng.normal(size=rows)).astype("f4")
        result, want = fit(design, y), gpulsq.fit(design, y)
        assert result.method == method
        assert_allclose(result.coef, want.coef, rtol=tolerance)
        assert_allclose(result.stderr, want.stderr, rtol=10 * tolerance)
    design[:, 1] = 1 - design[:, 2]
    assert fit(design, y).rank == 3
    lowered = fit.trace(design, y).lower(lowering_platforms=("tpu",)).as_text()
    assert not re.search(r"f64|callback|lapack", lowered)


def test_sharding():
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).parent / "sharded")]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
