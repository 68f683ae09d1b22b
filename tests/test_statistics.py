"""Classical statistics equal statsmodels' on its own data sets, in every shape of call."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from harness import ENGINES, host, on_quick_routes
from numpy.testing import assert_allclose, assert_array_equal

import gpulsq

STATSMODELS_NAMES = {
    "params": "params",
    "stderr": "bse",
    "tvalues": "tvalues",
    "pvalues": "pvalues",
    "rss": "ssr",
    "r2": "rsquared",
    "r2_adj": "rsquared_adj",
    "aic": "aic",
    "bic": "bic",
    "nobs": "nobs",
    "dof": "df_resid",
}


def data_set(name):
    data = getattr(sm.datasets, name).load_pandas()
    return data.exog.to_numpy(float), data.endog.to_numpy(float)


def crime():
    """Three features and three targets for each US state."""
    frame = sm.datasets.statecrime.load_pandas().data
    return tuple(
        frame[names].to_numpy(copy=True)
        for names in (["poverty", "urban", "single"], ["violent", "murder", "hs_grad"])
    )


def reference(X, y, weights=None, **options):
    """statsmodels, on the rows that have no gap and some weight."""
    weights = np.ones(len(y)) if weights is None else weights
    design = np.column_stack([np.ones(len(y)), X])
    kept = ~np.isnan(design.sum(axis=1) + y + weights) & (weights != 0)
    return sm.WLS(y[kept], design[kept], weights[kept]).fit(method="qr", **options)


def with_known_variance(expected, sigma):
    """statsmodels' likelihood always estimates it."""
    expected._results._cache["llf"] = -0.5 * (expected.ssr + np.log(2 * np.pi * sigma**2).sum())
    return expected


def f_tail(statistic, constraints, dof):
    with mp.workdps(40):
        point = dof / (dof + constraints * mp.mpf(float(statistic)))
        return float(mp.betainc(dof / 2, constraints / 2, 0, point, regularized=True))


def assert_statistics(fit, expected, at=(), rtol=1e-7):
    def close(ours, theirs, name):
        assert_allclose(host(ours)[at], theirs, rtol=rtol, atol=1e-300, err_msg=name)

    for ours, theirs in STATSMODELS_NAMES.items():
        close(getattr(fit, ours), getattr(expected, theirs), ours)
    close(fit.cov, expected.cov_params(), "cov")
    close(fit.conf_int(0.9), expected.conf_int(0.1), "conf_int")
    contrasts = np.diff(np.eye(len(expected.params)), axis=0)[:2]
    values = np.array([0.5, -1.0])[: len(contrasts)]
    for name in ("t_test", "f_test"):
        ours = getattr(fit, name)(contrasts, values)
        theirs = getattr(expected, name)((contrasts, values))
        close(ours.statistic, np.squeeze(theirs.statistic), name)
        if name == "f_test" and expected.cov_type == "fixed scale":  # no variance was estimated
            theirs = expected.wald_test((contrasts, values), use_f=False, scalar=True)
        close(ours.pvalue, np.squeeze(theirs.pvalue), f"{name} p-value")


def each_shape_of_call(X, Y, weights, options):
    """Fits with `options(number of rows)`, each with its problems as (position, rows, target)."""
    rows, half = np.arange(len(X)), len(X) // 2
    halves, targets = rows[: 2 * half].reshape(2, half), range(Y.shape[1])
    labels = np.random.default_rng(0).permutation(rows % 2)
    yield gpulsq.fit(X, Y, weights=weights, **options(len(X))), [((j,), rows, j) for j in targets]
    yield (
        gpulsq.fit(
            X[halves],
            Y[halves],
            weights=None if weights is None else weights[halves],
            **options(half),
        ),
        [((b, j), halves[b], j) for b in (0, 1) for j in targets],
    )
    yield (
        gpulsq.fit_groups(X, Y, labels, weights=weights, **options(len(X))),
        [((g, j), rows[labels == g], j) for g in (0, 1) for j in targets],
    )


def messy_crime(kind):
    X, Y = crime()
    rng, weights = np.random.default_rng(1), None
    if kind in ("weights", "gaps and weights"):
        weights = rng.uniform(0.2, 5, len(X)) * (np.arange(len(X)) % 11 != 4)
    if kind in ("gaps", "gaps and weights"):
        X[7, 1] = Y[[0, 20, 33], 0] = Y[[20, 49], 2] = np.nan
    return X, Y, weights


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", ["stackloss", "longley", "scotland", "randhie"])
def test_one_problem_equals_statsmodels(name, weighted, engine):
    X, y = data_set(name)
    weights = 1 + np.arange(len(y)) % 7 / 2 if weighted else None
    fit = gpulsq.fit(X, y, weights=weights, engine=engine)
    assert_statistics(fit, reference(X, y, weights), rtol=1e-6 if name == "longley" else 1e-7)


def test_every_route_gives_the_statistics(route):
    X, Y, weights = messy_crime("weights")
    fit = route.fit(X, Y, weights=weights)
    assert_statistics(fit, reference(X, Y[:, 1], weights), at=1)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("kind", ["plain", "weights", "gaps", "gaps and weights"])
def test_targets_batches_and_groups_equal_statsmodels(kind, engine):
    X, Y, weights = messy_crime(kind)
    for fit, problems in each_shape_of_call(
        X, Y, weights, lambda _: {"missing": "drop", "engine": engine}
    ):
        for at, rows, j in problems:
            expected = reference(X[rows], Y[rows, j], None if weights is None else weights[rows])
            assert_statistics(fit, expected, at)


def test_statistics_do_not_depend_on_the_block_size(monkeypatch):
    monkeypatch.setattr(gpulsq.libraries.NUMPY, "block_values", 40)
    X, Y, weights = messy_crime("gaps and weights")
    for fit, problems in each_shape_of_call(X, Y, weights, lambda _: {"missing": "drop"}):
        at, rows, j = problems[-1]
        assert_statistics(fit, reference(X[rows], Y[rows, j], weights[rows]), at)


def test_a_polynomial_has_the_statistics_of_its_raw_powers():
    X, y = data_set("engel")
    x = X[:, 0] / 1000
    assert_statistics(gpulsq.fit(x, y, degree=3), reference(np.c_[x, x**2, x**3], y))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("formula", ["value + C(firm)", "0 + value + C(firm)", "0 + value"])
def test_r2_is_centred_only_if_a_model_matrix_spans_a_constant(formula, weighted, engine):
    frame = sm.datasets.grunfeld.load_pandas().data
    X, weights = model_matrix(formula, frame), frame.year - 1930 if weighted else None
    fit = gpulsq.fit(X, frame.invest, intercept=False, weights=weights, engine=engine)
    expected = sm.WLS(frame.invest.to_numpy(), X.to_numpy(float), weights if weighted else 1.0)
    assert fit.names == tuple(X.columns)
    assert_allclose(fit.intercept, 0)
    for ours, theirs in STATSMODELS_NAMES.items():
        assert_allclose(getattr(fit, ours), getattr(expected.fit(), theirs), 1e-7, err_msg=ours)


@pytest.mark.parametrize("engine", ENGINES)
def test_only_what_the_data_determines_has_an_error(engine):
    X, Y = crime()
    as_double_double = np.column_stack([X, 2 * X[:, 2]])
    with pytest.warns(gpulsq.RankWarning):
        fit = gpulsq.fit(as_double_double, Y, engine=engine)
    expected = reference(X, Y[:, 0])
    for name in ("r2", "r2_adj", "aic", "bic", "dof"):
        assert_allclose(getattr(fit, name)[0], getattr(expected, STATSMODELS_NAMES[name]), 1e-9)
    assert_allclose(fit.stderr[0], [*expected.bse[:3], np.nan, np.nan], rtol=1e-8)
    assert_allclose(fit.cov[0, :3, :3], expected.cov_params()[:3, :3], rtol=1e-8)
    assert np.isnan(fit.pvalues[:, 3:]).all() and np.isnan(fit.conf_int()[:, 3:]).all()
    contrasts = np.array([[0, 1, 0, 0, 0], [0, 0, 0, 1, 2], [0, 0, 0, 1, 1]])
    assert_allclose(fit.t_test(contrasts).statistic[0], [*expected.tvalues[[1, 3]], np.nan], 1e-8)
    assert_allclose(fit.f_test(contrasts[:2]).pvalue[0], expected.f_test("x1=0,x3=0").pvalue, 1e-8)
    assert np.isnan(fit.f_test(contrasts).statistic).all()
    assert np.isinf(fit.cond).all()


@pytest.mark.parametrize("engine", ENGINES)
def test_known_sigma_is_not_rescaled_and_uses_normal_quantiles(engine):
    X, y = data_set("stackloss")
    sigma = 1 + np.arange(len(y)) % 3 / 2
    expected = reference(X, y, sigma**-2, cov_type="fixed scale", use_t=False)
    assert_statistics(
        gpulsq.fit(X, y, sigma=sigma, engine=engine), with_known_variance(expected, sigma)
    )


def test_known_sigma_gives_errors_without_degrees_of_freedom():
    fit = gpulsq.fit([0.0, 1], [1.0, 4], sigma=[0.3, 0.4])
    assert_allclose(fit.stderr, [0.3, 0.5])


def test_no_degrees_of_freedom_give_no_errors():
    fit = gpulsq.fit([0.0, 1], [1.0, 4])
    assert fit.status == gpulsq.Status.OK
    for values in (fit.stderr, fit.pvalues, fit.conf_int(), fit.r2_adj, fit.f_test([0, 1])):
        assert np.isnan(values).all()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("degree", [1, 3])
def test_cond_is_that_of_the_centred_scaled_design(degree, engine):
    X, Y = crime()
    terms = np.column_stack([(X - X.mean(axis=0)) ** k for k in range(1, degree + 1)])
    terms -= terms.mean(axis=0)
    expected = np.linalg.cond(terms / np.linalg.norm(terms, axis=0))
    assert_allclose(gpulsq.fit(X * 1e5 + 1e8, Y, degree=degree, engine=engine).cond, expected, 1e-7)


@on_quick_routes(jitted=False)
def test_p_values_are_right_far_into_the_tails(route):
    X, Y, weights = messy_crime("weights")
    fit, contrasts = route.fit(X, Y, weights=weights), np.eye(4)[1:3]
    params, stderr, dof = host(fit.params)[0, 1:3], host(fit.stderr)[0, 1:3], int(host(fit.dof)[0])
    for distances in ([1e-5, 0.7], [9, 150], [-4e3, 1e7]):
        test = fit.t_test(contrasts, params - stderr * distances)
        assert_allclose(host(test.statistic)[0], distances, rtol=1e-8)
        assert_allclose(host(test.pvalue)[0], [f_tail(t**2, 1, dof) for t in distances], 1e-9)
        test = fit.f_test(contrasts, params - stderr * distances)
        assert_allclose(host(test.pvalue)[0], f_tail(host(test.statistic)[0], 2, dof), rtol=1e-9)


def test_the_p_value_of_a_strong_effect_does_not_underflow_early():
    x = np.arange(100.0)
    fit = gpulsq.fit(x, x + np.cos(x) / 20)
    assert 0 < fit.pvalues[1] < 1e-280
    assert_allclose(fit.pvalues[1], f_tail(fit.tvalues[1] ** 2, 1, 98), rtol=1e-10)


def test_a_test_of_all_slopes_survives_a_large_offset():
    X, y = data_set("engel")
    x = np.round(X[:, 0])
    fit = gpulsq.fit(x + 1.7e9, y, degree=3)
    expected = reference(np.vander(x / 1000, 4)[:, :3], y)
    assert_allclose(fit.f_test(np.eye(4)[1:]).statistic, expected.fvalue, rtol=1e-8)


def test_a_labelled_contrast_is_matched_by_name():
    fit = gpulsq.fit(*data_set("stackloss"))
    contrast = pd.Series({"x2": 1, "x1": 0, "x0": 0, "intercept": 0})
    assert_allclose(fit.t_test(contrast).pvalue, fit.pvalues[3], rtol=1e-10)
    assert_allclose(fit.f_test(contrast.to_frame().T).pvalue, fit.pvalues[3], rtol=1e-10)


def test_a_repeated_contrast_counts_once():
    fit = gpulsq.fit(*data_set("stackloss"))
    C = np.eye(4)[1:3]
    assert_allclose(fit.f_test([*C, C[0] - 3 * C[1]]), fit.f_test(C), rtol=1e-10)


def test_statistics_have_the_axes_of_the_problems():
    rng = np.random.default_rng(2)
    fit = gpulsq.fit(rng.normal(size=(2, 3, 9, 2)), rng.normal(size=(2, 3, 9, 4, 1)))
    shape = (2, 3, 4, 1)
    for name in ("rss", "r2", "r2_adj", "aic", "bic", "nobs", "dof", "rank", "cond", "status"):
        assert getattr(fit, name).shape == shape
    assert fit.cov.shape == (*shape, 3, 3) and fit.conf_int().shape == (*shape, 3, 2)
    assert fit.f_test(np.eye(3)[1:]).pvalue.shape == shape
    assert_array_equal(fit.t_test([0, 1, 0]).pvalue.shape, shape)
    assert_allclose(fit.t_test(np.eye(3)).pvalue, fit.pvalues, rtol=1e-10)
