"""Categorical columns, against their indicators built by hand."""

import pickle
import tracemalloc

import dask.dataframe as dd
import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from harness import ENGINES, ROUTES, host, stages_run
from numpy.testing import assert_allclose, assert_array_equal
from oracle import exact

import gpulsq


def table(rows=120, levels=4, seed=0):
    rng = np.random.default_rng(seed)
    shop = pd.Categorical.from_codes(
        rng.permutation(rows) % levels, [f"s{k:03}" for k in range(levels)]
    )
    X = pd.DataFrame(
        {"price": 100 + rng.normal(size=rows), "shop": shop, "size": rng.normal(size=rows)}
    )
    return X, X.price + shop.codes % 5 + rng.normal(size=rows)


def dummies(X, intercept=True):
    columns, has_constant = [], intercept
    for _, column in X.items():
        if column.dtype == "category":
            column = pd.get_dummies(column.cat.remove_unused_categories(), drop_first=has_constant)
            has_constant = True
        columns.append(column)
    return pd.concat(columns, axis=1).to_numpy(float)


def assert_same(fit, expected, names=("params", "stderr", "r2", "nobs", "rank"), rtol=1e-8):
    for name in names:
        assert_allclose(host(getattr(fit, name)), getattr(expected, name), rtol, 1e-11)


@pytest.mark.parametrize(
    ("route", "intercept"),
    [(route, True) for route in ROUTES]
    + [(route, False) for route in ROUTES if route.library != "jax"],
    indirect=["route"],
    ids=str,
)
def test_every_route(route, intercept):
    X, y = table(40, 3)
    X["day"] = pd.Categorical(np.arange(40) % 2)

    def call(y):
        return gpulsq.fit(X, y, intercept=intercept, engine=route.engine)

    fit = (jax.jit(call) if route.jitted else call)(route.array(y))
    assert_allclose(
        host(fit.params),
        exact(dummies(X, intercept), y.to_numpy(), intercept=intercept).params,
        1e-10,
    )
    shops = (
        ("shop[T.s001]", "shop[T.s002]")
        if intercept
        else ("shop[s000]", "shop[s001]", "shop[s002]")
    )
    assert fit.names == ("intercept",) * intercept + ("price", *shops, "size", "day[T.1]")
    assert_allclose(host(fit.predict(X)), gpulsq.fit(dummies(X), y).predict(dummies(X)), 1e-10)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("interactions", [False, True])
@pytest.mark.parametrize("levels", [3, 70])
def test_indicators_are_never_raised_or_crossed(engine, interactions, levels):
    X, y = table(300, levels)
    fit = gpulsq.fit(X, y, degree=2, interactions=interactions, engine=engine)
    columns = {"price": X.price, "size": X["size"], "price^2": X.price**2, "size^2": X["size"] ** 2}
    columns |= {"price size": X.price * X["size"]} if interactions else {}
    columns |= {f"shop[T.{level}]": X.shop == level for level in X.shop.cat.categories[1:]}
    assert sorted(fit.names[1:]) == sorted(columns)
    dense = pd.DataFrame(columns)[list(fit.names[1:])]
    assert_same(fit, expected := gpulsq.fit(dense, y), rtol=1e-7)
    assert_allclose(fit.interval(X), expected.interval(dense), 1e-9)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: pl.from_pandas(X.astype({"shop": str})).with_columns(
            pl.col("shop").cast(pl.Categorical)
        ),
        lambda X: pl.from_pandas(X.astype({"shop": str})).with_columns(
            pl.col("shop").cast(pl.Enum(["new", *X.shop.cat.categories]))
        ),
        lambda X: pa.concat_tables(
            pa.table(
                {
                    "price": part.price,
                    "shop": pa.array(part.shop.astype(str)).dictionary_encode(),
                    "size": part["size"],
                }
            )
            for part in (X[:7], X[7:])
        ),
        lambda X: pa.Table.from_pandas(X).to_pandas(types_mapper=pd.ArrowDtype),
        lambda X: X.assign(shop=X.shop.cat.set_categories(["new", *X.shop.cat.categories])),
    ],
)
def test_containers_and_their_nulls(convert):
    X, y = table()
    X.loc[5, "shop"] = None
    converted, y = convert(X), y.to_numpy()
    fit, expected = gpulsq.fit(converted, y, missing="drop"), gpulsq.fit(X.drop(5), np.delete(y, 5))
    assert fit.names == expected.names
    assert_same(fit, expected)
    assert_allclose(fit.predict(converted), expected.predict(X))
    assert np.isnan(fit.predict(converted)).nonzero()[0].tolist() == [5]
    with pytest.raises(ValueError, match=r"X\[5, 1\] \(column 'shop'\) is NaN or null"):
        gpulsq.fit(converted, y)


def test_levels_go_in_their_declared_order_and_are_matched_by_name():
    X, y = table()
    backward = X.assign(shop=X.shop.cat.reorder_categories(X.shop.cat.categories[::-1]))
    fit = pickle.loads(pickle.dumps(gpulsq.fit(backward, y)))
    assert fit.names[2:5] == ("shop[T.s002]", "shop[T.s001]", "shop[T.s000]")
    for rows in (X, X.astype({"shop": str}), X.astype({"shop": object}), pl.from_pandas(X)):
        assert_allclose(fit.predict(rows), gpulsq.fit(X, y).predict(X))
    with pytest.raises(ValueError, match=r"'shop'.*not seen.*'Acme'"):
        fit.predict(X.assign(shop="Acme"))
    with pytest.raises(ValueError, match=r"'shop' of X holds numbers"):
        fit.predict(X.assign(shop=1))
    with pytest.raises(ValueError, match=r"'size' of X holds the categories"):
        fit.predict(X.assign(size=X.shop))
    with pytest.raises(TypeError, match=r'\.astype\("category"\)'):
        gpulsq.fit(X.astype({"shop": str}), y)
    with pytest.raises(TypeError, match="categorical"):
        gpulsq.fit(X, X.shop)


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_a_category_alone(degree):
    X, y = table()
    means = y.groupby(X.shop, observed=True).mean()
    assert_allclose(gpulsq.fit(X.shop, y, degree=degree, intercept=False).params, means)
    assert_allclose(gpulsq.fit(X.shop, y, degree=degree).predict(X.shop[:1]), means[X.shop[0]])
    assert_allclose(gpulsq.fit(X.shop, y, degree=degree).predict("s002"), means["s002"])
    one = X.shop.where(X.shop == "s001")
    assert_allclose(gpulsq.fit(one, y, degree=degree, missing="drop").params, [means["s001"]])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "options", [{}, {"intercept": False}, {"degree": 2}, {"cov": "HC1"}], ids=str
)
@pytest.mark.parametrize("levels", [4, 66])
def test_a_level_that_a_group_lacks_is_no_part_of_it(engine, options, levels):
    X, y = table(max(60 * levels, 600), levels)
    X["day"] = pd.Categorical(np.arange(len(X)) // 6 % 3)
    groups, codes = np.arange(len(X)) % 6, X.shop.cat.codes
    lacks = [codes == 2, codes == 0, codes < 2, codes < 3, X.day == 0, codes < 0]
    kept = ~np.choose(groups, lacks).astype(bool)
    fits = gpulsq.fit_groups(X[kept], y[kept], groups[kept], engine=engine, **options)
    assert (fits.status == gpulsq.Status.OK).all()
    for group in range(6):
        rows = kept & (groups == group)
        alone, own = gpulsq.fit(X[rows], y[rows], **options), fits[group]
        assert_same(own, alone, ("rss", "dof", "r2_adj", "aic"))
        assert_allclose(own.interval(X[rows]), alone.interval(X[rows]), 1e-8)
        is_seen = X.shop.isin(X.shop[rows]) & X.day.isin(X.day[rows])
        assert_array_equal(np.isnan(own.predict(X)), ~is_seen)
        assert_array_equal(np.isnan(own.params), np.isnan(own.stderr))
        known = dict(zip(alone.names, alone.params, strict=True))
        for name, value in zip(own.names, own.params, strict=True):
            assert np.isnan(value) or value == pytest.approx(known[name], 1e-7)
        assert np.isfinite(own.params[own.names.index("price")]) and np.isfinite(own.cond)


@pytest.mark.parametrize("engine", ENGINES)
def test_nor_of_a_window_or_a_target(engine):
    X, y = table(200, 5)
    fits = gpulsq.fit_rolling(X, y, 9, engine=engine)
    for end in range(9, 200, 9):
        alone = gpulsq.fit(X[end - 9 : end], y[end - 9 : end])
        assert_allclose(fits.predict(X)[end - 1], alone.predict(X[end - 1 : end])[0])
        assert fits.dof[end - 1] == alone.dof
    cube = np.where(
        X.shop.cat.codes.to_numpy()[:, None] == np.arange(150) % 6, np.nan, y.to_numpy()[:, None]
    )
    fits = gpulsq.fit(X, cube, missing="drop", engine=engine)
    assert not fits.status.any()
    assert_array_equal(np.isnan(fits.predict(X)), np.isnan(cube))


def test_a_group_needs_rows_only_for_the_levels_that_it_has():
    X = pd.DataFrame({"x": [1.0, 2, 4, 1, 2, 5, 7, 3], "shop": pd.Categorical(list("bbcabcab"))})
    fits = gpulsq.fit_groups(X, X.x**2, [0, 0, 0, 1, 1, 1, 2, 2])
    assert fits.status.tolist() == [0, 2, 2] and fits.coef[0, 0] == pytest.approx(3)


@pytest.mark.parametrize("levels", [4, 200])
def test_other_dependence_still_warns(levels):
    X, y = table(2000, levels)
    X["area"] = np.sqrt(X.shop.cat.codes + 1.0)
    with pytest.warns(gpulsq.RankWarning, match="'area' depends on"):
        fit = gpulsq.fit(X, y)
    assert_allclose(fit.predict(X), gpulsq.fit(X.drop(columns="area"), y).predict(X))
    assert fit.rank == levels + 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"intercept": False},
        {"ridge": 3.0},
        {"engine": "array"},
        {"cov": "HC1"},
        {"weights": True},
        {"sigma": True},
    ],
    ids=str,
)
def test_many_levels_of_two_columns(options):
    X, y = table(3000, 170)
    rng = np.random.default_rng(0)
    X["shop"] = X.shop.where((X.shop != "s000") | ~X.shop.duplicated(), "s001")  # a rare reference
    X["week"] = pd.Categorical(rng.integers(0, 9, len(X)))
    options = options | {
        name: 10 ** rng.uniform(-2, 2, len(X)) for name in {"weights", "sigma"} & options.keys()
    }
    y = np.c_[y, np.where(rng.random(len(X)) < 0.02, np.nan, y**2)] if "weights" in options else y
    fit, stages = stages_run(lambda: gpulsq.fit(X, y, missing="drop", **options))
    assert {stage[0] for stage in stages} == {"ByLevels"}
    dense = dummies(X, options.get("intercept", True))
    expected = gpulsq.fit(dense, y, missing="drop", method="qr", **options)
    assert_same(fit, expected, ("params", "rss", "r2") + ("stderr",) * ("ridge" not in options))
    assert_allclose(fit.residuals(X, y), y - expected.predict(dense), atol=1e-7)


def test_many_levels_against_mpmath():
    X, y = table(200, 65)
    X["price"] += 1e9 + 1e4 * X.shop.cat.codes
    assert_allclose(
        gpulsq.fit(X, y).coef[[0, -1]], exact(dummies(X), y.to_numpy()).params[[1, -1]], 1e-9
    )


@pytest.mark.parametrize("call", ["fit", "groups", "few levels"])
def test_indicators_are_never_built(call):
    X, y = table(2_000_000, 40 if call == "few levels" else 500)
    X, y = X.drop(columns="size"), y.to_numpy()
    groups = np.arange(len(y)) * 2 // len(y)

    def run(rows):
        if call == "fit":
            return gpulsq.fit(X[rows], y[rows]).predict(X[rows])
        return gpulsq.fit_groups(X[rows], y[rows], groups[rows])

    run(slice(50_000))
    tracemalloc.start()
    run(slice(None))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (40 if call == "few levels" else 150) << 20


@pytest.mark.parametrize("levels", [5, 70])
@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_streams_and_dask_equal_one_fit(levels, cov):
    X, y = table(600, levels)
    X = X.assign(shop=X.shop.where(~X.shop.isin(["s000", "s003"]), "s002")).sort_values(
        "shop", ignore_index=True
    )
    expected = gpulsq.fit(X, y, cov=cov)
    lazy = gpulsq.fit(dd.from_pandas(X, 3), dd.from_pandas(y, 3), cov=cov)
    assert lazy.names == expected.names
    assert_same(lazy, expected)
    if cov == "classical":
        first, second = gpulsq.Accumulator().update(X[:100], y[:100]), gpulsq.Accumulator()
        first.update(X[100:300].astype({"shop": str}).astype({"shop": "category"}), y[100:300])
        stream = first.merge(second.update(X[300:], y[300:])).result()
        assert stream.names == expected.names
        assert_same(stream, expected)


def test_streams_and_dask_need_declared_levels():
    X, y = table()
    text = X.astype({"shop": str})
    with pytest.raises(ValueError, match="Enum"):
        gpulsq.Accumulator().update(
            pl.from_pandas(text).cast({"shop": pl.Categorical}), y.to_numpy()
        )
    with pytest.raises(ValueError, match="categorize"):
        gpulsq.fit(dd.from_pandas(text, 2).astype({"shop": "category"}), dd.from_pandas(y, 2))
    stream = gpulsq.Accumulator().update(X, y)
    with pytest.raises(ValueError, match="'Acme'"):
        stream.update(X.assign(shop=pd.Categorical(["Acme"] * len(X))), y)
    other = gpulsq.Accumulator().update(
        X.assign(shop=X.shop.cat.rename_categories(list("abcd"))), y
    )
    with pytest.raises(ValueError, match="categories"):
        stream.merge(other)


def test_select_degree_and_the_limit():
    X, y = table()
    assert gpulsq.select_degree(X, y + 9 * X["size"] ** 2, 3).degree == 2
    with pytest.raises(ValueError, match="Each level"):
        gpulsq.fit(pd.Categorical(np.arange(5000)), np.ones(5000))
