"""Seeded tables whose columns look like users' data."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.problems import Problem

Column = Callable[[np.random.Generator, tuple[int, ...]], Any]

COLUMNS: dict[str, Column] = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "skewed": lambda rng, shape: 4e4 * rng.lognormal(0, 1.2, shape),
    "count": lambda rng, shape: rng.poisson(3, shape),
    "year": lambda rng, shape: rng.uniform(1990, 2025, shape),
    "timestamp": lambda rng, shape: 1.7e9 + rng.uniform(0, 3e7, shape),
    "dummy": lambda rng, shape: rng.random(shape) < 0.3,
    "rare dummy": lambda rng, shape: rng.random(shape) < 0.01,
}
FLAWS = (
    "mixed",
    "float32",
    "weights",
    "own constant",
    "constant column",
    "all dummies",
    "sum of columns",
    "correlated",
    "exact",
)


def table(seed: int, flaw: str, shape: tuple[int, ...], targets: int = 0) -> Problem:
    """X of that `shape`, with columns of every kind and one of the `FLAWS`."""
    rng, (*rows, count) = np.random.default_rng(seed), shape
    kinds = ["normal", *random.Random(seed).choices(list(COLUMNS), k=count - 1)]
    X = np.stack([COLUMNS[kind](rng, tuple(rows)) for kind in kinds], axis=-1).astype(float)
    if flaw in ("own constant", "constant column"):
        X[..., count // 2] = 1.0
    elif flaw == "all dummies":
        levels = max(2, count // 2)
        X[..., -levels:] = np.eye(levels)[rng.integers(levels, size=rows)]
    elif flaw == "sum of columns":
        X[..., -1] = X[..., 0] + X[..., 1]
    elif flaw == "correlated":
        X[..., 1:] += 5 * X[..., :1] * _spreads(X)[1:]
    slopes = rng.standard_normal((count, targets or 1)) / _spreads(X)[:, None]
    y = (X - X.reshape(-1, count)[0]) @ slopes + 20
    y += rng.standard_normal(y.shape) * (flaw != "exact")
    y = y if targets else y[..., 0]
    if flaw == "float32":
        X, y = X.astype("float32"), y.astype("float32")
    weights = rng.lognormal(0, 1, X.shape[:-1]) if flaw == "weights" else None
    return Problem(X, y, weights=weights, intercept=flaw != "own constant")


def _spreads(X: np.ndarray) -> np.ndarray:
    spreads = X.reshape(-1, X.shape[-1])[:10_000].std(axis=0)
    return np.where(spreads > 0, spreads, 1.0)
