"""Ordinary models at the edges: the mean alone, absent dummies, leverage 1, few clusters."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from harness import ENGINES, host, on_quick_routes
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact
from sklearn.preprocessing import OneHotEncoder

import gpulsq
import gpulsq.xarray
from gpulsq import Cluster, RankWarning, Status
from gpulsq.sklearn import LinearRegression

X = np.arange(24.0)
Y = 1 + 2 * X + np.random.default_rng(0).normal(size=24)
GAP = X == 6


@on_quick_routes()
@pytest.mark.parametrize("features", [X, np.empty((24, 0)), np.c_[X, 1e9 + X]], ids=np.shape)
@pytest.mark.parametrize("method", ["auto", "qr"])
def test_the_mean_alone(route, features, method):
    if route.engine == "kernel":
        route = type(route)(route.library, "auto")
    weights = 1 + X
    degree = 0 if features.size else 1
    result = route.fit(features, Y, degree=degree, weights=weights, method=method, cov="HC1")
    want = sm.WLS(Y, np.ones(24), weights).fit(cov_type="HC1", use_t=True)
    assert result.names == ("intercept",) and host(result.coef).shape == (0,)
    for ours, theirs in {"params": "params", "stderr": "bse", "pvalues": "pvalues"}.items():
        assert_allclose(host(getattr(result, ours)), getattr(want, theirs), rtol=1e-9)
    assert_allclose(host(result.predict(route.array(features))), want.fittedvalues)


@pytest.mark.parametrize("features", [X, pd.DataFrame(index=range(24))], ids=np.shape)
def test_the_mean_through_every_call(features):
    mean = gpulsq.fit(features, Y, degree=0)
    assert (mean.r2, mean.rank, mean.cond) == (0, 1, 1)
    assert_allclose(mean.aic, sm.OLS(Y, np.ones(24)).fit().aic)
    assert "intercept" in str(mean.summary()) and len(mean.to_frame()) == 1 and repr(mean)
    assert_allclose(np.mean(mean.interval(features), 0), Y.mean())
    groups = gpulsq.fit_groups(features, Y, X // 6, degree=0)
    assert_allclose(groups.intercept, Y.reshape(4, 6).mean(1))
    rolling = gpulsq.fit_rolling(features, Y, 5, degree=0)
    assert_allclose(rolling.intercept, pd.Series(Y).rolling(5).mean())
    stream = gpulsq.Accumulator(degree=0).update(features[:9], Y[:9]).update(features[9:], Y[9:])
    assert_allclose(stream.result().stderr, mean.stderr)
    assert_allclose(gpulsq.fit(features, da.from_array(Y, 5), degree=0).stderr, mean.stderr)
    cube = np.c_[Y, np.where(GAP, np.nan, Y), np.ones(24)]
    gappy = gpulsq.fit(features, cube, degree=0, missing="drop")
    assert_allclose(gappy.intercept, np.nanmean(cube, 0))
    if mean.description.terms.features:
        assert_allclose(mean.to_polynomial()(X), Y.mean())
        assert_allclose(mean.plot(X, Y).axes[0].lines[1].get_ydata(), Y.mean())
    with pytest.raises(ValueError, match="nothing to fit"):
        gpulsq.fit(features, Y, degree=0, intercept=False)


@on_quick_routes()
def test_terms_that_are_absent_need_no_rows(route):
    dummies = np.eye(30)[np.arange(24) % 3][:, 1:]
    features = np.stack([np.c_[X, dummies], np.c_[X, dummies + 5]])
    gappy = np.tile(np.where(GAP, np.nan, Y), (2, 1))
    with pytest.warns(RankWarning) if not route.jitted else np.errstate():
        result = route.fit(features, gappy, missing="drop")
    assert_array_equal(host(result.status), [Status.RANK_DEFICIENT, Status.TOO_FEW_ROWS])
    want = exact(np.c_[X, dummies[:, :2]][~GAP], Y[~GAP])
    assert_allclose(host(result.params)[0, :4], want.params, rtol=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_call_without_any_answer_warns(engine):
    for call in (
        lambda: gpulsq.fit_groups(X, Y, X, engine=engine),
        lambda: gpulsq.fit_rolling(X, Y, 30, engine=engine),
        lambda: gpulsq.fit(X, np.tile(Y[:, None], 40_000), min_rows=25, engine=engine),
    ):
        with pytest.warns(RankWarning, match="No problem has enough usable rows"):
            assert (call().status == Status.TOO_FEW_ROWS).all()


@on_quick_routes()
@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_a_row_of_leverage_one_spoils_only_its_own_parameter(route, cov):
    want = sm.OLS(Y[~GAP], sm.add_constant(X[~GAP])).fit(cov_type=cov).bse
    result = route.fit(np.c_[X, GAP], Y, cov=cov)
    assert_allclose(host(result.stderr), [*want, np.nan], rtol=1e-9)
    lower, _ = result.interval(route.array(np.c_[X, GAP]))
    assert_array_equal(np.isnan(host(lower)), GAP)
    lazy = gpulsq.fit(np.c_[X, GAP], da.from_array(Y, 5), cov=cov)
    assert_allclose(lazy.stderr, [*want, np.nan], rtol=1e-9)


def test_a_sandwich_that_is_zero_by_construction():
    treated = (X > 9) * 1.0
    assert np.isnan(gpulsq.fit(treated, Y, cov=Cluster(treated)).pvalues).all()
    alone = gpulsq.fit(np.c_[~GAP, GAP], Y, intercept=False, cov="HC1")
    assert_array_equal(np.isnan(alone.stderr), [False, True])


@pytest.mark.parametrize("cov", ["HC1", gpulsq.HAC(2), Cluster(X // 4)], ids=str)
def test_t_and_f_agree_under_robust_errors(cov):
    result = gpulsq.fit(np.cos(X), Y, cov=cov)
    assert_allclose(result.pvalues[1], result.f_test([[0, 1]]).pvalue, rtol=1e-9)
    assert_allclose(result.conf_int(1 - result.pvalues[1])[1].prod(), 0, atol=1e-8)


def test_known_errors_enter_the_likelihood():
    from scipy.stats import norm

    sigma = 1 + X / 10
    result = gpulsq.fit(X, Y, sigma=sigma)
    deviance = -2 * norm.logpdf(Y, result.predict(X), sigma).sum()
    assert_allclose([result.aic, result.bic], [deviance + 4, deviance + 2 * np.log(24)])


@pytest.mark.parametrize("engine", ENGINES)
def test_leave_one_out_through_the_origin(engine):
    def error(x, y, degree):
        Q = np.linalg.qr(x[:, None] ** np.arange(1, degree + 1))[0]
        return (((y - Q @ (Q.T @ y)) / (1 - (Q * Q).sum(1))) ** 2).sum()

    for rng in map(np.random.default_rng, range(8)):
        x = rng.uniform(0, 10, 300)
        y = 2 * x + rng.normal(size=300)
        found = gpulsq.select_degree(x, y, 4, criterion="loo", intercept=False, engine=engine)
        assert found.degree == 1 + np.argmin([error(x, y, degree) for degree in (1, 2, 3, 4)])


@pytest.mark.parametrize("criterion", ["bic", "loo"])
@pytest.mark.parametrize("flag", [X % 2, GAP], ids=["half", "one row"])
@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
def test_an_indicator_does_not_cap_the_degree(criterion, flag):
    assert gpulsq.select_degree(np.c_[X, flag], Y + X**2, 2, criterion=criterion).degree == 2


def test_a_null_cluster_label_matters_only_in_a_row_that_is_used():
    labels, gappy = np.where(X < 5, np.nan, X // 3), np.where(X < 5, np.nan, Y)
    want, cov = gpulsq.fit(X[5:], Y[5:], cov=Cluster(labels[5:])).stderr, Cluster(labels)
    for found in (
        gpulsq.fit(X, gappy, cov=cov, missing="drop"),
        gpulsq.fit(pd.DataFrame({"x": X}), Y, cov=cov, weights=X >= 5),
        gpulsq.fit(X, da.from_array(gappy, 4), cov=cov, missing="drop"),
        gpulsq.fit_groups(X, Y, labels * 0, cov=cov, missing="drop"),
    ):
        assert_allclose(found.stderr.ravel(), want)
    for y in (
        np.c_[gappy, np.where(X < 4, np.nan, Y)],
        da.from_array(np.where(X < 4, np.nan, Y), 3),
    ):
        with pytest.raises(ValueError, match=r"labels\[4\] is NaN"):
            gpulsq.fit(X, y, cov=cov, missing="drop")


def test_group_keys_with_one_name():
    day = pd.Series(pd.date_range("2024-12-20", periods=24), name="day")
    result = gpulsq.fit_groups(X, Y, (day.dt.year, day.dt.month))
    assert result.groups.tolist() == [(2024, 12), (2025, 1)]
    assert result.to_frame().columns[:2].tolist() == ["day0", "day1"]
    assert np.isfinite(result.predict(X, groups=(day.dt.year, day.dt.month))).all()


@pytest.mark.parametrize("output", ["pandas", "numpy"])
def test_the_response_of_a_formula_is_one_target(output):
    y, features = model_matrix("y ~ x", pd.DataFrame({"x": X, "y": Y}), output=output)
    for given in (features, da.from_array(np.asarray(features), 5)):
        assert_allclose(
            gpulsq.fit(given, y, intercept=False).stderr, exact(X, Y).stderr, strict=True
        )


@pytest.mark.filterwarnings("ignore::gpulsq.RankWarning")
def test_sparse_input_is_made_dense_a_chunk_at_a_time(monkeypatch):
    monkeypatch.setattr("gpulsq.sources.batch.CHUNK_VALUES", 40)
    sparse = OneHotEncoder().fit_transform((X % 4)[:, None])
    made = []
    toarray = type(sparse).toarray
    monkeypatch.setattr(
        type(sparse), "toarray", lambda self: made.append(self.shape[0]) or toarray(self)
    )
    LinearRegression(ridge=1.0).fit(sparse[:, :1].tocsc(), Y)
    model = LinearRegression().fit(sparse, Y)
    assert min(made) < 24
    assert_allclose(model.predict(sparse), np.tile(Y.reshape(6, 4).mean(0), 6))


@pytest.mark.parametrize("engine", ["kernel", "array"])
def test_leverage_one_is_recognised_beside_nearly_collinear_columns(engine):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 40, 3)), rng.normal(size=(100, 40))
    X[..., 1] = X[..., 0] + 1e-7 * X[..., 1]
    X[..., 2] = np.arange(40) == 7
    stderr = gpulsq.fit(X, y, cov="HC3", engine=engine).stderr
    assert np.isnan(stderr[:, 3]).all()
    assert np.isfinite(stderr[:, :3]).all()
