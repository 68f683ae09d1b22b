"""The sums of one small problem, in few calls into NumPy."""

from decimal import Decimal, localcontext
from functools import cache
from math import frexp, isfinite, sqrt
from typing import Any, NamedTuple

import numpy as np

from ..numerics.double_double import DoubleDouble, rounded, two_sum
from ..numerics.packed import lower_triangle, row_start
from ..numerics.products import BLAS_SUM_LENGTH, EXACT_SUM_LENGTH, SLICES, SUM_LENGTH, exact_slices
from ..numerics.scalar import LARGEST, SMALLEST
from ..solution.accept import EXTENDED_ERROR, LAST_DIGITS_ROWS, sum_error
from ..summary.rows import Rows
from ..summary.shift import snapped
from ..summary.weights import USABLE
from ..terms.protocol import Terms
from .scalar.spec import spec_for_terms
from .scalar.terms import expand_terms
from .unrolled import DECIMALS

BITS = 120  # kept of the products of columns of unit norm
# Adds up the products of slices that are of one size, which is exact for all but the smallest.
_ORDERS = (
    2.0**BITS
    * np.eye(SLICES)[np.add.outer(range(SLICES), range(SLICES)).clip(max=SLICES - 1).ravel()]
)


class SmallSums(NamedTuple):
    values: list[Any]  # packed, without the row counts; floats or decimals
    shifts: list[float]  # of the features and then the target
    row_counts: list[float]
    error: float


def plain_sums(terms: Terms, rows: Rows) -> SmallSums:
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
        expand_terms(spec_for_terms(terms), columns, values, shifts, 1, 1)
        np.multiply(values[-1], columns[0], out=columns[size])
        columns = columns[: size + 1]
    # Shorter sums round less, which matters where 13 digits are due.
    head = columns[:, :SUM_LENGTH] if count <= LAST_DIGITS_ROWS else columns
    gram = head @ head.T
    if (rest := columns[:, head.shape[1] :]).size:
        gram += rest @ rest.T
    row_counts = _row_counts(rows)
    length = SUM_LENGTH if count <= LAST_DIGITS_ROWS else BLAS_SUM_LENGTH
    error = sum_error(min(row_counts[USABLE], length))
    return SmallSums(gram.take(lower_triangle(size + 1)).tolist(), shifts, row_counts, error)


def exact_sums(terms: Terms, rows: Rows) -> SmallSums:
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
    expand_terms(spec_for_terms(terms), columns, values, shifts, 1, 1)
    columns.append(columns[0] * values[-1])
    parts = np.empty((2, size + 1, count))
    for at, column in enumerate(columns):
        parts[0, at], parts[1, at] = column.high, column.low

    return SmallSums(_exact_gram(parts), shifts, _row_counts(rows), EXTENDED_ERROR)


def _exact_gram(parts: np.ndarray) -> list[Decimal]:
    """Packed, of (high and low, columns, rows); see `exact_slices`."""
    _, size, count = parts.shape
    squares = np.vecdot(parts[0], parts[0]).tolist()
    if not all(square < LARGEST for square in squares):
        # No solve would accept them, so it need only learn whether they are finite.
        return [Decimal("1e300" if isfinite(sum(squares)) else "nan")] * row_start(size)
    norms = (
        sqrt(square) if square > SMALLEST else abs(column).sum()
        for square, column in zip(squares, parts[0], strict=True)
    )
    exponents = [frexp(norm)[1] for norm in norms]
    scaled = np.ldexp(parts, -np.array(exponents)[:, None])
    slices = np.array(exact_slices(DoubleDouble(*scaled))).reshape(-1, count)
    blocks = [slices[:, at : at + EXACT_SUM_LENGTH] for at in range(0, count, EXACT_SUM_LENGTH)]
    products = np.array([block @ block.T for block in blocks]).reshape(
        -1, SLICES, size, SLICES, size
    )
    by_entry = products.transpose(2, 4, 0, 1, 3).reshape(size * size, -1, SLICES * SLICES)
    # Python's integers add the rest exactly, and become decimals sooner than floats do.
    by_order = by_entry.take(lower_triangle(size), 0) @ _ORDERS
    totals = iter(by_order.reshape(len(by_order), -1).tolist())
    scales = [_power_of_two(exponent - BITS // 2) for exponent in exponents]
    with localcontext(DECIMALS):
        return [
            Decimal(sum(map(int, next(totals)))) * scale * other
            for at, scale in enumerate(scales)
            for other in scales[: at + 1]
        ]


@cache
def _power_of_two(exponent: int) -> Decimal:
    return DECIMALS.power(2, exponent)


def _row_counts(rows: Rows) -> list[float]:
    usable, present = (
        float(rows.x.shape[1] if flags is None else np.count_nonzero(flags))
        for flags in (rows.usable, rows.present)
    )
    return [usable, present, 0.0 if rows.weights is None else float(rows.log_weights().sum())]


class _One:
    """The constant term of rows without weights, which spares the products by it."""

    high, low = 1.0, 0.0

    def __mul__(self, other: DoubleDouble) -> DoubleDouble:
        return other


_ONE = _One()


def _read(terms: Terms, rows: Rows, values: np.ndarray) -> list[float]:
    """Fill `values` with the features and the target, by column, and return their shifts."""
    values[:-1] = rounded(rows.x)[0].T
    values[-1] = rounded(rows.y)[0, :, 0]
    root = rows.root()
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
