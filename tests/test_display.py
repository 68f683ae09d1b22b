import pickle
import subprocess
import sys
import warnings
from xml.etree import ElementTree

import jax
import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from harness import Route
from matplotlib import pyplot

import gpulsq

matplotlib.use("agg")

RANDOM = np.random.default_rng(0)
x = RANDOM.uniform(0, 10, 24)
y = 1 + 2 * x + RANDOM.normal(size=24)
WIDE = RANDOM.normal(size=(24, 3))
CUBE = y[:, None, None] + RANDOM.normal(size=(24, 4, 5))
LABELS = np.array(["north", "south", "west"] * 8)
KEYS = pd.DataFrame({"side": LABELS, "half": np.arange(24) // 12})
GAPS = np.where(np.arange(24)[:, None] < [0, 3, 24], np.nan, y[:, None])

# The call, X, y, the options of the fit, and the options that plot needs as well.
KINDS = {
    "single": (gpulsq.fit, x, y, {"degree": 2}, {}),
    "several features": (gpulsq.fit, WIDE, y, {}, {}),
    "no intercept": (gpulsq.fit, x, y, {"degree": 2, "intercept": False}, {}),
    "targets": (gpulsq.fit, x, CUBE, {}, {}),
    "gaps": (gpulsq.fit, x, GAPS, {"missing": "drop"}, {}),
    "batch": (gpulsq.fit, x.reshape(2, 2, 6, 1), y.reshape(2, 2, 6), {}, {}),
    "groups": (gpulsq.fit_groups, x, y, {}, {"groups": LABELS}),
    "keys and targets": (gpulsq.fit_groups, x, CUBE[:, 0], {}, {"groups": KEYS}),
    "rolling": (gpulsq.fit_rolling, x, y, {"window": 8}, {}),
    "rolling groups": (gpulsq.fit_rolling, x, y, {"window": 4, "ridge": 1.0}, {"groups": LABELS}),
    "selected": (gpulsq.select_degree, x, y, {"max_degree": 3}, {}),
    "selected targets": (gpulsq.select_degree, x, CUBE[:, 0], {"max_degree": 3}, {}),
    "ridge": (gpulsq.fit, x, y, {"ridge": 1.0}, {}),
    "robust": (gpulsq.fit, x, CUBE[:, 0], {"cov": gpulsq.Cluster(LABELS)}, {}),
    "sigma": (gpulsq.fit, x, y, {}, {"sigma": 1 + x}),
    "rank deficient": (gpulsq.fit, np.c_[x, x], y, {}, {}),
    "too few rows": (gpulsq.fit, x, y, {"min_rows": 30}, {}),
    "no freedom": (gpulsq.fit, x[:2], y[:2], {}, {}),
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def cells_of(result):
    page = ElementTree.fromstring(result._repr_html_().replace("<br>", "<br/>"))
    return [cell.text for cell in page.iter() if cell.tag in ("td", "th")]


def numbers_in_row(summary, name):
    (line,) = (line for line in summary.splitlines() if line.startswith(name + " "))
    return [float(word) for word in line.removeprefix(name).split()]


def legend_of(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_fit_can_be_shown(kind):
    call, X, Y, options, shared = KINDS[kind]
    with warnings.catch_warnings(action="ignore", category=gpulsq.RankWarning):
        result = call(X, Y, **options, **shared)
    statuses = {gpulsq.Status(code).name for code in np.ravel(result.status)}
    assert len(repr(result).splitlines()) == 1
    assert all(status in repr(result) for status in statuses - {"OK"})
    assert all(word in result.summary() for word in {"x0", *statuses})
    assert {"x0", *statuses} <= set(cells_of(result))
    assert len(result.to_frame()) == (np.size(result.status) if result.shape else len(result.names))
    assert all(panel.lines for panel in result.plot(X, Y, **shared).axes)


@pytest.mark.parametrize(
    ("route", "targets"),
    [
        (Route("jax", "array", jitted=True), y),
        (Route("strict", "array"), CUBE[:, 0]),
        (Route("cupy", "array"), y),
        (Route("cupy", "array"), CUBE[:, 0]),
    ],
    indirect=["route"],
    ids=["jax", "strict", "cupy", "cupy-targets"],
)
def test_other_backends_show_the_same(route, targets):
    expected, result = gpulsq.fit(x, targets), route.fit(x, targets)
    assert repr(result) == repr(expected)
    assert cells_of(result) == cells_of(expected)
    np.testing.assert_allclose(
        np.ravel(result.to_polynomial())[0](x), np.ravel(expected.to_polynomial())[0](x)
    )
    drawn = result.plot(route.array(x), route.array(targets)).axes[1].lines[0]
    np.testing.assert_allclose(
        drawn.get_xydata(), expected.plot(x, targets).axes[1].lines[0].get_xydata()
    )


@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_the_summary_has_the_numbers_of_statsmodels(cov):
    peer = sm.OLS(y, sm.add_constant(x)).fit(
        cov_type=cov.replace("classical", "nonrobust"), use_t=True
    )
    summary = gpulsq.fit(pd.Series(x, name="dose"), y, cov=cov).summary()
    expected = np.c_[peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()]
    np.testing.assert_allclose(numbers_in_row(summary, "dose"), expected[1], rtol=5e-3)
    quality = [peer.rsquared, peer.ssr, peer.rsquared_adj, peer.scale**0.5, peer.aic, peer.bic]
    np.testing.assert_allclose(numbers_in_row(summary, "OK"), [24, 22, 2, *quality], rtol=1e-3)
    assert "P>|t|" in summary and "P>|z|" in gpulsq.fit(x, y, sigma=1.0).summary()


def test_a_summary_is_text_that_shows_without_quotes():
    summary = gpulsq.fit(x, y).summary()
    assert isinstance(summary, str)
    assert repr(summary) == f"{summary}"
    assert pickle.loads(pickle.dumps(summary))._repr_html_() == summary._repr_html_()


def test_ridge_shows_no_errors():
    result = gpulsq.fit(x, y, ridge=1.0)
    assert "stderr" not in result.summary()
    assert legend_of(result.plot(x, y)) == ["data", "fit"]


def test_a_selected_degree_hides_its_padding():
    result = gpulsq.select_degree(x, y + x**2, 4)
    assert "degree 2 chosen from 1 to 4" in result.summary()
    assert "x0^3" not in result.summary() + repr(result)


def test_a_close_fit_does_not_look_exact():
    assert "r2=0.99999999" in repr(gpulsq.fit(x, 1e5 * x + y))


def test_a_large_batch_shows_counts_and_percentiles():
    slopes = np.linspace(0, 1, 150_000)
    targets = x[:4, None] * slopes + y[:4, None] - gpulsq.fit(x[:4], y[:4]).coef * x[:4, None]
    targets[:, :7] = np.nan
    result = gpulsq.fit(x[:4], targets, missing="drop", engine="array")
    assert "149,993 OK, 7 TOO_FEW_ROWS" in repr(result)
    assert len(result.summary().splitlines()) < 25
    assert "a random 100,000" in result.summary()
    percentiles = numbers_in_row(result.summary(), "x0")
    np.testing.assert_allclose(percentiles, [0.05, 0.25, 0.5, 0.75, 0.95], atol=0.01)


def test_a_wide_model_says_what_it_leaves_out():
    result = gpulsq.fit(RANDOM.normal(size=(300, 110)), RANDOM.normal(size=300), engine="array")
    assert "11 more terms" in result.summary()
    assert len(repr(result)) < 200


def test_names_stay_text():
    name = "<b>&$\\cost$\n"
    X, target = pd.DataFrame({name: x}), pd.Series(y, name=name)
    labels = np.array([name, "_private"] * 12)
    single, grouped = gpulsq.fit(X, target), gpulsq.fit_groups(X, target, labels)
    for result in (single, grouped):
        assert name in cells_of(result)
        assert "<b>" not in result._repr_html_()
        assert name not in result.summary() + repr(result)  # the line break is spelled out
    figure = grouped.plot(X, target, groups=labels)
    figure.canvas.draw()  # as mathtext, the name would not parse
    assert legend_of(figure) == [f"group {name}", "group _private"]
    assert (figure.axes[0].get_ylabel(), figure.axes[1].get_xlabel()) == (name, name)
    gpulsq.fit_rolling(X, target, 8).plot(X, target).canvas.draw()


def test_a_traced_fit_has_a_repr_and_refuses_to_export():
    def show(x, y):
        result = gpulsq.fit(x, y)
        assert "traced" in repr(result)
        assert "traced" in result._repr_html_()
        for export in (result.to_frame, result.to_polynomial, lambda: result.plot(x, y)):
            with pytest.raises(TypeError, match=r"[Rr]eturn the Fit"):
                export()
        return result

    assert "without values" in repr(jax.eval_shape(show, x.astype("f4"), y.astype("f4")))


@pytest.mark.parametrize("leaf", [lambda a: None, lambda a: object(), np.shape, np.sum, np.isnan])
def test_a_pytree_of_other_leaves_has_a_repr(leaf):
    assert "without values" in repr(jax.tree.map(leaf, gpulsq.fit(x, y)))


def test_the_plot_draws_data_curve_bands_and_residuals():
    result = gpulsq.fit(x, y, degree=2)
    top, bottom = result.plot(x, y, level=0.9).axes
    data, curve = top.lines
    grid = curve.get_xdata()
    np.testing.assert_array_equal(data.get_xydata(), np.c_[x, y])
    assert (grid[0], grid[-1]) == (x.min(), x.max())
    np.testing.assert_allclose(curve.get_ydata(), result.predict(grid))
    np.testing.assert_allclose(bottom.lines[0].get_ydata(), y - result.predict(x))
    for band, kind in zip(top.collections, ("mean", "observation"), strict=True):
        edges = band.get_paths()[0].vertices[:, 1]
        np.testing.assert_allclose(np.unique(edges), np.unique(result.interval(grid, 0.9, kind)))


def test_the_plot_leaves_out_deleted_rows_and_weights_the_residuals():
    weights = np.arange(24.0)
    result = gpulsq.fit(x, y, weights=weights)
    drawn = result.plot(x, y, weights=weights).axes[1].lines[0].get_ydata()
    np.testing.assert_allclose(drawn, ((y - result.predict(x)) * np.sqrt(weights))[1:])


def test_several_features_are_drawn_against_fitted_values_and_matched_by_name():
    X = pd.DataFrame(WIDE, columns=["a", "b", "c"])
    result = gpulsq.fit(X, y)
    drawn = result.plot(X[["c", "a", "b"]], y).axes[0].lines[0]
    np.testing.assert_allclose(drawn.get_xydata(), np.c_[result.predict(X), y])


def test_dates_are_drawn_as_dates():
    days = pd.date_range("2024-01-01", periods=24)
    result = gpulsq.fit(days, y)
    data, curve = result.plot(days, y).axes[0].lines
    np.testing.assert_array_equal(data.get_xdata(), days.to_numpy())
    np.testing.assert_allclose(curve.get_ydata(), result.predict(curve.get_xdata()))


def test_a_chosen_problem_is_drawn_with_its_own_rows():
    targets = CUBE[:, 0]
    figure = gpulsq.fit_groups(x, targets, LABELS).plot(x, targets, groups=LABELS, problems=7)
    own_x, own_y = x[LABELS == "south"], targets[LABELS == "south", 2]
    residuals = own_y - gpulsq.fit(own_x, own_y).predict(own_x)
    assert legend_of(figure) == ["group south, target 2"]
    np.testing.assert_allclose(figure.axes[1].lines[0].get_xydata(), np.c_[own_x, residuals])


def test_a_rolling_fit_is_drawn_as_paths_of_its_parameters():
    result = gpulsq.fit_rolling(x, y, 4, groups=LABELS)
    slopes = result.plot(x, y, groups=LABELS).axes[1].lines[2]
    np.testing.assert_array_equal(slopes.get_ydata(), result.coef[LABELS == "west", 0])


def test_many_rows_are_thinned_without_losing_the_outlier():
    many, noise = RANDOM.normal(size=(2, 200_000))
    noise[12345] = 50
    top = gpulsq.fit(many, noise, engine="array").plot(many, noise).axes[0]
    assert len(top.lines[0].get_ydata()) < 11_000
    assert top.lines[0].get_ydata().max() == 50
    assert "of 200,000 rows" in top.get_legend().get_title().get_text()


def test_a_plot_that_cannot_be_drawn_names_the_cause():
    single, grouped = gpulsq.fit(x, y), gpulsq.fit_groups(x, y, LABELS)
    for cause, draw in {
        "groups=": lambda: grouped.plot(x, y),
        "only for": lambda: single.plot(x, y, groups=LABELS),
        "laid out": lambda: single.plot(x, CUBE),
        "1 features": lambda: single.plot(WIDE, y),
        "below 3": lambda: grouped.plot(x, y, groups=LABELS, problems=3),
        "level": lambda: single.plot(x, y, level=95),
    }.items():
        with pytest.raises(ValueError, match=cause):
            draw()
    assert not pyplot.get_fignums()


def test_fitting_and_printing_import_no_frame_or_plot_library():
    script = (
        "import sys, gpulsq; result = gpulsq.fit([1, 2, 4], [1, 3, 4]); repr(result); "
        "result.summary(); print({'matplotlib', 'pandas', 'narwhals'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
