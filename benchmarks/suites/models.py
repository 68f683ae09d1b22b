"""Jobs that go beyond plain coefficients: residuals, categories, seasons and fading windows."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import polars_ols  # noqa: F401 - gives Polars its `least_squares`
import xarray as xr

import gpulsq
from benchmarks import by_hand
from benchmarks.case import BASELINE, BY_HAND, LIBRARY, Case, Contest, Peer, faster, within
from benchmarks.problems import Problem, generate, scaled
from benchmarks.reference import close_to, solves
from benchmarks.suites.speed import K, M

STEPS, HALFLIFE = 4096, 63


def detrending(scale: float) -> Contest:
    problem = generate(240, 5, targets=scaled(100 * K, scale))
    X, y, design = problem.X, problem.y, by_hand.with_ones(np, problem.X)
    peer = Peer(
        BY_HAND, "NumPy", lambda: y - design @ np.linalg.solve(design.T @ design, design.T @ y)
    )
    return Contest(
        problem.size, lambda: problem.fit().residuals(X, y), close_to(peer.run()), [peer]
    )


def betas(scale: float, by_time: bool) -> Contest:
    problem = generate(scaled(256, scale, 2) * STEPS, 3)
    labels, steps = np.divmod(np.arange(len(problem.y)), STEPS)
    days = steps * 7 // 5 if by_time else steps
    options = {"window": "88D", "on": days.astype("M8[D]")} if by_time else {"halflife": HALFLIFE}

    def window_of(end: int) -> Problem:
        ages = np.where(labels == labels[end], days[end] - days, -1)
        rows = (ages >= 0) & (ages < (88 if by_time else np.inf))
        return Problem(
            problem.X[rows],
            problem.y[rows],
            weights=None if by_time else 0.5 ** (ages[rows] / HALFLIFE),
        )

    frame = pl.DataFrame(dict(zip("abc", problem.X.T, strict=True)), nan_to_null=False)
    frame = frame.with_columns(y=problem.y, label=labels)
    fits, shared = pl.col("y").least_squares, {"add_intercept": True, "mode": "coefficients"}
    theirs = (
        fits.rolling_ols(*map(pl.col, "abc"), window_size=HALFLIFE, **shared)
        if by_time
        else fits.rls(*map(pl.col, "abc"), half_life=HALFLIFE, **shared)
    )
    # It starts from a prior, and has no windows of time, so its answers are not the same.
    peer = Peer(LIBRARY, "polars-ols", lambda: frame.select(theirs.over("label")), read=None)
    ours = partial(gpulsq.fit_rolling, problem.X, problem.y, groups=labels, **options)
    return Contest(f"{labels[-1] + 1} groups of {STEPS:,} x 3", ours, solves(window_of, 99), [peer])


def many_levels(scale: float) -> Contest:
    problem = generate(scaled(10 * M, scale), 2)
    codes = np.random.default_rng(0).integers(0, 500, len(problem.y))
    X = pd.DataFrame(problem.X).assign(shop=pd.Categorical(codes))

    def demeaned() -> np.ndarray:
        counts = np.bincount(codes)
        *x, y = (v - (np.bincount(codes, v) / counts)[codes] for v in (X[0], X[1], problem.y))
        return np.linalg.solve([[a @ b for a in x] for b in x], [a @ y for a in x])

    peer = Peer(BY_HAND, "demeaning", demeaned)
    return Contest(
        problem.size, lambda: gpulsq.fit(X, problem.y).coef[:2], close_to(demeaned()), [peer]
    )


def neutral_signal(scale: float) -> Contest:
    problem = generate(scaled(250, scale, 3) * 3000, 1)
    dates = np.arange(len(problem.y)) // 3000
    sectors = pd.Categorical(np.random.default_rng(0).integers(0, 11, len(dates)))
    X = pd.DataFrame({"size": problem.X[:, 0], "sector": sectors})
    dense = pd.get_dummies(X, drop_first=True, dtype=float)

    def for_each_date() -> np.ndarray:
        designs = by_hand.with_ones(np, pd.get_dummies(X, drop_first=True).to_numpy(float))
        A, y = designs.reshape(-1, 3000, designs.shape[1]), problem.y.reshape(-1, 3000, 1)
        return (y - A @ np.linalg.solve(A.mT @ A, A.mT @ y)).ravel()

    def ours(X: pd.DataFrame) -> np.ndarray:
        return gpulsq.fit_groups(X, problem.y, dates).residuals(X, problem.y, groups=dates)

    peers = [
        Peer(BY_HAND, "dummies", for_each_date),
        Peer(BASELINE, "dummies", partial(ours, dense)),
    ]
    return Contest(problem.size, partial(ours, X), close_to(for_each_date()), peers)


def seasons(scale: float) -> Contest:
    y = generate(240, 1, targets=scaled(100 * K, scale), twist="gaps").y
    dates = pd.date_range("2000", periods=240, freq="MS")
    years = ((dates - pd.Timestamp("1970")) / pd.Timedelta(days=365.25)).to_numpy()
    waves = [wave(2 * np.pi * j * years) for j in (1, 2) for wave in (np.sin, np.cos)]
    problem = Problem(np.column_stack([years - 40, *waves]), y, missing="drop")
    peer = Peer(BY_HAND, "outer products", partial(by_hand.masked_outer_products, np, problem.X, y))
    ours = partial(gpulsq.fit, dates, y, harmonics=2, time_unit="year", missing="drop")
    return Contest(problem.size, ours, solves(problem.part), [peer])


def anomalies(scale: float) -> Contest:
    y = generate(240, 1, targets=scaled(100 * K, scale), twist="gaps").y
    cube = xr.DataArray(y, {"time": np.linspace(-1, 1, 240)}, ("time", "pixel"))
    result = gpulsq.xarray.fit("time", cube, "time", degree=3)
    powers = result.params.rename(param="degree").assign_coords(degree=range(4))
    peer = Peer(LIBRARY, "xarray polyval", lambda: cube - xr.polyval(cube.time, powers))
    expected = close_to(peer.run().fillna(0))
    ours = partial(gpulsq.xarray.residuals, result, "time", cube)
    return Contest(f"240 x {y.shape[1]:,}", ours, lambda found: expected(found.fillna(0)), [peer])


CASES = [
    Case("detrending, 100k targets of 240 x 5", detrending, (faster(1.5, BY_HAND),)),
    Case("half-life 63, 256 groups of 4,096 x 3", partial(betas, by_time=False), (faster(6),)),
    Case("the same with a window of time", partial(betas, by_time=True), (faster(6),)),
    Case("500 categories over 10M rows", many_levels),
    Case("a signal without sector and size, 250 dates", neutral_signal, (within(1.5),)),
    Case("trend and season, 100k pixels with gaps", seasons),
    Case("anomalies from a Dataset, 100k pixels", anomalies),
]
