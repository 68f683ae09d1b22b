"""A fit timed beside hand-written normal equations, on as much data as takes a moment."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..api.fit import fit
from ..libraries import Array, Backend, to_host

LONG_ENOUGH = 0.04  # seconds; the data is quadrupled until a call takes this long
MOST_ROWS = 1 << 24
FEATURES = 8


class Timing(NamedTuple):
    shape: tuple[int, ...]
    gpulsq: float  # seconds
    by_hand: float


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
    xp, rng = backend.xp, np.random.default_rng(0)
    X, y = map(backend.from_host, (rng.normal(size=(1024, FEATURES)), rng.normal(size=1024)))
    while True:
        shape = y.shape if rows_each is None else (y.shape[0] // rows_each, rows_each)
        data = xp.reshape(X, (*shape, FEATURES)), xp.reshape(y, shape)
        ours = _best_time(lambda X, y: fit(X, y).coef, *data)
        theirs = _best_time(lambda X, y: centred_gram(xp, X, y), *data)
        if ours > LONG_ENOUGH / 4 or theirs > LONG_ENOUGH or y.shape[0] >= MOST_ROWS:
            return Timing(data[0].shape, ours, theirs)
        X, y = xp.concat([X] * 4), xp.concat([y] * 4)


def _best_time(call: Callable[[Array, Array], Array], X: Array, y: Array) -> float:
    """The first call may compile. Reading one coefficient waits for the device."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        coef = call(X, y)
        to_host(coef[(0,) * coef.ndim])
        times.append(time.perf_counter() - start)
    return min(times)
