import sys

import narwhals as nw
import numpy as np
import pandas as pd
import pytest
from oracle import exact

import gpulsq

RANDOM = np.random.default_rng(0)
x = RANDOM.uniform(0, 10, 24)
y = 1 + 2 * x + RANDOM.normal(size=24)
LABELS = np.array(["north", "south", "west"] * 8)
LIBRARIES = ["pandas", "polars", "pyarrow"]


def columns_of(frame):
    return nw.from_native(frame).to_dict(as_series=False)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_single_problem_has_a_row_for_each_parameter(library):
    result = gpulsq.fit(x, y, degree=2)
    frame = result.to_frame(library)
    assert type(frame).__module__.startswith(library)
    assert columns_of(frame) == {
        "term": ["intercept", "x0", "x0^2"],
        "estimate": result.params.tolist(),
        "stderr": result.stderr.tolist(),
        "statistic": result.tvalues.tolist(),
        "pvalue": result.pvalues.tolist(),
        "lower": result.conf_int()[:, 0].tolist(),
        "upper": result.conf_int()[:, 1].tolist(),
    }


@pytest.mark.parametrize("library", LIBRARIES)
def test_groups_have_a_row_for_each_key_and_target(library):
    months = np.repeat(np.array(["2024-01", "2024-02"], "datetime64[M]"), 12)
    keys = np.rec.fromarrays([LABELS, months], names="side,month")
    result = gpulsq.fit_groups(x, pd.DataFrame({"up": y, "down": -y}), keys)
    columns = columns_of(result.to_frame(library))
    assert columns["side"] == ["north"] * 4 + ["south"] * 4 + ["west"] * 4
    assert [month.month for month in columns["month"]] == [1, 1, 2, 2] * 3
    assert columns["target"] == ["up", "down"] * 6
    assert columns["x0"] == result.coef.ravel().tolist()
    assert columns["x0_stderr"] == result.stderr[..., 1].ravel().tolist()
    assert columns["x0_pvalue"] == result.pvalues[..., 1].ravel().tolist()
    assert columns["r2"] == result.r2.ravel().tolist()
    assert columns["status"] == ["OK"] * 12


def test_a_batch_is_indexed_by_its_axes():
    result = gpulsq.fit(x.reshape(2, 3, 4, 1), RANDOM.normal(size=(2, 3, 4, 5)))
    frame = result.to_frame()
    at = (frame.problem0, frame.problem1, frame.target)
    np.testing.assert_array_equal(frame.intercept, result.intercept[at])


def test_names_that_are_taken_get_an_underscore():
    names = ["r2", "r2_", "intercept", "status", "a", "a_stderr"]
    X = pd.DataFrame(RANDOM.normal(size=(24, 6)), columns=names)
    result = gpulsq.fit_groups(X, y, pd.Series(LABELS, name="status"))
    frame = result.to_frame()
    terms = ["intercept", "r2__", "r2_", "intercept_", "status__", "a", "a_stderr"]
    np.testing.assert_array_equal(frame[terms], result.params)
    np.testing.assert_array_equal(frame.r2, result.r2)
    np.testing.assert_array_equal(frame.a_stderr_, result.stderr[:, 5])
    np.testing.assert_array_equal(frame.status_, result.groups)


def test_ridge_exports_no_errors():
    assert list(gpulsq.fit(x, y, ridge=1.0).to_frame()) == ["term", "estimate"]
    assert "x0_stderr" not in gpulsq.fit_groups(x, y, LABELS, ridge=1.0).to_frame()


def test_a_frame_is_the_callers_to_change():
    result = gpulsq.fit(x, y)
    frame = result.to_frame()
    frame.loc[0, "estimate"] = 99.0
    assert result.params[0] != 99.0


def test_the_default_library_is_the_first_that_is_installed(monkeypatch):
    result = gpulsq.fit(x, y)
    with pytest.raises(ValueError, match="polars"):
        result.to_frame("excel")
    for library in LIBRARIES[:2]:
        assert type(result.to_frame()).__module__.startswith(library)
        monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        result.to_frame()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("rows", [40, 300])  # small problems take a more careful method
@pytest.mark.parametrize(
    ("start", "span", "degree"),
    [(-8.8, 5.7, 10), (1.7e9 + 0.1, 60, 3), (2.0**30 - 1e-3, 2e-3, 2), (0, 1e-20, 3), (5, 1e9, 1)],
)
def test_a_polynomial_keeps_the_digits_of_the_fit(start, span, degree, rows, intercept):
    share = np.random.default_rng(rows).uniform(size=rows)
    at, values = start + span * share, np.sin(3 * share) + 0.01 * np.cos(1e3 * share)
    options = {"degree": degree, "intercept": intercept}
    polynomial = gpulsq.fit(at, values, **options).to_polynomial()
    assert isinstance(polynomial, np.polynomial.Polynomial)
    np.testing.assert_allclose(
        polynomial(at), exact(at, values, **options).fitted, atol=1e-11, rtol=0
    )


@pytest.mark.parametrize("method", ["cholesky", "qr"])
def test_the_domain_of_a_polynomial_is_about_that_of_the_data(method):
    polynomial = gpulsq.fit(1e6 * x + 1e9, y, degree=2, method=method).to_polynomial()
    assert 0.3e7 < np.ptp(polynomial.domain) < 3e7
    assert 1e9 < polynomial.domain.mean() < 1e9 + 1e7


def test_a_polynomial_of_dates_takes_seconds():
    days = pd.date_range("2024-01-01", periods=24)
    result = gpulsq.fit(days, y, degree=3)
    seconds = [day.timestamp() for day in days]
    np.testing.assert_allclose(result.to_polynomial()(seconds), result.predict(days), rtol=1e-13)


def test_many_problems_give_an_array_of_polynomials_of_their_own_degrees():
    targets = np.c_[y + x**2, y + x**3, np.full(24, np.nan)]
    result = gpulsq.select_degree(x, targets, 4, missing="drop")
    polynomials = result.to_polynomial()
    assert polynomials.shape == (3,)
    assert [polynomial.degree() for polynomial in polynomials[:2]] == [2, 3]
    values = np.transpose([polynomial(x) for polynomial in polynomials])
    np.testing.assert_allclose(values, result.predict(x))


def test_several_features_make_no_polynomial():
    with pytest.raises(ValueError, match="one feature, and this has 2"):
        gpulsq.fit(np.c_[x, y], y).to_polynomial()
