"""Seeded jobs that nobody tuned for, through each interface, against the best stock solver.

`SWEEP_SEED` in the environment draws other jobs.
"""

import math
import os
import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import xarray as xr

import gpulsq
from benchmarks import libraries
from benchmarks.case import LIBRARY, Case, Contest, Goal, Peer
from benchmarks.problems import Problem
from benchmarks.reference import solves
from benchmarks.suites.interfaces import accumulate, dask_array
from benchmarks.tables import FLAWS, table

FEWEST_VALUES, MOST_VALUES = 3e3, 6e6
NO_LOSS = Goal("no slower than the library, above 1 ms", LIBRARY, ignore_below=1)

Draw = Callable[[float, float], int]  # a whole number between two others, evenly on a log scale
Make = Callable[..., Problem]  # `table` with its seed and flaw


def _contest(
    problem: Problem, ours: Any, peers: list[Peer] | None = None, **others: Any
) -> Contest:
    tolerance = 1e-4 if problem.X.dtype == np.float32 else 1e-8
    stated = {"size": problem.size, "check": solves(problem.part)} | others
    peers = libraries.stock(problem) if peers is None else peers
    return Contest(ours=ours, peers=peers, tolerance=tolerance, **stated)


def _tall(draw: Draw, make: Make, values: int, most_columns: int = 60) -> Problem:
    columns = draw(3, min(most_columns, max(3, math.sqrt(values / 5))))
    return make((max(values // columns, 20), columns))


def _options(problem: Problem) -> dict[str, Any]:
    return {"weights": problem.weights, "intercept": problem.intercept}


def one_table(draw: Draw, make: Make, values: int) -> Contest:
    problem = _tall(draw, make, values, most_columns=400)
    return _contest(problem, problem.fit)


def frame(draw: Draw, make: Make, values: int) -> Contest:
    problem, library = _tall(draw, make, values), (pd, pl)[draw(1, 100) % 2]
    columns = {f"x{at}": column.copy() for at, column in enumerate(problem.X.T)}
    return _contest(problem, replace(problem, X=library.DataFrame(columns)).fit)


def estimator(draw: Draw, make: Make, values: int) -> Contest:
    from sklearn import linear_model

    from gpulsq.sklearn import LinearRegression

    problem = _tall(draw, make, values)

    def coef_by(kind: Any) -> Any:
        return (
            kind(fit_intercept=problem.intercept).fit(problem.X, problem.y, problem.weights).coef_
        )

    peer = Peer(LIBRARY, "scikit-learn", partial(coef_by, linear_model.LinearRegression))
    return _contest(problem, partial(coef_by, LinearRegression), [peer])


def polynomial(draw: Draw, make: Make, values: int) -> Contest:
    problem, degree = make((max(values // 8, 20), 3)), draw(2, 6)
    problem = replace(problem, X=problem.X[:, 1:2].copy(), degree=degree, intercept=True)
    return _contest(problem, problem.fit)


def more_terms_than_rows(draw: Draw, make: Make, values: int) -> Contest:
    columns = min(round(math.sqrt(values * draw(2, 30))), 3000)
    problem = make((max(min(values // columns, columns // 2, 400), 4), columns))
    return _contest(problem, problem.fit, libraries.least_norm(problem))


def batch(draw: Draw, make: Make, values: int) -> Contest:
    columns = draw(3, 24)
    rows = draw(3 * columns, 500)
    problem = make((max(values // (rows * columns), 2), rows, columns))
    return _contest(problem, problem.fit)


def _cube(draw: Draw, make: Make, values: int, gaps: float) -> Problem:
    columns = draw(3, 16)
    rows = draw(5 * columns, 1000)
    problem = make((rows, columns), max(values // rows, 2))
    problem.y[np.random.default_rng(0).random(problem.y.shape) < gaps] = np.nan
    return replace(problem, missing="drop" if gaps else "raise")


def targets(draw: Draw, make: Make, values: int, gaps: float = 0.0) -> Contest:
    problem = _cube(draw, make, values, gaps)
    return _contest(problem, problem.fit)


def labelled_cube(draw: Draw, make: Make, values: int) -> Contest:
    from gpulsq.xarray import fit

    problem = _cube(draw, make, values, gaps=0.2)
    X, y = xr.DataArray(problem.X, dims=("t", "term")), xr.DataArray(problem.y, dims=("t", "pixel"))

    def ours() -> Any:
        return fit(X, y, "t", **_options(problem))["params"].values[:, problem.intercept :]

    return _contest(problem, ours, [libraries.xarray_polyfit(problem)])


def groups(draw: Draw, make: Make, values: int) -> Contest:
    problem = _tall(draw, make, values, most_columns=24)
    rows, columns = problem.X.shape
    count = max(rows // draw(6 * columns, 2000), 2)
    rng = np.random.default_rng(0)
    shares = rng.lognormal(0, 1, count) + 1
    labels = rng.choice(count, rows, p=shares / shares.sum())
    labels = np.unique(labels if draw(1, 100) % 2 else np.sort(labels), return_inverse=True)[1]

    def part(label: int) -> Problem:
        return problem.rows(labels == label)

    def ours() -> Any:
        return gpulsq.fit_groups(problem.X, problem.y, labels, min_rows=2, **_options(problem))

    size = f"{problem.size}, {labels.max() + 1:,} groups"
    peers = libraries.by_groups(problem, labels)
    return _contest(problem, ours, peers, size=size, check=solves(part))


def rolling(draw: Draw, make: Make, values: int) -> Contest:
    problem = _tall(draw, make, values // 3, most_columns=10)
    rows, columns = problem.X.shape
    window = min(draw(4 * columns, 500), rows // 2)

    def part(end: int) -> Problem:
        return problem.rows(slice(end + 1 - window, end + 1))

    ours = partial(gpulsq.fit_rolling, problem.X, problem.y, window, **_options(problem))
    size, peers = f"{problem.size}, window {window}", libraries.by_windows(problem, window)
    return _contest(problem, ours, peers, size=size, check=solves(part, window - 1))


def stream(draw: Draw, make: Make, values: int) -> Contest:
    problem = _tall(draw, make, max(values, 100_000))
    chunk_rows = draw(200, len(problem.y) // 4)
    size, peer = f"{problem.size}, by {chunk_rows:,}", libraries.running_qr(problem, chunk_rows)
    return _contest(problem, partial(accumulate, problem, chunk_rows), [peer], size=size)


def dask_chunks(draw: Draw, make: Make, values: int) -> Contest:
    problem = _tall(draw, make, max(values, 100_000))
    chunk_rows = draw(max(len(problem.y) // 200, 500), len(problem.y) // 2)
    arrays = {"X": problem.X, "y": problem.y, "weights": problem.weights}
    lazy = {
        name: dask_array(array, name, chunk_rows)
        for name, array in arrays.items()
        if array is not None
    }
    in_dask, size = replace(problem, **lazy), f"{problem.size}, by {chunk_rows:,}"
    return _contest(problem, in_dask.fit, [libraries.dask_lstsq(in_dask)], size=size)


INTERFACES = {
    "fit": one_table,
    "frame": frame,
    "scikit-learn": estimator,
    "polynomial": polynomial,
    "wide": more_terms_than_rows,
    "batch": batch,
    "targets": targets,
    "gaps": partial(targets, gaps=0.25),
    "xarray": labelled_cube,
    "groups": groups,
    "rolling": rolling,
    "Accumulator": stream,
    "Dask": dask_chunks,
}


def _build(job: Any, flaw: str, seed: int, scale: float) -> Contest:
    rng = random.Random(seed)

    def draw(low: float, high: float) -> int:
        return round(math.exp(rng.uniform(math.log(low), math.log(max(low, high)))))

    values = draw(FEWEST_VALUES, MOST_VALUES * scale)
    return job(draw, partial(table, seed, flaw), values)


def _cases() -> list[Case]:
    rng = random.Random(int(os.environ.get("SWEEP_SEED", 0)))
    return [
        Case(f"{name}: {flaw}", partial(_build, job, flaw, rng.randrange(1 << 30)), (NO_LOSS,))
        for name, job in INTERFACES.items()
        for flaw in FLAWS
    ]


CASES = _cases()
