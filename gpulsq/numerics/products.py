"""Inner products over many rows, through the library's matrix product."""

import numpy as np

from ..libraries import Array, backend_of
from .arithmetic import pairwise_sum
from .double_double import DoubleDouble, Number, as_double_double
from .powers_of_two import exactly_times, exponent_of, power_of_two
from .trees import concat, reshape, tree_map

# The rows that one matrix product adds up; these sums are then added pairwise.
SUM_LENGTH, EXACT_SUM_LENGTH = 128, 2048
WIDE_COLUMNS = 162  # columns from which a product needs more rows to be efficient
BLAS_SUM_LENGTH = 384  # within a long product, BLAS adds about this many rows at a time
SLICE_BITS = 21  # two slices and an exact sum fit a float64 exactly: 2 * 21 + 11 bits
SLICES = 4


def longest_sum(columns: int) -> int:
    return SUM_LENGTH if columns < WIDE_COLUMNS else BLAS_SUM_LENGTH


def without_remainder(rows: int) -> int:
    """At most so many rows, such that neither level of their sums leaves a remainder to add."""
    unit = SUM_LENGTH * 64 if rows >= SUM_LENGTH * 64 else 1
    return rows // unit * unit


def inner_products(left: Number, right: Number) -> Number:
    """`left.mT @ right`, in short sums that are added pairwise, so its error stops growing."""
    *batch, rows, columns = left.shape
    extended = isinstance(left, DoubleDouble)
    product = _exact_product if extended else _plain_product
    length = EXACT_SUM_LENGTH if extended else SUM_LENGTH
    if not extended and left is right and columns >= WIDE_COLUMNS:
        length = 16 * columns
    if rows <= length:
        return product(left, right)

    def both(cut: slice, *shape: int) -> Number:
        first = reshape(left[..., cut, :], (*batch, *shape, columns))
        if right is left:  # libraries halve the work when they see one operand twice
            return product(first, first)
        return product(first, reshape(right[..., cut, :], (*batch, *shape, right.shape[-1])))

    whole = rows // length * length
    result = pairwise_sum(both(slice(0, whole), rows // length, length), -3)
    return result if whole == rows else result + both(slice(whole, rows), rows - whole)


def column_sums(values: Number) -> Number:
    """Sums over rows. As a product, because CuPy reduces the long axis of a tall array slowly."""
    if isinstance(values, DoubleDouble):
        return pairwise_sum(values, -2)
    ones = backend_of(values).xp.ones((*values.shape[:-1], 1), dtype=values.dtype)
    return inner_products(ones, values)[..., 0, :]


def sums_by_key(values: DoubleDouble | None, keys: np.ndarray, count: int) -> DoubleDouble:
    """(designs, count) from NumPy's (designs, rows) `values`, or from ones for a single design.

    Like `_exact_product`, it adds slices of so few bits that their sums do not round.
    """
    if values is None:
        return as_double_double(np.bincount(keys, minlength=count)[None].astype(float))
    designs, rows = values.shape
    keys = (keys + np.arange(designs)[:, None] * count).ravel()
    largest = np.abs(values.high).max(axis=1, keepdims=True)
    rest = values.high
    coarse = power_of_two(exponent_of(largest)) * 12.0 * rows
    slices = []
    for _ in range(2):
        slices.append((rest + coarse) - coarse)
        rest, coarse = rest - slices[-1], coarse * (rows * 2.0**-51)
    sums = [
        np.bincount(keys, part.ravel(), designs * count) for part in (*slices, rest + values.low)
    ]
    return reshape(as_double_double(sums[0]) + sums[1] + sums[2], (designs, count))


def _plain_product(left: Array, right: Array) -> Array:
    return left.mT @ right


def _exact_product(left: DoubleDouble, right: DoubleDouble) -> DoubleDouble:
    """Ozaki's splitting: cut both operands into slices of so few bits that the library's own
    product of them has no rounding error."""
    xp = backend_of(left.high).xp
    left_slices, left_scale = _scaled_slices(left)
    right_slices, right_scale = (
        (left_slices, left_scale) if right is left else _scaled_slices(right)
    )
    products = left_slices.mT @ right_slices
    shape = (*products.shape[:-2], SLICES, left.shape[-1], SLICES, right.shape[-1])
    products = xp.reshape(products, shape)
    result = pairwise_sum(pairwise_sum(DoubleDouble(products, xp.zeros_like(products)), -2), -3)
    return exactly_times(result, left_scale.mT * right_scale)


def _scaled_slices(values: DoubleDouble) -> tuple[Array, Array]:
    """The slices of columns scaled to at most unit norm, side by side, and the scales."""
    xp = backend_of(values.high).xp
    norms = xp.sqrt(column_sums(values.high * values.high))[..., None, :]
    exponent = exponent_of(norms + 2.0**-500)
    scaled = tree_map(lambda part: part * power_of_two(-exponent), values)
    return concat(exact_slices(scaled), -1), power_of_two(exponent)


def exact_slices(values: DoubleDouble) -> list[Array]:
    """`SLICES` parts of columns of at most unit norm, whose products round only in the last."""
    rest, slices = values.high, []
    for index in range(1, SLICES):
        coarse = 1.5 * 2.0 ** (52 - SLICE_BITS * index)  # adding it rounds to the slice's last bit
        slices.append((rest + coarse) - coarse)
        rest = rest - slices[-1]
    return [*slices, rest + values.low]
