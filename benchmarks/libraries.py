"""Stock solvers as peers. Each starts from its own container, built off the clock."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import polars_ds
import scipy.linalg
import statsmodels.api as sm
import xarray as xr

from benchmarks.by_hand import with_ones
from benchmarks.case import LIBRARY, Peer
from benchmarks.machine import load_jax
from benchmarks.problems import Problem

LOOP_SAMPLE = 2000  # solvers that take one problem at a time are timed on this many at most


def stock(problem: Problem) -> list[Peer]:
    """Every CPU library that takes this problem."""
    peers = orthogonal(problem)
    rows, columns = problem.X.shape[-2:]
    one_target = problem.y.ndim < problem.X.ndim
    if one_target and columns < rows and _suits_polars(problem):
        peers.append(_polars_fit(problem))
    return peers


def orthogonal(problem: Problem) -> list[Peer]:
    """QR and SVD of the design. polars-ds is not one: it factors the Gram matrix."""
    complete = problem.missing == "raise"
    if problem.X.ndim == 2 and (complete or problem.y.ndim == 1):
        return [
            Peer(LIBRARY, "SciPy lstsq", partial(_lstsq, problem)),
            Peer(LIBRARY, "SciPy gels", partial(_gels, problem)),
        ]
    taken = min(problem.count, LOOP_SAMPLE)

    peers = _loops(problem.part, range(taken), taken / problem.count)
    if complete:
        head = problem.part(slice(10 * LOOP_SAMPLE))
        peers.append(Peer(LIBRARY, "NumPy batched qr", partial(_batched_qr, problem)))
        peers.append(
            Peer(LIBRARY, "SciPy batched lstsq", partial(_lstsq, head), head.count / problem.count)
        )
    return peers


def least_norm(problem: Problem) -> list[Peer]:
    def by_driver(driver: str) -> Peer:
        return Peer(LIBRARY, f"SciPy {driver}", partial(_lstsq, problem, driver), read=None)

    return [by_driver("gelsy"), by_driver("gelsd")]


def by_groups(problem: Problem, labels: np.ndarray) -> list[Peer]:
    """The loops are given their groups ready made."""
    members = np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1])
    taken = min(len(members), LOOP_SAMPLE)
    peers = _loops(lambda label: problem.rows(members[label]), range(taken), taken / len(members))
    is_sorted = bool((labels[1:] >= labels[:-1]).all())
    return peers + ([polars_groups(problem, labels, is_sorted)] if _suits_polars(problem) else [])


def by_windows(problem: Problem, window: int) -> list[Peer]:
    ends = range(window, len(problem.y) + 1)
    taken = ends[:LOOP_SAMPLE]
    peers = _loops(
        lambda end: problem.rows(slice(end - window, end)), taken, len(taken) / len(ends)
    )
    peers = [replace(peers[0], read=None)]  # the other is wrong on a singular window
    return peers + ([polars_rolling(problem, window)] if _suits_polars(problem) else [])


def running_qr(problem: Problem, chunk_rows: int) -> Peer:
    """No library fits a stream, so this stacks each chunk on the triangle so far."""

    def run() -> np.ndarray:
        triangle = np.empty((0, problem.X.shape[1] + problem.intercept + 1))
        for start in range(0, len(problem.y), chunk_rows):
            chunk = np.column_stack(
                _weighted_design(problem.rows(slice(start, start + chunk_rows)))
            )
            triangle = np.linalg.qr(np.concatenate([triangle, chunk]), mode="r")
        return np.linalg.lstsq(triangle[:, :-1], triangle[:, -1])[0][problem.intercept :]

    return Peer(LIBRARY, "NumPy qr by chunks", run, read=None)


def dask_lstsq(problem: Problem) -> Peer:
    import dask.array as da

    def run() -> np.ndarray:
        design = with_ones(da, problem.X).rechunk({1: -1}) if problem.intercept else problem.X
        root = 1.0 if problem.weights is None else da.sqrt(problem.weights)
        return da.linalg.lstsq((design.T * root).T, problem.y * root)[0].compute()

    return Peer(LIBRARY, "Dask lstsq", run, read=None)


def _loops(part: Callable[[int], Problem], taken: range, fraction: float) -> list[Peer]:
    def loop(solve: Callable[[Problem], np.ndarray]) -> list[np.ndarray]:
        return [solve(part(index)) for index in taken]

    solvers = {"SciPy lstsq loop": _lstsq, "SciPy gels loop": _gels}
    return [Peer(LIBRARY, name, partial(loop, solve), fraction) for name, solve in solvers.items()]


def _suits_polars(problem: Problem) -> bool:
    """polars-ds 0.13 cannot take weights under Polars 2."""
    return problem.degree == 1 and problem.weights is None


def statsmodels_ols(problem: Problem) -> Peer:
    design = with_ones(np, problem.X)
    return Peer(LIBRARY, "statsmodels", lambda: sm.OLS(problem.y, design).fit().params[1:])


def xarray_polyfit(problem: Problem) -> Peer:
    """`polyfit` takes only powers of a coordinate, so it gets another design of equal size."""
    taken = min(problem.count, LOOP_SAMPLE)
    rows, columns = problem.X.shape
    coords = {"time": np.linspace(-1, 1, rows)}
    cube = xr.DataArray(problem.y[:, :taken].copy(), coords, ("time", "pixel"))
    run = partial(cube.polyfit, "time", columns, skipna=True)
    return Peer(LIBRARY, "xarray polyfit", run, taken / problem.count, read=None)


def polars_groups(problem: Problem, labels: np.ndarray, is_sorted: bool) -> Peer:
    frame, expression = _polars_regression(problem)
    frame = frame.with_columns(label=pl.Series(labels))
    frame = frame.set_sorted("label") if is_sorted else frame
    return Peer(
        LIBRARY,
        "polars-ds",
        lambda: frame.group_by("label").agg(expression),
        read=lambda result: _polars_coef(result.sort("label")["coeffs"], problem),
    )


def polars_rolling(problem: Problem, window: int) -> Peer:
    frame, features = _polars_frame(problem)
    rolling = polars_ds.rolling_lin_reg(
        *features, target="y", window_size=window, add_bias=problem.intercept
    )
    return Peer(
        LIBRARY,
        "polars-ds",
        lambda: frame.select(rolling.alias("fit")),
        read=lambda result: _polars_coef(result.unnest("fit")["coeffs"], problem),
    )


def on_gpu(problem: Problem) -> list[Peer]:
    """The runner lists those that are not installed, or that fail at this size."""
    import cupy

    design = with_ones(cupy, problem.X)
    if problem.degree > 1:
        powers = [x**k for x in problem.X.T for k in range(1, problem.degree + 1)]
        design = cupy.stack([design[:, 0], *powers], axis=1)

    def torch_lstsq() -> Any:
        import torch

        tensors = torch.from_dlpack(design), torch.from_dlpack(problem.y[..., None])
        return cupy.from_dlpack(torch.linalg.lstsq(*tensors).solution[..., 1:, 0])

    def torch_cholesky() -> Any:
        import torch

        A, b = torch.from_dlpack(design), torch.from_dlpack(problem.y[..., None])
        factor, _ = torch.linalg.cholesky_ex(A.mT @ A)
        return cupy.from_dlpack(torch.cholesky_solve(A.mT @ b, factor)[..., 1:, 0])

    def jax_lstsq() -> Any:
        jnp = load_jax().numpy
        return jnp.linalg.lstsq(jnp.from_dlpack(design), jnp.from_dlpack(problem.y))[0][1:]

    peers = [
        Peer(LIBRARY, "torch lstsq", torch_lstsq),
        Peer(LIBRARY, "torch cholesky_ex", torch_cholesky),
    ]
    if design.ndim == 2:
        peers.append(Peer(LIBRARY, "JAX lstsq", jax_lstsq))
        peers.append(
            Peer(LIBRARY, "CuPy lstsq", lambda: cupy.linalg.lstsq(design, problem.y)[0][1:])
        )
    return [replace(peer, warm_up=True) for peer in peers]


def _weighted_design(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Column-major, which LAPACK factors in place."""
    X, y, weights, degree = problem.X, problem.y, problem.weights, problem.degree
    if problem.missing == "drop":
        present = ~np.isnan(y)
        X = X[present]
        y = y[present]
        weights = None if weights is None else weights[present]
    design = np.empty((*X.shape[:-2], 1 + X.shape[-1] * degree, X.shape[-2]), X.dtype).mT
    design[..., 0] = 1
    design[..., 1::degree] = X
    for power in range(2, degree + 1):
        lower, first = design[..., power - 1 :: degree], design[..., 1::degree]
        np.multiply(lower, first, out=design[..., power::degree])
    if weights is not None:
        root = np.sqrt(weights)
        design *= root[..., None]
        y = y * (root[..., None] if y.ndim == X.ndim else root)
    return design[..., 1 - problem.intercept :], y


def _lstsq(problem: Problem, driver: str = "gelsy") -> np.ndarray:
    """From version 1.18, SciPy loops over a batch in C."""
    design, y = _weighted_design(problem)
    options = {"overwrite_a": True, "check_finite": False, "lapack_driver": driver}
    if design.ndim == 3:
        return scipy.linalg.lstsq(design, y[..., None], **options)[0][:, problem.intercept :, 0]
    return scipy.linalg.lstsq(design, y, **options)[0][problem.intercept :].T


def _gels(problem: Problem) -> np.ndarray:
    """LAPACK's unpivoted QR, which `lstsq` does not offer."""
    design, y = _weighted_design(problem)
    gels, workspace = scipy.linalg.get_lapack_funcs(("gels", "gels_lwork"), (design, y))
    size = int(workspace(*design.shape, problem.count)[0])
    return gels(design, y, lwork=size, overwrite_a=True)[1][problem.intercept : design.shape[1]].T


def _batched_qr(problem: Problem) -> np.ndarray:
    design, y = _weighted_design(problem)
    factor = np.linalg.qr(np.concatenate([design, y[..., None]], axis=-1), mode="r")
    terms = design.shape[-1]
    params = np.linalg.solve(factor[:, :terms, :terms], factor[:, :terms, terms:])
    return params[:, problem.intercept :, 0]


def _polars_fit(problem: Problem) -> Peer:
    if problem.X.ndim == 3:
        head = problem.part(slice(10 * LOOP_SAMPLE))
        labels = np.repeat(np.arange(head.count), head.X.shape[1])
        return replace(polars_groups(head, labels, True), fraction=head.count / problem.count)
    frame, expression = _polars_regression(problem)
    return Peer(
        LIBRARY,
        "polars-ds",
        lambda: frame.select(expression),
        read=lambda result: _polars_coef(result["coeffs"], problem),
    )


def _polars_frame(problem: Problem) -> tuple[pl.DataFrame, list[str]]:
    columns = {f"x{j}": problem.X[..., j].ravel() for j in range(problem.X.shape[-1])}
    return pl.DataFrame(columns | {"y": problem.y.ravel()}, nan_to_null=True), list(columns)


def _polars_regression(problem: Problem) -> tuple[pl.DataFrame, pl.Expr]:
    frame, features = _polars_frame(problem)
    return frame, polars_ds.lin_reg(
        *features, target="y", add_bias=problem.intercept, singular_x_tol=0.0
    )


def _polars_coef(lists: pl.Series, problem: Problem) -> np.ndarray:
    columns = range(problem.X.shape[-1])  # the intercept comes last
    return np.stack([lists.list.get(j, null_on_oob=True).to_numpy() for j in columns], axis=1)
