"""Plain normal equations with an intercept, on NumPy or CuPy. Each returns `coef`."""

from itertools import pairwise
from typing import Any

import numpy as np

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


def with_ones(xp: Any, X: Any) -> Any:
    return xp.concatenate([xp.ones_like(X[..., :1]), X], axis=-1)


def _stack(xp: Any, X: Any, y: Any) -> Any:
    return xp.concatenate([xp.ones_like(X[..., :1]), X, y[..., None]], axis=-1)


def _solve(xp: Any, gram: Any) -> Any:
    return xp.linalg.solve(gram[..., :-1, :-1], gram[..., :-1, -1:])[..., 1:, 0]
