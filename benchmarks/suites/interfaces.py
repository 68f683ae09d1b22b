"""The other ways in (JAX, adapters, streams, Dask) and the statistics that follow a fit."""

from functools import partial
from typing import Any

import numpy as np
import statsmodels.api as sm
import xarray as xr

import gpulsq
from benchmarks.by_hand import with_ones
from benchmarks.case import BASELINE, LIBRARY, Case, Contest, Peer, within
from benchmarks.machine import load_jax
from benchmarks.problems import Problem, generate, group_labels, scaled
from benchmarks.reference import close_to, solves

CHUNK_ROWS = 250_000


def jax_contest(
    scale: float,
    rows: int = 1_000_000,
    columns: int = 8,
    jit: bool = False,
    gradient: bool = False,
    platform: str = "cpu",
) -> Contest:
    jax = load_jax()
    problem = generate(scaled(rows, scale), columns)
    X, y = jax.device_put((problem.X, problem.y), jax.devices(platform)[0])

    def ours(X: Any, y: Any) -> Any:
        return gpulsq.fit(X, y).coef

    def theirs(X: Any, y: Any) -> Any:
        return jax.numpy.linalg.lstsq(with_ones(jax.numpy, X), y)[0][1:]

    def call(solve: Any, jit: bool) -> Any:
        function = jax.grad(lambda X, y: (solve(X, y) ** 2).sum()) if gradient else solve
        return partial(jax.jit(function) if jit else function, X, y)

    peer = Peer(LIBRARY, "jitted jnp.linalg.lstsq", call(theirs, True))
    expected = peer.run().block_until_ready()  # also compiles the peer
    check = close_to(expected) if gradient else solves(problem.part)
    return Contest(problem.size, call(ours, jit), check, [peer])


def accumulate(problem: Problem, chunk_rows: int = CHUNK_ROWS) -> Any:
    accumulator = gpulsq.Accumulator(intercept=problem.intercept)
    for start in range(0, len(problem.y), chunk_rows):
        rows = slice(start, start + chunk_rows)
        weights = None if problem.weights is None else problem.weights[rows]
        accumulator.update(problem.X[rows], problem.y[rows], weights)
    return accumulator.result()


def dask_array(array: np.ndarray, name: str, chunk_rows: int = CHUNK_ROWS) -> Any:
    """`from_array` would copy and hash the data; views of it leave only the fit to be measured."""
    import dask.array as da

    blocks = [array[start : start + chunk_rows] for start in range(0, len(array), chunk_rows)]
    graph = {(name, i, *[0] * (array.ndim - 1)): block for i, block in enumerate(blocks)}
    chunks = (tuple(map(len, blocks)), *((length,) for length in array.shape[1:]))
    return da.Array(graph, name, chunks, dtype=array.dtype)


def through_dask(problem: Problem) -> Any:
    return gpulsq.fit(dask_array(problem.X, "X"), dask_array(problem.y, "y"))


def through_sklearn(problem: Problem) -> Any:
    from gpulsq.sklearn import LinearRegression

    return LinearRegression().fit(problem.X, problem.y).coef_


def against_fit(scale: float, route: Any) -> Contest:
    problem = generate(scaled(4_000_000, scale), 8)
    direct = Peer(BASELINE, "fit", problem.fit)
    return Contest(problem.size, partial(route, problem), solves(problem.part), [direct])


def xarray_adapter(scale: float) -> Contest:
    from gpulsq.xarray import fit

    problem = generate(240, 6, targets=scaled(100_000, scale))
    X = xr.DataArray(problem.X, dims=("time", "feature"))
    cube = xr.DataArray(problem.y, dims=("time", "pixel"))

    def direct() -> Any:
        result = problem.fit()  # the Dataset holds these too, and a Fit computes them on demand
        return result.coef, result.stderr, result.pvalues, result.r2

    return Contest(
        problem.size,
        lambda: fit(X, cube, "time")["params"].transpose("pixel", ...).values[:, 1:],
        solves(problem.part),
        [Peer(BASELINE, "fit, stderr, pvalues, r2", direct, read=lambda answer: answer[0])],
    )


def robust(scale: float, kind: str) -> Contest:
    problem = generate(scaled(500_000, scale, 1000), 8)
    labels = group_labels(len(problem.y), shuffled=True)
    cov, keywords = {
        "HC3": ("HC3", {}),
        "HAC": (gpulsq.HAC(10), {"maxlags": 10}),
        "cluster": (gpulsq.Cluster(labels), {"groups": labels}),
    }[kind]
    design = with_ones(np, problem.X)

    def theirs() -> np.ndarray:
        return sm.OLS(problem.y, design).fit(cov_type=kind, cov_kwds=keywords).bse

    return Contest(
        problem.size,
        lambda: problem.fit(cov=cov).stderr,
        close_to(theirs()),
        [Peer(LIBRARY, "statsmodels", theirs)],
        tolerance=1e-8,
    )


NO_SLOWER = (within(1, LIBRARY),)

CASES = [
    Case("JAX, eager", jax_contest, NO_SLOWER),
    Case("JAX, jit", partial(jax_contest, jit=True), NO_SLOWER),
    Case("JAX, jit of grad", partial(jax_contest, jit=True, gradient=True), NO_SLOWER),
    Case("scikit-learn adapter", partial(against_fit, route=through_sklearn), (within(1.1),)),
    Case("xarray adapter", xarray_adapter, (within(1.1),)),
    Case("Accumulator", partial(against_fit, route=accumulate)),
    Case("Dask", partial(against_fit, route=through_dask)),
    *(
        Case(f"fit and {kind} errors", partial(robust, kind=kind), NO_SLOWER)
        for kind in ("HC3", "HAC", "cluster")
    ),
]
