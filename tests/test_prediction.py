"""Predictions and their intervals, in every shape of fit."""

import numpy as np
import pytest
from harness import ENGINES, host, on_eager_routes
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact
from scipy.stats import norm
from test_statistics import crime, each_shape_of_call, messy_crime, reference

import gpulsq

NEW = np.array([[12.0, 60, 25], [30, 10, 50], [0, 0, 0], [15, 70, 22], [9, 45, 20]])
NEW_WEIGHTS = np.array([1, 0.5, 4, 2, 1])


def reference_intervals(expected, weights=None):
    prediction = expected.get_prediction(np.column_stack([np.ones(5), NEW]), weights=weights)
    return [prediction.conf_int(obs=obs, alpha=0.2).T for obs in (False, True)]


def intervals(fit, X, **options):
    groups = {"groups": options.pop("groups", None)}
    both = fit.interval(X, 0.8, **groups), fit.interval(X, 0.8, "observation", **groups, **options)
    return np.array([[host(limit) for limit in limits] for limits in both])


@on_eager_routes
def test_every_route_predicts_with_intervals(route):
    X, Y, weights = messy_crime("weights")
    fit, expected = route.fit(X, Y, weights=weights), reference(X, Y[:, 1], weights)
    assert type(fit.predict(route.array(NEW))) is type(route.array(NEW))
    ours = intervals(fit, route.array(NEW), weights=route.array(NEW_WEIGHTS))
    assert_allclose(ours[..., 1], reference_intervals(expected, NEW_WEIGHTS), rtol=1e-8)


@pytest.mark.parametrize("block", [1 << 19, 64])
@pytest.mark.parametrize("cov", ["classical", "HC1"])
@pytest.mark.parametrize("kind", ["plain", "gaps and weights"])
def test_intervals_equal_statsmodels_in_every_shape_of_call(kind, cov, block, monkeypatch):
    monkeypatch.setattr(gpulsq.libraries.NUMPY, "block_values", block)
    X, Y, weights = messy_crime(kind)
    for fit, problems in each_shape_of_call(
        X, Y, weights, lambda _: {"missing": "drop", "cov": cov}
    ):
        ours = intervals(fit, NEW, weights=NEW_WEIGHTS)
        for (*batch, j), rows, _ in problems:
            own = None if weights is None else weights[rows]
            expected = reference(
                X[rows], Y[rows, j], own, cov_type=cov.replace("classical", "nonrobust"), use_t=True
            )
            assert_allclose(
                ours[:, :, *batch, :, j], reference_intervals(expected, NEW_WEIGHTS), 1e-8
            )


@pytest.mark.parametrize("kind", ["plain", "gaps"])
def test_each_new_row_takes_the_interval_of_its_own_group(kind):
    X, Y, _ = messy_crime(kind)
    fit = gpulsq.fit_groups(X, Y, np.arange(len(X)) % 2, missing="drop")
    groups = np.array([1, 0, 1, 1, 0])
    expected = intervals(fit, NEW)[:, :, groups, np.arange(5)]
    assert_allclose(intervals(fit, NEW, groups=groups), expected, rtol=1e-11)


def test_an_observation_interval_adds_the_known_sigma():
    X, Y = crime()
    fit = gpulsq.fit(X, Y[:, 0], sigma=np.full(len(X), 50.0))
    design = np.column_stack([np.ones(5), NEW])
    reach = norm.ppf(0.975) * np.sqrt(np.diag(design @ fit.cov @ design.T) + 30**2)
    lower, upper = fit.interval(NEW, kind="observation", sigma=30.0)
    assert_allclose([fit.predict(NEW) - lower, upper - fit.predict(NEW)], [reach, reach], 1e-9)


@pytest.mark.parametrize("block", [1 << 19, 64])
@pytest.mark.parametrize("own_rows", [False, True])
@pytest.mark.parametrize("targets", [(), (1,), (2, 3)])
@pytest.mark.parametrize("batch", [(), (1,), (3, 2)])
def test_predictions_have_the_batch_then_rows_then_targets(
    batch, targets, own_rows, block, monkeypatch
):
    monkeypatch.setattr(gpulsq.libraries.NUMPY, "block_values", block)
    rng = np.random.default_rng(0)
    fit = gpulsq.fit(rng.normal(size=(*batch, 9, 2)), rng.normal(size=(*batch, 9, *targets)))
    new = rng.normal(size=(*(batch if own_rows else ()), 20, 2))
    params = fit.params.reshape(*batch, -1, 3)
    expected = new @ params[..., 1:].mT + params[..., None, :, 0]
    assert_allclose(
        fit.predict(new), expected.reshape(*batch, 20, *targets), atol=1e-12, strict=True
    )
    assert fit.predict(new[..., :0, :]).shape == (*batch, 0, *targets)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("intercept", [True, False])
def test_predictions_do_not_go_through_the_raw_powers(intercept, engine):
    x = 1.9e9 + np.arange(30.0)
    y = np.sin(np.arange(30) / 5) + 2
    fit = gpulsq.fit(x, y, degree=5, intercept=intercept, engine=engine)
    expected = exact(x, y, degree=5, intercept=intercept)
    assert_allclose(fit.predict(x), expected.fitted, rtol=1e-11)


def test_a_new_row_with_a_gap_gives_nan_for_itself_only():
    X, Y = crime()
    fit = gpulsq.fit(X, Y[:, 0])
    new = np.ma.array(np.where(NEW == 10, np.nan, NEW), mask=NEW == 70)
    assert_array_equal(np.isnan(fit.predict(new)), [0, 1, 0, 1, 0])
    assert_array_equal(np.isnan(fit.interval(new)[0]), [0, 1, 0, 1, 0])


def test_a_deficient_fit_has_intervals_only_where_the_data_reaches():
    X, Y = crime()
    with pytest.warns(gpulsq.RankWarning):
        fit = gpulsq.fit(np.c_[X, X[:, 0] - X[:, 1]], Y[:, 0])
    on, off = (np.c_[NEW, NEW[:, 0] - NEW[:, 1] + step] for step in (0, 1e-3))
    assert_allclose(intervals(fit, on), reference_intervals(reference(X, Y[:, 0])), rtol=1e-8)
    assert np.isnan(fit.interval(off)).all()


def test_one_point_and_one_label_may_be_scalars():
    x, labels = np.arange(12.0), np.array(["a", "b"] * 6)
    y = np.where(labels == "a", 2 * x, -x) + np.cos(x) / 100
    fit, grouped = gpulsq.fit(x, y), gpulsq.fit_groups(x, y, labels)
    assert fit.predict(2.0).shape == () and fit.predict(2.0) == fit.predict([2.0])[0]
    assert fit.interval(np.float64(2))[0] == fit.interval([2.0])[0][0]
    assert_allclose(grouped.predict([1.0, 3.0], groups="b"), [-1, -3], atol=0.02)
