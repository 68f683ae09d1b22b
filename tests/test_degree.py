"""Cross terms, and the choice of a degree for each problem."""

import numpy as np
import pandas as pd
import pytest
from harness import ENGINES, host, on_eager_routes
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import PolynomialFeatures
from test_statistics import assert_statistics, crime, reference

import gpulsq
from gpulsq import Status

x = np.linspace(-2, 3, 40)


def curves():
    """Noisy polynomials of degrees 1 to 4, one in each column."""
    noise = np.random.default_rng(3).normal(size=(40, 4)) / 2
    return np.cumsum(x[:, None] ** np.arange(1, 5), axis=1) + noise


def score(criterion, y, degree, weights):
    fit = reference(x[:, None] ** np.arange(1, degree + 1), y, weights)
    if criterion != "loo":
        return getattr(fit, criterion)
    leverage = (np.linalg.qr(fit.model.wexog)[0] ** 2).sum(axis=1)
    return ((fit.wresid / (1 - leverage)) ** 2).sum()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("criterion", ["aic", "bic", "loo"])
@pytest.mark.parametrize("messy", [False, True])
def test_each_problem_gets_the_degree_that_separate_fits_prefer(messy, criterion, engine):
    rng = np.random.default_rng(0)
    Y = np.hstack([curves(), np.sin(x[:, None] * [0.5, 1, 2]) + rng.normal(size=(40, 3)) / 3])
    weights = np.arange(40) % 6 / 2 if messy else None
    Y[(rng.random(Y.shape) < 0.15) & messy] = np.nan
    options = {"criterion": criterion, "weights": weights, "missing": "drop", "engine": engine}
    targets = gpulsq.select_degree(x, Y, 5, **options)
    batch = gpulsq.select_degree(np.tile(x, (7, 1))[..., None], Y.T, 5, **options)
    for j, y in enumerate(Y.T):
        degree = 1 + np.argmin([score(criterion, y, d, weights) for d in range(1, 6)])
        alone = gpulsq.fit(x, y, degree=degree, weights=weights, missing="drop")
        for fit in (targets, batch):
            assert fit.degree[j] == degree
            assert_allclose(fit.params[j], np.pad(alone.params, (0, 5 - degree)), rtol=1e-8)
            assert_allclose(fit.stderr[j, : degree + 1], alone.stderr, rtol=1e-8)
            for name in ("rank", "dof", "rss", "r2_adj", "aic", "bic", "cond", "status"):
                assert_allclose(getattr(fit, name)[j], getattr(alone, name), 1e-8, err_msg=name)
        assert_allclose(np.array(targets.interval(x))[..., j], alone.interval(x), atol=1e-8)


@on_eager_routes
def test_every_route_selects(route):
    X, Y = np.stack([x, x])[..., None], curves()[:, :2].T
    fit = gpulsq.select_degree(route.array(X), route.array(Y), 2, engine=route.engine)
    assert_array_equal(host(fit.degree), [1, 2])
    assert_allclose(host(fit.params)[0], [*exact(x, Y[0]).params, 0], rtol=1e-10)


@pytest.mark.parametrize("criterion", ["aic", "bic", "loo"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_rounding_is_not_mistaken_for_curvature(dtype, criterion):
    Y = np.column_stack([np.full(40, 0.1), 0.3 + x / 7, x**2 / 3 - 5, x**3 / 9]).astype(dtype)
    assert_array_equal(gpulsq.select_degree(x, Y, 6, criterion=criterion).degree, [1, 1, 2, 3])


@pytest.mark.parametrize("criterion", ["aic", "bic", "loo"])
def test_only_degrees_that_the_data_determines_are_candidates(criterion):
    levels = np.arange(30.0) % 3
    Y = np.column_stack([levels**2 + np.cos(np.arange(30)) / 9, np.full(30, np.nan)])
    fit = gpulsq.select_degree(levels, Y, 5, criterion=criterion, missing="drop")
    assert fit.degree[0] == 2
    assert_array_equal(fit.status, [Status.OK, Status.TOO_FEW_ROWS])
    assert np.isnan(fit.params[1]).all()


@pytest.mark.parametrize(
    "options",
    [
        {"cov": "HC3"},
        {"cov": gpulsq.HAC(2)},
        {"cov": gpulsq.Cluster(np.arange(40) % 9)},
        {"sigma": np.full(40, 0.5)},
        {"intercept": False},
        {"interactions": True},
        {"method": "qr"},
        {"method": "extended"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_the_chosen_fit_is_the_fit_of_that_degree_under_any_option(options):
    X, Y = np.column_stack([x, np.cos(7 * x)]), curves()[:, :3]
    fit = gpulsq.select_degree(X, Y, 4, **options)
    assert_array_equal(fit.degree, [1, 2, 3])
    for j in range(3):
        alone = gpulsq.fit(X, Y[:, j], degree=j + 1, **options)
        shared = np.isin(fit.names, alone.names)
        assert_allclose(fit.params[j, shared], alone.params, rtol=1e-8)
        assert_array_equal(fit.params[j, ~shared], 0)
        assert_allclose(fit.predict(X)[:, j], alone.predict(X), rtol=1e-8)
        assert_allclose(fit.cov[j][np.ix_(shared, shared)], alone.cov, rtol=1e-7)


@pytest.mark.parametrize("ridge", [0.1, 300.0])
def test_under_ridge_the_degree_is_that_of_cross_validation(ridge):
    Y, model = curves(), Ridge(ridge)
    powers = [x[:, None] ** np.arange(1, degree + 1) for degree in range(1, 5)]
    errors = [((cross_val_predict(model, A, Y, cv=40) - Y) ** 2).sum(axis=0) for A in powers]
    fit = gpulsq.select_degree(x, Y, 4, criterion="loo", ridge=ridge)
    assert_array_equal(fit.degree, 1 + np.argmin(errors, axis=0))
    A = powers[fit.degree[1] - 1]
    assert_allclose(fit.predict(x)[:, 1], model.fit(A, Y[:, 1]).predict(A), rtol=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
def test_cross_terms_have_the_order_and_names_of_scikit_learn(engine):
    X, Y = crime()
    frame = pd.DataFrame(X / 10, columns=["poverty", "urban", "single"])
    expansion = PolynomialFeatures(3, include_bias=False).fit(frame)
    fit = gpulsq.fit(frame, Y, degree=3, interactions=True, engine=engine)
    assert fit.names[1:] == tuple(expansion.get_feature_names_out())
    assert_statistics(fit, reference(expansion.transform(frame), Y[:, 0]), at=0, rtol=1e-6)
