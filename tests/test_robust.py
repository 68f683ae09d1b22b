"""Robust covariances equal statsmodels' defaults for each estimator."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from harness import ENGINES, ROUTES, host
from numpy.testing import assert_allclose
from test_statistics import (
    assert_statistics,
    crime,
    data_set,
    each_shape_of_call,
    messy_crime,
    reference,
    with_known_variance,
)

import gpulsq

ESTIMATORS = ["HC0", "HC1", "HC2", "HC3", "HAC", "cluster"]
LAGS = 3


def option(estimator, labels):
    return {"HAC": gpulsq.HAC(LAGS), "cluster": gpulsq.Cluster(labels)}.get(estimator, estimator)


def robust_reference(estimator, X, y, weights, labels):
    kept = ~np.isnan(X.sum(axis=1) + y) & (True if weights is None else weights != 0)
    keywords = {"HAC": {"maxlags": LAGS}, "cluster": {"groups": labels[kept]}}.get(estimator)
    return reference(X, y, weights, cov_type=estimator, cov_kwds=keywords, use_t=True)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("weighted", [False, True])
def test_one_tall_problem_equals_statsmodels(estimator, weighted, monkeypatch):
    monkeypatch.setattr(gpulsq.libraries.NUMPY, "block_values", 1 << 14)
    X, y = data_set("randhie")
    weights = np.arange(len(y)) % 5 / 2 if weighted else None
    labels = np.random.default_rng(0).integers(40, size=len(y))
    fit = gpulsq.fit(X, y, weights=weights, cov=option(estimator, labels))
    assert_statistics(fit, robust_reference(estimator, X, y, weights, labels))


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("kind", "engine", "block"),
    [
        ("plain", "kernel", 1 << 19),
        ("plain", "array", 64),
        ("weights", "array", 1 << 19),
        ("gaps and weights", "kernel", 1 << 19),
        ("gaps", "array", 64),
    ],
)
def test_targets_batches_and_groups_equal_statsmodels(estimator, kind, engine, block, monkeypatch):
    monkeypatch.setattr(gpulsq.libraries.NUMPY, "block_values", block)
    X, Y, weights = messy_crime(kind)
    labels = np.arange(50) % 25 * 7 % 9  # the same in each half, which a batch shares

    def options(rows):
        return {"cov": option(estimator, labels[:rows]), "missing": "drop", "engine": engine}

    X, Y, weights = X[:50], Y[:50], None if weights is None else weights[:50]
    for fit, problems in each_shape_of_call(X, Y, weights, options):
        for at, rows, j in (problems[0], problems[-1]):
            own = None if weights is None else weights[rows]
            expected = robust_reference(estimator, X[rows], Y[rows, j], own, labels[rows])
            assert_statistics(fit, expected, at)


@pytest.mark.parametrize(
    ("route", "estimator"),
    [(r, e) for r in ROUTES for e in (["HAC"] if r.jitted else ["HC3", "HAC", "cluster"])],
    indirect=["route"],
    ids=str,
)
def test_every_route_gives_robust_errors(route, estimator):
    X, Y, weights = messy_crime("weights")
    labels = np.arange(len(X)) % 8
    fit = route.fit(X, Y, weights=weights, cov=option(estimator, labels))
    expected = robust_reference(estimator, X, Y[:, 2], weights, labels)
    assert_allclose(host(fit.stderr)[2], expected.bse, rtol=1e-8)


@pytest.mark.parametrize("keys", [["firm"], ["firm", "decade"]])
def test_clusters_may_be_text_or_several_columns(keys):
    frame = sm.datasets.grunfeld.load_pandas().data.sample(frac=1, random_state=0)
    frame["decade"] = frame.year // 10
    X = frame[["value", "capital"]]
    fit = gpulsq.fit(X, frame.invest, cov=gpulsq.Cluster(frame[keys]))
    labels = frame.groupby(keys).ngroup().to_numpy()
    expected = robust_reference("cluster", X.to_numpy(), frame.invest.to_numpy(), None, labels)
    assert_statistics(fit, expected)


def test_a_cluster_whose_rows_are_all_dropped_does_not_count():
    X, Y = crime()
    labels = np.arange(len(X)) // 6
    y = np.where(labels == 3, np.nan, Y[:, 0])
    fit = gpulsq.fit(X, y, cov=gpulsq.Cluster(labels), missing="drop")
    assert_statistics(fit, robust_reference("cluster", X, y, None, labels))


def test_one_cluster_gives_no_errors():
    fit = gpulsq.fit(*crime(), cov=gpulsq.Cluster(np.zeros(51)))
    assert np.isnan(fit.stderr).all()


def test_no_lags_is_hc0():
    lagless, white = (gpulsq.fit(*crime(), cov=cov) for cov in (gpulsq.HAC(0), "HC0"))
    assert_allclose(lagless.cov, white.cov, rtol=1e-10)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_dependent_column_leaves_the_other_errors_alone(estimator):
    X, Y = crime()
    labels = np.arange(len(X)) % 8
    with pytest.warns(gpulsq.RankWarning):
        fit = gpulsq.fit(np.c_[X, -X[:, 2]], Y[:, 0], cov=option(estimator, labels))
    expected = robust_reference(estimator, X, Y[:, 0], None, labels)
    assert_allclose(fit.stderr, [*expected.bse[:3], np.nan, np.nan], rtol=1e-8)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_undersized_group_leaves_the_others_alone(estimator, engine):
    X, Y = crime()
    groups, labels = np.minimum(np.arange(len(X)), 2), np.arange(len(X)) % 8
    fit = gpulsq.fit_groups(X, Y[:, 0], groups, cov=option(estimator, labels), engine=engine)
    assert np.isnan(fit.stderr[:2]).all()
    assert_statistics(fit, robust_reference(estimator, X[2:], Y[2:, 0], None, labels[2:]), 2)


@pytest.mark.parametrize("intercept", [True, False])
def test_newey_west_errors_of_a_trend_in_time_stamps(intercept):
    co2 = sm.datasets.co2.load_pandas().data.co2
    fit = gpulsq.fit(
        co2.index, co2, degree=2, intercept=intercept, missing="drop", cov=gpulsq.HAC(52)
    )
    seconds = (co2.index - pd.Timestamp(0)).total_seconds().to_numpy()
    powers = np.arange(1 - intercept, 3)
    model = sm.OLS(co2.to_numpy(), (seconds[:, None] / 1e9) ** powers, missing="drop")
    expected = model.fit(cov_type="HAC", cov_kwds={"maxlags": 52}, use_t=True)
    assert_allclose(fit.stderr * 1e9**powers, expected.bse, rtol=1e-8)


@pytest.mark.parametrize("estimator", ["HC1", "HAC", "cluster"])
def test_robust_errors_treat_sigma_as_weights(estimator):
    X, Y = crime()
    sigma, labels = 1.0 + np.arange(len(X)) % 3, np.arange(len(X)) % 8
    fit = gpulsq.fit(X, Y[:, 0], sigma=sigma, cov=option(estimator, labels))
    expected = robust_reference(estimator, X, Y[:, 0], sigma**-2, labels)
    assert_statistics(fit, with_known_variance(expected, sigma))
