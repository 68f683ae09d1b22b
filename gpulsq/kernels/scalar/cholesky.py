"""The Cholesky factor of a packed Gram matrix, its inverse, and the substitutions."""

from math import sqrt
from typing import Any

from ...numerics.packed import row_start
from ...numerics.scalar import accumulator, independent
from .spec import INTERNAL, INVERSE, RAW, SQUARES, VARIANCES


def cholesky_in_place(gram: Any, first: int, size: int) -> None:
    """Cholesky by columns, in place, keeping the reciprocals of the diagonal."""
    for j in range(first, size):
        above = row_start(j)
        reciprocal = 1.0 / sqrt(gram[above + j])
        gram[above + j] = reciprocal
        for i in independent(j + 1, size):
            row = row_start(i)
            value = accumulator(gram[row + j])
            for k in range(first, j):
                value -= gram[row + k] * gram[above + k]
            entry = value * reciprocal
            gram[row + j] = entry
            gram[row + i] -= entry * entry


def invert(lower: Any, first: int, size: int, work: Any) -> Any:
    """Store the inverse factor and the squared norms of its columns; return kappa."""
    inverse = INVERSE * size
    if first:
        work[VARIANCES * size] = 0.0
        for i in independent(0, size):
            work[inverse + row_start(i)] = 0.0
    for j in independent(first, size):
        diagonal = lower[row_start(j) + j]
        work[inverse + row_start(j) + j] = diagonal
        variance = accumulator(diagonal * diagonal)
        for i in range(j + 1, size):
            row, at = row_start(i), accumulator(inverse + row_start(j) + j)
            value = accumulator(0.0)
            for k in range(j, i):
                value -= lower[row + k] * work[at]
                at += k + 1
            entry = value * lower[row + i]
            work[at] = entry
            variance += entry * entry
        work[VARIANCES * size + j] = variance
    kappa = accumulator(0.0)
    for j in range(first, size):
        kappa += work[VARIANCES * size + j] * work[SQUARES * size + j]
    return kappa


def outside_span(sums: Any, size: int, work: Any) -> Any:
    """The squared norm of what the terms of a model without an intercept leave of the constant."""
    for i in independent(1, size):
        inside = accumulator(0.0)
        for j in range(1, i + 1):
            inside += work[INVERSE * size + row_start(i) + j] * sums[row_start(j)]
        work[RAW * size + i] = inside
    outside = accumulator(sums[0])
    for i in range(1, size):
        outside -= work[RAW * size + i] * work[RAW * size + i]
    return outside


def substitute(lower: Any, at: int, first: int, size: int, work: Any) -> Any:
    """Forward and back substitution of the products at `lower[at]`; returns the explained
    sum of squares."""
    internal = INTERNAL * size
    explained = accumulator(0.0)
    work[internal] = 0.0
    for i in independent(first, size):
        work[internal + i] = lower[at + i]
    for k in range(first, size):
        value = work[internal + k] * lower[row_start(k) + k]
        work[internal + k] = value
        explained += value * value
        for i in independent(k + 1, size):
            work[internal + i] -= lower[row_start(i) + k] * value
    for i in range(size - 1, first - 1, -1):
        row = row_start(i)
        value = work[internal + i] * lower[row + i]
        work[internal + i] = value
        for k in independent(first, i):
            work[internal + k] -= lower[row + k] * value
    return explained
