"""Seeded data: standard normal features, with coefficients and noise of order 1."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

import gpulsq


@dataclass(frozen=True)
class Problem:
    X: Any
    y: Any
    degree: int = 1
    weights: Any = None
    missing: str = "raise"
    intercept: bool = True

    def fit(self, **options: Any) -> Any:
        stated = {"degree": self.degree, "weights": self.weights, "missing": self.missing}
        return gpulsq.fit(self.X, self.y, intercept=self.intercept, **stated, **options)

    @property
    def count(self) -> int:
        """How many fits this is: batch members or targets."""
        return self.y.size // self.X.shape[-2]

    @property
    def size(self) -> str:
        text = "{:,} x {}".format(*self.X.shape[-2:])
        text += f", degree {self.degree}" if self.degree > 1 else ""
        if self.X.ndim == 3:
            return f"{self.count:,} of {text}"
        return f"{text}, {self.count:,} targets" if self.y.ndim == 2 else text

    def part(self, index: int | slice) -> Self:
        """Some of the batch members or targets."""
        if self.X.ndim == 3:
            return self.rows(index)
        if self.y.ndim == 1:
            return self
        weights = self.weights[:, index] if np.ndim(self.weights) == 2 else self.weights
        return replace(self, y=self.y[:, index], weights=weights)

    def rows(self, index: Any) -> Self:
        weights = None if self.weights is None else self.weights[index]
        return replace(self, X=self.X[index], y=self.y[index], weights=weights)


def scaled(count: int, scale: float, least: int = 100) -> int:
    return max(round(count * scale), min(least, count))


def generate(
    rows: int,
    columns: int,
    *,
    batch: int = 0,
    targets: int = 0,
    degree: int = 1,
    twist: str = "plain",
    xp: Any = np,
) -> Problem:
    rng = xp.random.default_rng(0)
    X = rng.standard_normal((batch, rows, columns) if batch else (rows, columns))
    if twist == "correlated":
        X += 2 * rng.standard_normal((*X.shape[:-1], 1))  # every pair correlates at 0.8
    elif twist == "collinear":
        X[..., -1] = X[..., 0] + 1e-7 * X[..., -1]
    y = X @ rng.standard_normal((columns, targets) if targets else (columns,)) + 1
    if twist != "exact":
        y += rng.standard_normal(y.shape)
    problem = Problem(X, y, degree)
    match twist:
        case "float32":
            return replace(problem, X=X.astype("float32"), y=y.astype("float32"))
        case "Fortran":
            return replace(problem, X=xp.asfortranarray(X), y=xp.asfortranarray(y))
        case "weights":
            return replace(problem, weights=0.5 + rng.random(rows))
        case "offsets":
            return replace(problem, X=X + 1000, y=y + 1e6)
        case "gaps":
            y[rng.random(y.shape) < 0.3] = xp.nan
            return replace(problem, missing="drop")
    return problem


def group_labels(rows: int, shuffled: bool = False) -> np.ndarray:
    """Labels 0, 1, ... of ragged groups that average 100 rows."""
    rng = np.random.default_rng(1)
    labels = np.sort(rng.integers(max(rows // 100, 1), size=rows))
    return rng.permutation(labels) if shuffled else labels
