"""The packed sums of one small problem, without its row counts, in few calls into NumPy.

Each function also returns the shifts of the features and then the target.
"""

from decimal import Decimal
from math import frexp, fsum, ldexp, sqrt
from typing import Any

import numpy as np

from ..numerics.double_double import DoubleDouble, rounded, two_sum
from ..numerics.packed import lower_triangle, row_start
from ..numerics.products import EXACT_SUM_LENGTH, SLICES, SUM_LENGTH, exact_slices
from ..numerics.scalar import LARGEST
from ..solution.accept import LAST_DIGITS_ROWS
from ..summary.rows import Rows
from ..summary.shift import snapped
from ..terms.protocol import Terms
from .scalar.spec import KernelSpec
from .scalar.terms import expand_terms


def plain_sums(terms: Terms, spec: KernelSpec, rows: Rows) -> tuple[list[float], list[float]]:
    size, count, root = terms.size, rows.x.shape[1], rows.root()
    # Stored by column: the terms, the weighted target, then the shifted features and target.
    columns = np.empty((size + 1 + terms.features + 1, count))
    values = columns[size + 1 :]
    shifts = _read(terms, rows, values)
    values -= np.array(shifts)[:, None]
    _add_low_parts(rows, values)
    columns[0] = 1.0 if root is None else root[0, :, 0]
    if terms.is_linear and root is None:
        columns = columns[size:]
        columns[0] = 1.0
    else:
        expand_terms(spec, columns, values, shifts, 1, 1)
        np.multiply(values[-1], columns[0], out=columns[size])
        columns = columns[: size + 1]
    # Shorter sums round less, which matters where 13 digits are due.
    head = columns[:, :SUM_LENGTH] if count <= LAST_DIGITS_ROWS else columns
    gram = head @ head.T
    if (rest := columns[:, head.shape[1] :]).size:
        gram += rest @ rest.T
    return gram.take(lower_triangle(size + 1)).tolist(), shifts


def exact_sums(terms: Terms, spec: KernelSpec, rows: Rows) -> tuple[list[Decimal], list[float]]:
    """To the digits of double-double."""
    size, count, root = terms.size, rows.x.shape[1], rows.root(extended=True)
    high = np.empty((terms.features + 1, count))
    shifts = _read(terms, rows, high)
    high, low = two_sum(high, -np.array(shifts)[:, None])
    if _add_low_parts(rows, low):
        high, low = two_sum(high, low)
    values = [DoubleDouble(*parts) for parts in zip(high, low, strict=True)]
    columns: list[Any] = [_ONE if root is None else root[0, :, 0]] * size
    if root is not None and not isinstance(root, DoubleDouble):
        columns = [DoubleDouble(columns[0], 0.0)] * size
    expand_terms(spec, columns, values, shifts, 1, 1)
    columns.append(columns[0] * values[-1])
    parts = np.empty((2, size + 1, count))
    for at, column in enumerate(columns):
        parts[0, at], parts[1, at] = column.high, column.low

    squares = np.vecdot(parts[0], parts[0]).tolist()
    if not all(square < LARGEST for square in squares):  # no solve would accept them
        return [Decimal(sum(squares) * 0.0 + LARGEST)] * row_start(size + 1), shifts
    scales = np.array([[ldexp(1.0, frexp(sqrt(square))[1])] for square in squares])
    slices = np.array(exact_slices(DoubleDouble(*parts / scales))) * scales
    slices = slices.reshape(-1, count)
    blocks = [slices[:, at : at + EXACT_SUM_LENGTH] for at in range(0, count, EXACT_SUM_LENGTH)]
    products = np.array([block @ block.T for block in blocks])
    by_entry = products.reshape(-1, size + 1, SLICES, size + 1).transpose(1, 3, 0, 2)
    by_entry = by_entry.reshape((size + 1) ** 2, -1).take(lower_triangle(size + 1), 0)
    return list(map(_exact_total, by_entry.tolist())), shifts


class _One:
    """The constant term of rows without weights, which spares the products by it."""

    high, low = 1.0, 0.0

    def __mul__(self, other: DoubleDouble) -> DoubleDouble:
        return other


_ONE = _One()


def _exact_total(parts: list[float]) -> Decimal:
    parts.append(-(high := fsum(parts)))
    return Decimal(high) + Decimal(fsum(parts))


def _read(terms: Terms, rows: Rows, values: np.ndarray) -> list[float]:
    """Fill `values` with the features and the target, by column, and return their shifts."""
    values[:-1], values[-1], root = rounded(rows.x)[0].T, rounded(rows.y)[0, :, 0], rows.root()
    if root is None:
        means = values.sum(axis=1) / values.shape[1]
    else:
        weights = root[0, :, 0] ** 2
        means = values @ weights / (weights.sum() or 1.0)
    shifts = list(map(snapped, means.tolist(), values[:, 0].tolist()))
    if not terms.intercept:
        kept = terms.features * terms.is_shifted
        shifts[kept:] = [0.0] * (len(shifts) - kept)
    return shifts


def _add_low_parts(rows: Rows, values: np.ndarray) -> bool:
    """What one float could not hold of times and large integers. Returns whether there was any."""
    parts = [(values[:-1], rows.x), (values[-1:], rows.y)]
    parts = [(own, part) for own, part in parts if isinstance(part, DoubleDouble)]
    for own, part in parts:
        own += part.low[0].T
    return bool(parts)
