"""Bad input gets an error that names the cause and the fix."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from formulaic import model_matrix
from harness import ENGINES, on_eager_routes
from test_statistics import messy_crime

import gpulsq
from gpulsq import HAC, Accumulator, Cluster

RNG = np.random.default_rng(0)
X, Y, ONES = RNG.normal(size=(10, 2)), RNG.normal(size=10), np.ones(10)

CALLS = {
    "fit": gpulsq.fit,
    "fit_groups": lambda X, y, **options: gpulsq.fit_groups(X, y, np.arange(10) % 2, **options),
    "fit_rolling": lambda X, y, **options: gpulsq.fit_rolling(X, y, 4, **options),
    "select_degree": lambda X, y, **options: gpulsq.select_degree(X, y, 2, **options),
    "Accumulator": lambda X, y, weights=None, sigma=None, **options: (
        Accumulator(**options).update(X, y, weights, sigma).result()
    ),
}


def spoiled(array, position, value):
    array = array.copy()
    array[position] = value
    return array


BAD_VALUES = [
    ({"X": spoiled(X, (0, 1), np.nan)}, r'X\[0, 1\] is NaN.*missing="drop"'),
    ({"y": spoiled(Y, [6, 9], np.nan)}, r'y\[6\] is NaN.*missing="drop"'),
    ({"weights": spoiled(ONES, 2, np.nan)}, r"weights\[2\] is NaN"),
    ({"y": spoiled(Y, 9, np.nan), "weights": spoiled(ONES, 9, 0)}, r"y\[9\] is NaN"),
    ({"X": spoiled(X, (9, 0), -np.inf), "missing": "drop"}, r"X\[9, 0\] is infinite"),
    (
        {"X": spoiled(X, 3, np.nan), "y": spoiled(Y, 3, np.inf), "missing": "drop"},
        r"y\[3\] is infinite",
    ),
    ({"weights": spoiled(ONES, 1, np.inf)}, r"weights\[1\] is infinite"),
    ({"weights": spoiled(ONES, 4, -1e-9)}, r"weights\[4\] is negative"),
    (
        {"y": spoiled(Y, 4, np.nan), "weights": spoiled(ONES, 4, -1), "missing": "drop"},
        r"weights\[4\] is negative",
    ),
    ({"sigma": spoiled(ONES, 5, 0)}, r"sigma\[5\] is not positive"),
    ({"sigma": spoiled(ONES, 5, -2)}, r"sigma\[5\] is not positive"),
    ({"sigma": spoiled(ONES, 5, np.inf)}, r"sigma\[5\] is infinite"),
]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("changes", "message"), BAD_VALUES)
def test_a_bad_value_is_named_with_its_position(changes, message, call, engine):
    with pytest.raises(ValueError, match=message):
        CALLS[call](**{"X": X, "y": Y} | changes, engine=engine)


@on_eager_routes
def test_every_route_names_a_bad_value(route):
    X, Y, weights = messy_crime("weights")
    with pytest.raises(ValueError, match=r"y\[40, 2\] is NaN"):
        route.fit(X, spoiled(Y, (40, 2), np.nan), weights=weights)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("method", ["auto", "extended"])
@pytest.mark.parametrize("gap", [0.0, np.nan])
def test_cuda_does_not_take_infinity_for_a_gap(gap, method, engine, cupy):
    Xs = spoiled(np.stack([X, X]), (1, 7), [np.inf, gap])
    options = {"missing": "drop", "method": method, "backend": "cupy", "engine": engine}
    with pytest.raises(ValueError, match=r"X\[1, 7, 0\] is infinite"):
        gpulsq.fit(Xs, np.stack([Y, Y]), **options)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"y": Y[:9]}, ValueError, r"\(10, 2\).*\(9,\).*same number of rows"),
        ({"X": X.T}, ValueError, r"\(2, 10\).*\(10,\).*X\.T"),
        ({"y": np.stack([Y] * 3)}, ValueError, r"\(3, 10\).*y\.T"),
        ({"X": np.stack([X] * 3), "y": Y[:9]}, ValueError, "batch axes"),
        ({"X": 1.0}, ValueError, "scalar"),
        ({"X": [[1, 2], [3]]}, ValueError, "rectangular.*fit_groups"),
        ({"weights": ONES[:, None]}, ValueError, r"\(10, 1\).*\(10,\)"),
        ({"X": X[:0], "y": Y[:0]}, ValueError, "empty"),
        ({"y": X[:, :0]}, ValueError, "empty"),
        ({"weights": ONES, "sigma": ONES}, ValueError, "not both"),
        ({"y": Y * 1j}, TypeError, "y is complex"),
        ({"X": X.astype(str)}, TypeError, "text"),
        ({"X": scipy.sparse.csr_array(X)}, TypeError, "sparse.*toarray"),
        ({"X": model_matrix("y", pd.DataFrame({"y": Y}), output="sparse")}, TypeError, "sparse"),
        ({"X": np.arange(10).astype("m8[M]")}, TypeError, "no length in seconds"),
        ({"missing": "omit"}, ValueError, "missing='omit'.*'drop'"),
        ({"method": "svd"}, ValueError, "method='svd'.*'cholesky'"),
        ({"engine": "gpu"}, ValueError, "engine='gpu'.*'kernel'"),
        ({"backend": "torch"}, ValueError, "backend='torch'.*'cupy'"),
        ({"cov": "HC4"}, ValueError, r"cov='HC4'.*HAC\(lags\)"),
        ({"intercept": "no"}, ValueError, "intercept must be True or False"),
        ({"ridge": -1.0}, ValueError, "ridge"),
        ({"ridge": np.nan}, ValueError, "ridge"),
        ({"ridge": [1.0, 2.0]}, ValueError, "ridge"),
        ({"ridge": 1.0, "cov": "HC0"}, ValueError, "ridge"),
        ({"min_rows": 0}, ValueError, "min_rows must be at least 1"),
        ({"fit_intercept": False}, TypeError, "fit_intercept"),
        ({"X": np.ones((10, 5000))}, ValueError, "limit is 4,096"),
    ],
)
def test_a_bad_argument_is_refused_by_every_call(changes, error, message, call):
    with pytest.raises(error, match=message):
        CALLS[call](**{"X": X, "y": Y} | changes)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gpulsq.fit(X, Y, degree=-1), "degree must be at least 0"),
        (lambda: gpulsq.fit(X, Y, degree=2.0), "degree must be an integer"),
        (lambda: gpulsq.fit(X, Y, degree=1000), "limit is 32"),
        (lambda: gpulsq.fit(np.ones((10, 99)), Y, degree=30, interactions=True), "no interactions"),
        (lambda: HAC(-1), "lags"),
        (lambda: gpulsq.fit(X, Y, cov=HAC(10)), "fewer than the 10 rows"),
        (lambda: gpulsq.fit(X, Y, cov=Cluster([1, 2])), "each of 10 rows"),
        (lambda: gpulsq.fit(X, Y, cov=Cluster(spoiled(ONES, 3, np.nan))), r"\[3\] is NaN"),
        (lambda: gpulsq.fit_groups(X, Y, [0, 1]), "each of 10 rows"),
        (lambda: gpulsq.fit_groups(X, Y, [None] * 10, missing="drop"), "Every label"),
        (lambda: gpulsq.fit_groups(X[None], Y[None], ONES), "one table"),
        (lambda: gpulsq.fit_rolling(X, Y, 0), "window must be at least 1"),
        (lambda: gpulsq.fit_rolling(X, Y, "3D"), "on="),
        (lambda: gpulsq.fit_rolling(X, Y, 4, min_rows=5), "more than a window"),
        (lambda: gpulsq.fit_rolling(X, Y, 4, cov="HC1"), "second pass"),
        (lambda: Accumulator(cov=HAC(2)), "second pass"),
        (lambda: Accumulator().merge(Accumulator(degree=2)), "degree=1 and 2"),
        (lambda: gpulsq.select_degree(X, Y, 2, criterion="cv"), "criterion='cv'.*'loo'"),
        (lambda: gpulsq.select_degree(X, Y, 2, ridge=1.0), "criterion='loo'"),
        (lambda: gpulsq.fit(X, Y).conf_int(95), "such as 0.95"),
        (lambda: gpulsq.fit(X, Y).t_test([1, 0]), "3 parameters.*intercept, x0, x1"),
        (lambda: gpulsq.fit(X, Y).f_test([[0, 1, 0], [0, 2, 0]], [0, 1]), "contradict"),
        (lambda: gpulsq.fit(X, Y).predict([1.0, 2.0]), r"X\[None, :\]"),
        (lambda: gpulsq.fit(X, Y).predict(X, groups=ONES), "fit_groups"),
        (lambda: gpulsq.fit(X, Y).interval(X, kind="prediction"), "'observation'"),
        (lambda: gpulsq.fit(X, Y, weights=ONES).interval(X, kind="observation"), "weights="),
        (lambda: gpulsq.fit(X, Y, sigma=ONES).interval(X, kind="observation"), "sigma="),
    ],
)
def test_a_bad_request_names_the_fix(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "statistic", ["stderr", "tvalues", "pvalues", "cov", "conf_int", "t_test", "f_test", "interval"]
)
def test_a_ridge_fit_has_no_errors(statistic):
    fit = gpulsq.fit(X, Y, ridge=1.0)
    arguments = {"t_test": [[0, 1, 0]], "f_test": [[0, 1, 0]], "interval": [X]}.get(statistic, [])
    with pytest.raises(ValueError, match="ridge=0"):
        getattr(fit, statistic)(*arguments)


def test_a_backend_that_cannot_run_is_not_replaced_by_another():
    program = (
        "import sys; sys.modules['cupy'] = None; import gpulsq; "
        "gpulsq.fit([0, 1, 2], [1, 0, 2], backend='cupy')"
    )
    failure = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "BackendError" in failure and "pip install" in failure
