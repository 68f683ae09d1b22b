"""The Cholesky factor of a packed Gram matrix, its inverse, and the substitutions."""

from math import sqrt
from typing import Any

from ...numerics.packed import row_start
from ...numerics.scalar import accumulator, independent, where
from .spec import DEPENDENT, INTERNAL, INVERSE, SQUARES, VARIANCES, KernelSpec


def cholesky_in_place(spec: KernelSpec, gram: Any, smallest_pivot: Any, work: Any) -> None:
    """Cholesky by columns, in place, keeping the reciprocals of the diagonal.

    Those are 0 for the DEPENDENT terms. To find the rank, it adds to these any term whose pivot is
    less than `smallest_pivot` of its squared norm.
    """
    first, size = spec.first, spec.size
    for j in range(first, size):
        above = row_start(j)
        pivot = gram[above + j]
        if spec.finds_rank:
            is_small = pivot < work[SQUARES * size + j] * smallest_pivot
            work[DEPENDENT * size + j] = where(is_small, 1.0, work[DEPENDENT * size + j])
        reciprocal = where(work[DEPENDENT * size + j] > 0.0, 0.0, 1.0 / sqrt(pivot))
        gram[above + j] = reciprocal
        for i in independent(j + 1, min(size, j + 1 + spec.band)):
            row = row_start(i)
            value = accumulator(gram[row + j])
            for k in range(max(first, i - spec.band), j):
                value -= gram[row + k] * gram[above + k]
            entry = value * reciprocal
            gram[row + j] = entry
            gram[row + i] -= entry * entry


def invert(spec: KernelSpec, lower: Any, work: Any) -> Any:
    """Store the inverse factor and the squared norms of its columns; return kappa."""
    first, size, inverse = spec.first, spec.size, INVERSE * spec.size
    if first:
        work[VARIANCES * size] = 0.0
        for i in independent(0, size):
            work[inverse + row_start(i)] = 0.0
    for j in independent(first, size):
        diagonal = lower[row_start(j) + j]
        work[inverse + row_start(j) + j] = diagonal
        variance = accumulator(diagonal * diagonal)
        for i in range(j + 1, size):
            row, start = row_start(i), max(j, i - spec.band)
            value, at = accumulator(0.0), accumulator(inverse + row_start(start) + j)
            for k in range(start, i):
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
