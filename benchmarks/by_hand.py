"""Plain normal equations with an intercept, on NumPy or CuPy. Most return `coef`."""

from itertools import pairwise
from typing import Any

import numpy as np
import scipy.special

from gpulsq.check.timing import centred_gram


def stacked_gram(xp: Any, X: Any, y: Any) -> Any:
    """One copy, then one product."""
    stacked = _stack(xp, X, y)
    return _solve(xp, stacked.swapaxes(-1, -2) @ stacked)


def powers_then_gram(xp: Any, X: Any, y: Any, degree: int) -> Any:
    powers = xp.empty((X.shape[1], degree, len(X)))
    powers[:, 0] = X.T
    for power in range(1, degree):
        xp.multiply(powers[:, power - 1], powers[:, 0], out=powers[:, power])
    return centred_gram(xp, powers.reshape(-1, len(X)).T, y)


def one_product(xp: Any, X: Any, Y: Any) -> Any:
    design = with_ones(xp, X)
    return (xp.linalg.solve(design.T @ design, design.T) @ Y)[1:].T


def masked_outer_products(xp: Any, X: Any, Y: Any) -> Any:
    design = with_ones(xp, X)
    present = ~xp.isnan(Y)
    outer = (design[:, :, None] * design[:, None, :]).reshape(len(X), -1)
    gram = (present.astype(Y.dtype).T @ outer).reshape(Y.shape[1], design.shape[1], -1)
    moment = xp.where(present, Y, 0).T @ design
    return xp.linalg.solve(gram, moment[..., None])[:, 1:, 0]


def gram_loop_over_slices(xp: Any, X: Any, y: Any, labels: Any, shuffled: bool) -> Any:
    stacked = _stack(xp, X, y)
    if shuffled:
        stacked = stacked.take(xp.argsort(labels), axis=0)
    edges = [0, *xp.bincount(labels).cumsum().tolist()]
    blocks = (stacked[start:stop] for start, stop in pairwise(edges))
    return _solve(xp, xp.array([block.T @ block for block in blocks]))


def binned_products(xp: Any, X: Any, y: Any, labels: Any) -> Any:
    columns = [xp.ones(len(y)), *xp.ascontiguousarray(X.T), y]
    gram = xp.empty((len(columns), len(columns), int(labels.max()) + 1))
    for i, j in zip(*np.triu_indices(len(columns)), strict=True):
        gram[i, j] = gram[j, i] = xp.bincount(labels, columns[i] * columns[j])
    return _solve(xp, gram.transpose(2, 0, 1))


def cumulative_sums(xp: Any, X: Any, y: Any, window: int) -> Any:
    columns = [xp.ones(len(y)), *xp.ascontiguousarray(X.T), y]
    gram = xp.empty((len(columns), len(columns), len(y) - window + 1))
    for i, j in zip(*np.triu_indices(len(columns)), strict=True):
        total = xp.cumsum(columns[i] * columns[j])
        gram[i, j] = total[window - 1 :]
        gram[i, j, 1:] -= total[:-window]
        gram[j, i] = gram[i, j]
    padding = xp.full((window - 1, X.shape[1]), xp.nan)
    return xp.concatenate([padding, _solve(xp, gram.transpose(2, 0, 1))])


def weighted_outer_products(design: Any, Y: Any, weights: Any) -> Any:
    outer = (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    gram = (weights.T @ outer).reshape(Y.shape[1], design.shape[1], -1)
    return np.linalg.solve(gram, ((weights * Y).T @ design)[..., None])[..., 0]


def running_gram(X: Any, y: Any, chunk_rows: int) -> Any:
    gram = np.zeros((X.shape[1] + 2,) * 2)
    for start in range(0, len(y), chunk_rows):
        rows, target = X[start : start + chunk_rows], y[start : start + chunk_rows]
        ones = np.ones(len(target))
        gram[0, 0] += len(target)
        gram[0, 1:-1] += ones @ rows
        gram[0, -1] += target.sum()
        gram[1:-1, 1:-1] += rows.T @ rows
        gram[1:-1, -1] += target @ rows
    gram[1:, 0] = gram[0, 1:]
    return _solve(np, gram)


def pvalues(X: Any, Y: Any) -> Any:
    design = with_ones(np, X)
    inverse, moment = np.linalg.inv(design.T @ design), design.T @ Y
    params, dof = inverse @ moment, len(design) - len(inverse)
    rss = np.einsum("nt,nt->t", Y, Y) - np.einsum("pt,pt->t", params, moment)
    stderr = np.sqrt(np.outer(rss / dof, inverse.diagonal()))
    return 2 * scipy.special.stdtr(dof, -np.abs(params.T / stderr))


def hc3_errors(X: Any, Y: Any) -> Any:
    design, pseudoinverse, residuals = _residuals(X, Y)
    leverage = np.einsum("np,pn->n", design, pseudoinverse)
    return np.sqrt((pseudoinverse / (1 - leverage)) ** 2 @ residuals**2).T


def hac_errors(X: Any, Y: Any, lags: int) -> Any:
    _, pseudoinverse, residuals = _residuals(X, Y)
    variance = pseudoinverse**2 @ residuals**2
    for lag in range(1, lags + 1):
        pairs = pseudoinverse[:, lag:] * pseudoinverse[:, :-lag] * 2 * (1 - lag / (lags + 1))
        variance += pairs @ (residuals[lag:] * residuals[:-lag])
    return np.sqrt(variance).T


def _residuals(X: Any, Y: Any) -> tuple[Any, Any, Any]:
    design = with_ones(np, X)
    pseudoinverse = np.linalg.solve(design.T @ design, design.T)
    return design, pseudoinverse, Y - design @ (pseudoinverse @ Y)


def with_ones(xp: Any, X: Any) -> Any:
    return xp.concatenate([xp.ones_like(X[..., :1]), X], axis=-1)


def _stack(xp: Any, X: Any, y: Any) -> Any:
    return xp.concatenate([xp.ones_like(X[..., :1]), X, y[..., None]], axis=-1)


def _solve(xp: Any, gram: Any) -> Any:
    return xp.linalg.solve(gram[..., :-1, :-1], gram[..., :-1, -1:])[..., 1:, 0]
