"""A fit timed beside hand-written normal equations, on as much data as takes a moment."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..api.fit import fit
from ..libraries import Array, Backend, to_host

LONG_ENOUGH = 0.04  # seconds; the data is quadrupled until a call takes this long
MOST_ROWS = 1 << 22
FEATURES = 8


class Timing(NamedTuple):
    shape: tuple[int, ...]
    gpulsq: float  # seconds
    by_hand: float
    difference: float  # the largest between their coefficients, which are near 1
    method: str


def centred_gram(xp: Any, X: Array, y: Array) -> Array:
    """`coef` with no copy of `X`: the intercept is eliminated through the column sums."""
    rows = X.shape[-2]
    sums = (xp.ones(rows, dtype=X.dtype) @ X)[..., None]
    transposed = X.swapaxes(-1, -2)
    gram = transposed @ X - sums * sums.swapaxes(-1, -2) / rows
    moment = transposed @ y[..., None] - sums * y.mean(-1)[..., None, None]
    return xp.linalg.solve(gram, moment)[..., 0]


def time_fits(backend: Backend, rows_each: int | None) -> Timing:
    """One tall problem or, with `rows_each`, a batch of problems with so many rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1024, FEATURES))
    y = X.sum(axis=1) + rng.normal(size=1024)
    while True:
        shape = y.shape if rows_each is None else (len(y) // rows_each, rows_each)
        timing = _timing(backend, X.reshape(*shape, FEATURES), y.reshape(shape))
        if timing.gpulsq > LONG_ENOUGH / 4 or timing.by_hand > LONG_ENOUGH or len(y) >= MOST_ROWS:
            return timing
        X, y = np.tile(X, (4, 1)), np.tile(y, 4)


def _timing(backend: Backend, X: Array, y: Array) -> Timing:
    X, y = backend.from_host(X), backend.from_host(y)
    result, by_hand = fit(X, y), partial(centred_gram, backend.xp)
    return Timing(
        shape=X.shape,
        gpulsq=_best_time(lambda X, y: fit(X, y).coef, X, y),
        by_hand=_best_time(by_hand, X, y),
        difference=float(np.abs(to_host(result.coef - by_hand(X, y))).max()),
        method=result.method,
    )


def _best_time(call: Callable[[Array, Array], Array], X: Array, y: Array) -> float:
    """Reading one coefficient waits for the device."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        coef = call(X, y)
        to_host(coef[(0,) * coef.ndim])
        times.append(time.perf_counter() - start)
    return min(times)
