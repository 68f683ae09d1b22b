"""The estimator behaves like scikit-learn's own."""

import subprocess
import sys
import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from harness import Route, host
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import gpulsq
from gpulsq.sklearn import LinearRegression

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 3))
Y = X @ rng.normal(size=(3, 2)) + X[:, :1] ** 2 + 0.1 * rng.normal(size=(80, 2))
WEIGHTS = rng.uniform(0, 2, 80)


@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning", "ignore:partial_fit starts afresh")
@parametrize_with_checks([LinearRegression(), LinearRegression(degree=2, ridge=0.1)])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:partial_fit starts afresh")
def test_column_names_are_checked():
    check_dataframe_column_names_consistency("LinearRegression", LinearRegression())


@pytest.mark.parametrize("y", [Y[:, 0], Y[:, :1], Y], ids=["1d", "column", "2d"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_it_equals_linear_regression(y, fit_intercept):
    ours = LinearRegression(fit_intercept=fit_intercept).fit(X, y, WEIGHTS)
    theirs = linear_model.LinearRegression(fit_intercept=fit_intercept).fit(X, y, WEIGHTS)
    assert_allclose(ours.coef_, theirs.coef_, 1e-10, strict=True)
    assert_allclose(ours.intercept_, theirs.intercept_, 1e-10)
    assert_allclose(ours.predict(X), theirs.predict(X), 1e-10, strict=True)
    assert ours.score(X, y, WEIGHTS) == pytest.approx(theirs.score(X, y, WEIGHTS))
    assert ours.rank_ == theirs.rank_


def test_it_equals_ridge_on_polynomial_features():
    ours = LinearRegression(degree=2, interactions=True, ridge=3.0).fit(X, Y)
    theirs = make_pipeline(PolynomialFeatures(include_bias=False), linear_model.Ridge(3.0))
    assert_allclose(ours.coef_, theirs.fit(X, Y)[-1].coef_, 1e-9)


def test_partial_fit_equals_fit():
    model = LinearRegression(degree=2)
    for rows in np.split(np.arange(80), [20, 21, 50]):
        model.partial_fit(X[rows], Y[rows], WEIGHTS[rows])
    expected = gpulsq.fit(X, Y, degree=2, weights=WEIGHTS)
    assert_allclose(
        [model.coef_, model.result_.stderr[:, 1:]], [expected.coef, expected.stderr[:, 1:]]
    )


def test_partial_fit_after_fit_says_that_it_starts_afresh():
    model = LinearRegression().partial_fit(X, Y).fit(X, Y)
    with pytest.warns(UserWarning, match="afresh"):
        model.partial_fit(X[:10], Y[:10])
    assert model.result_.nobs.tolist() == [10, 10]


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_name_the_parameters(library):
    frame = library.DataFrame(dict(zip("abc", X.T, strict=True)))
    model = LinearRegression().fit(frame, Y[:, 0])
    assert list(model.feature_names_in_) == list(model.result_.names[1:]) == ["a", "b", "c"]
    assert_allclose(model.predict(frame), gpulsq.fit(X, Y[:, 0]).predict(X))


def test_a_parallel_search_finds_the_degree():
    pipeline = make_pipeline(StandardScaler(), LinearRegression())
    search = GridSearchCV(pipeline, {"linearregression__degree": [1, 2]}, cv=3, n_jobs=2)
    assert search.fit(X, Y).best_params_ == {"linearregression__degree": 2}


@pytest.mark.parametrize(
    "route", [Route("jax", "array"), Route("cupy", "array")], indirect=True, ids=str
)
def test_device_arrays_stay_on_their_device(route):
    x, y, weights = map(route.array, (X, Y, WEIGHTS))
    model, expected = LinearRegression().fit(x, y, weights), LinearRegression().fit(X, Y, WEIGHTS)
    assert type(model.coef_) is type(model.predict(x)) is type(x)
    assert_allclose(host(model.coef_), expected.coef_)
    assert model.score(x, y) == pytest.approx(expected.score(X, Y))


def test_dask_arrays_are_fitted_by_chunk():
    model = LinearRegression().fit(da.from_array(X, 30), da.from_array(Y, 30))
    assert_allclose(model.coef_, gpulsq.fit(X, Y).coef)


def test_large_input_is_not_copied():
    x = np.random.default_rng(1).normal(size=(400_000, 8))
    y = x[:, 0] + x[::-1, 1]
    LinearRegression().fit(x, y)
    tracemalloc.start()
    LinearRegression().fit(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes


def test_adapters_are_imported_on_first_use():
    code = (
        "import sys, gpulsq; assert not {'sklearn', 'xarray', 'dask'} & set(sys.modules); "
        "gpulsq.sklearn.LinearRegression, gpulsq.xarray.fit"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
