"""Whole jobs on data as users hold it: dummies, constants, weights for each target, tiny chunks."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import statsmodels.api as sm
import xarray as xr

import gpulsq
from benchmarks import by_hand, designs, libraries
from benchmarks.case import BASELINE, BY_HAND, LIBRARY, Case, Contest, Peer, faster, within
from benchmarks.problems import Problem, generate, scaled
from benchmarks.reference import close_to, solves
from benchmarks.suites.interfaces import accumulate, dask_array
from benchmarks.suites.speed import K, M, sized


def own_weights(problem: Problem, peers: list[Peer]) -> Contest:
    return Contest(problem.size, problem.fit, solves(problem.part), peers)


def radar(scale: float) -> Contest:
    problem = designs.radar_network(scaled(4 * K, scale, 20))
    run = partial(by_hand.weighted_outer_products, problem.X, problem.y, problem.weights)
    return own_weights(problem, [Peer(BY_HAND, "outer products", run)])


def diffusion(scale: float) -> Contest:
    problem = designs.diffusion_tensors(scaled(200 * K, scale))
    X, y, design = problem.X, problem.y, by_hand.with_ones(np, problem.X)

    def ours() -> Any:
        return gpulsq.fit(X, y, weights=np.exp(2 * gpulsq.fit(X, y).predict(X)))

    def theirs() -> Any:
        weights = np.exp(2 * (design @ np.linalg.solve(design.T @ design, design.T @ y)))
        return by_hand.weighted_outer_products(design, y, weights)[:, 1:]

    peers = [Peer(BY_HAND, "outer products", theirs)]
    return replace(own_weights(problem, peers), ours=ours)


def own_constant(scale: float) -> Contest:
    usual = designs.diffusion_tensors(scaled(100 * K, scale))
    problem = replace(usual, X=np.column_stack([usual.X, -np.ones(len(usual.X))]), intercept=False)
    return own_weights(problem, [Peer(BASELINE, "our intercept", usual.fit, read=None)])


def predict(scale: float) -> Contest:
    problem = generate(scaled(4 * M, scale), 8)
    result = problem.fit()
    peer = Peer(BY_HAND, "X @ coef + intercept", lambda: problem.X @ result.coef + result.intercept)
    return Contest(problem.size, partial(result.predict, problem.X), close_to(peer.run()), [peer])


def many_targets(scale: float, statistic: str, cov: Any, form: Any) -> Contest:
    problem = generate(300, 12, targets=scaled(50 * K, scale))
    peer = Peer(BY_HAND, "NumPy and SciPy", partial(form, problem.X, problem.y))
    # A Fit keeps what it has computed, so each repeat fits afresh, as the peer does.
    return Contest(
        problem.size,
        lambda: getattr(problem.fit(cov=cov), statistic),
        close_to(peer.run()),
        [peer],
        tolerance=1e-8,
    )


def stream(scale: float, chunk_rows: int) -> Contest:
    problem = generate(scaled(4 * M, scale), 8)
    run = partial(by_hand.running_gram, problem.X, problem.y, chunk_rows)
    peers = [Peer(BY_HAND, "running Gram", run)]
    ours = partial(accumulate, problem, chunk_rows)
    return Contest(problem.size, ours, solves(problem.part), peers)


def scenes(scale: float) -> Contest:
    from gpulsq.xarray import fit

    side = max(round(100 * scale**0.5), 4)
    time = np.linspace(-1, 1, 240)
    y = generate(240, 1, targets=side * side, twist="gaps").y
    values = dask_array(y.reshape(240, side, side), "scenes", 1)
    cube = xr.DataArray(values, {"time": time}, ("time", "y", "x"))
    peer = Peer(LIBRARY, "xarray polyfit", lambda: cube.polyfit("time", 1).compute(), read=None)
    return Contest(
        f"240 x {side} x {side}",
        lambda: fit("time", cube, "time").compute()["params"].values.reshape(-1, 2)[:, 1:],
        solves(Problem(time[:, None], y, missing="drop").part),
        [peer],
    )


def absent_dummy(scale: float) -> Contest:
    groups = scaled(250, scale, 5)
    (problem, labels), (full, _) = (designs.industries(groups, absent) for absent in (True, False))
    return Contest(
        f"{groups:,} groups of 1,400 x 50",
        lambda: gpulsq.fit_groups(problem.X, problem.y, labels),
        solves(lambda label: problem.rows(labels == label)),
        [Peer(BASELINE, "full rank", lambda: gpulsq.fit_groups(full.X, full.y, labels), read=None)],
    )


def rare_dummy(scale: float) -> Contest:
    full, window = generate(scaled(M, scale, 1000), 4), 60
    problem = replace(full, X=np.column_stack([full.X[:, :3], full.X[:, 3] > 2.75]))
    peer = Peer(
        BASELINE, "full rank", lambda: gpulsq.fit_rolling(full.X, full.y, window), read=None
    )
    return Contest(
        problem.size,
        lambda: gpulsq.fit_rolling(problem.X, problem.y, window),
        solves(lambda end: problem.rows(slice(end + 1 - window, end + 1)), window - 1),
        [peer],
    )


def deficient_batch(scale: float, last_column: Any) -> Contest:
    full = sized(scale, 64, 8, batch=50 * K)
    problem = replace(full, X=full.X.copy())
    problem.X[..., -1] = last_column(full.X)
    peer = Peer(BASELINE, "full rank", full.fit, read=None)
    return Contest(problem.size, problem.fit, solves(problem.part), [peer])


def wide(scale: float, ridge: float = 0.0, **shape: int) -> Contest:
    batch = scaled(shape.pop("batch"), scale, 20) if "batch" in shape else 0
    problem = generate(**shape, batch=batch)
    X = problem.X - problem.X.mean(axis=-2, keepdims=True)
    y = problem.y - problem.y.mean(axis=-1, keepdims=True)
    if batch:
        peer = Peer(
            LIBRARY, "NumPy pinv", lambda: (np.linalg.pinv(X, 1e-12) @ y[..., None])[..., 0]
        )
    else:
        peer = Peer(LIBRARY, "SciPy lstsq", lambda: scipy.linalg.lstsq(X, y, cond=1e-12)[0])
    expected = np.linalg.solve(X @ X.T + ridge * np.eye(len(y)), y) @ X if ridge else peer.run()
    peers = [replace(peer, read=None)]
    return Contest(problem.size, partial(problem.fit, ridge=ridge), close_to(expected), peers)


def hard_and_wide(scale: float, twist: str) -> Contest:
    problem = sized(scale, 50 * K, 200, twist=twist)
    return Contest(problem.size, problem.fit, solves(problem.part), libraries.orthogonal(problem))


def small(scale: float, problem: Problem) -> Contest:
    powers = [problem.X**power for power in range(1, problem.degree + 1)]
    design = by_hand.with_ones(np, np.concatenate(powers, axis=1))
    peer = Peer(LIBRARY, "statsmodels", lambda: sm.OLS(problem.y, design).fit().params[1:])
    return Contest(problem.size, lambda: problem.fit().coef, solves(problem.part), [peer])


def _errors(name: str, statistic: str, cov: Any, form: Any) -> Case:
    build = partial(many_targets, statistic=statistic, cov=cov, form=form)
    return Case(f"{name}, 50k targets of 300 x 12", build, (faster(3, BY_HAND),))


CASES = [
    Case("radar, 475 x 97, 4k pixels with own weights", radar, (faster(4, BY_HAND),)),
    Case("diffusion, 200k voxels, plain then weighted", diffusion, (faster(3, BY_HAND),)),
    Case("the weighted fit with its own constant, 100k", own_constant, (within(1.5),)),
    Case("predict 4M x 8", predict, (within(1, BY_HAND),)),
    _errors("p-values", "pvalues", "classical", by_hand.pvalues),
    _errors("HC3 errors", "stderr", "HC3", by_hand.hc3_errors),
    _errors("HAC(5) errors", "stderr", gpulsq.HAC(5), partial(by_hand.hac_errors, lags=5)),
    Case("4M x 8 in 65,536-row chunks", partial(stream, chunk_rows=65_536), (faster(2, BY_HAND),)),
    Case("4M x 8 in 10,000-row chunks", partial(stream, chunk_rows=10 * K), (within(1, BY_HAND),)),
    Case("cube 240 x 100 x 100, a Dask chunk per time", scenes, (faster(2, LIBRARY),)),
    Case("250 groups, each lacking 1 of 50 dummies", absent_dummy, (within(3),)),
    Case("rolling 1M x 4 with a rare dummy", rare_dummy, (within(3),)),
    Case(
        "50k of 64 x 8 with a constant column",
        partial(deficient_batch, last_column=lambda X: 0.1),
        (within(3),),
    ),
    Case(
        "50k of 64 x 8 with a difference of columns",
        partial(deficient_batch, last_column=lambda X: X[..., 0] - X[..., 1]),
        (within(8),),
    ),
    *(
        Case(f"more terms than rows, {name}", partial(wide, **shape), (within(2, LIBRARY),))
        for name, shape in {
            "100 x 2,000": {"rows": 100, "columns": 2 * K},
            "the same with ridge": {"rows": 100, "columns": 2 * K, "ridge": 1.0},
            "2k of 20 x 50": {"rows": 20, "columns": 50, "batch": 2 * K},
        }.items()
    ),
    *(
        Case(f"{twist}, 50k x 200", partial(hard_and_wide, twist=twist), (within(1, "SciPy gels"),))
        for twist in ("exact", "collinear")
    ),
    Case("small fit, 100 x 3", partial(small, problem=generate(100, 3)), (within(3, LIBRARY),)),
    Case(
        "30-point calibration, to 13 digits",
        partial(small, problem=designs.calibration()),
        (within(3, LIBRARY),),
    ),
]
