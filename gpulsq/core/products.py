"""Inner products over many rows, through the library's matrix product."""

from ..libraries import Array, backend_of
from .doubled import Doubled
from .numbers import (
    Number,
    concat,
    each,
    exactly_times,
    exponent_of,
    power_of_two,
    reshape,
    total,
)

# The rows that one matrix product adds up; these runs are then added pairwise.
RUN, EXACT_RUN = 128, 2048
WIDE = 162  # columns from which a product needs more rows to be efficient
LIBRARY_RUN = 384  # within a long product, BLAS adds about this many rows at a time
SLICE_BITS = 21  # two slices and an exact run fit a float64 exactly: 2 * 21 + 11 bits
SLICES = 4


def longest_sum(columns: int) -> int:
    return RUN if columns < WIDE else LIBRARY_RUN


def in_whole_runs(rows: int) -> int:
    """At most so many rows, such that neither they nor their runs leave a remainder to add."""
    unit = RUN * 64 if rows >= RUN * 64 else 1
    return rows // unit * unit


def inner_products(left: Number, right: Number) -> Number:
    """`left.mT @ right`, with an error that stops growing after one run of rows."""
    *batch, rows, columns = left.shape
    extended = isinstance(left, Doubled)
    product = _exact_product if extended else _plain_product
    run = EXACT_RUN if extended else RUN
    if not extended and left is right and columns >= WIDE:
        run = 16 * columns
    if rows <= run:
        return product(left, right)

    def both(cut: slice, *shape: int) -> Number:
        first = reshape(left[..., cut, :], (*batch, *shape, columns))
        if right is left:  # libraries halve the work when they see one operand twice
            return product(first, first)
        return product(first, reshape(right[..., cut, :], (*batch, *shape, right.shape[-1])))

    whole = rows // run * run
    result = total(both(slice(0, whole), rows // run, run), -3)
    return result if whole == rows else result + both(slice(whole, rows), rows - whole)


def column_sums(values: Number) -> Number:
    """Sums over rows. As a product, because CuPy reduces the long axis of a tall array slowly."""
    if isinstance(values, Doubled):
        return total(values, -2)
    ones = backend_of(values).xp.ones((*values.shape[:-1], 1), dtype=values.dtype)
    return inner_products(ones, values)[..., 0, :]


def _plain_product(left: Array, right: Array) -> Array:
    return left.mT @ right


def _exact_product(left: Doubled, right: Doubled) -> Doubled:
    """Cut both operands into slices of so few bits that their products have no rounding error."""
    xp = backend_of(left.high).xp
    left_slices, left_scale = _slices(left)
    right_slices, right_scale = (left_slices, left_scale) if right is left else _slices(right)
    products = left_slices.mT @ right_slices
    shape = (*products.shape[:-2], SLICES, left.shape[-1], SLICES, right.shape[-1])
    products = xp.reshape(products, shape)
    result = total(total(Doubled(products, xp.zeros_like(products)), -2), -3)
    return exactly_times(result, left_scale.mT * right_scale)


def _slices(values: Doubled) -> tuple[Array, Array]:
    xp = backend_of(values.high).xp
    norms = xp.sqrt(column_sums(values.high * values.high))[..., None, :]
    exponent = exponent_of(norms + 2.0**-500)
    scaled = each(lambda part: part * power_of_two(-exponent), values)
    rest, slices = scaled.high, []
    for index in range(1, SLICES):
        grid = 2.0 ** (SLICE_BITS * index)
        slices.append(xp.round(rest * grid) * (1 / grid))
        rest = rest - slices[-1]
    return concat([*slices, rest + scaled.low], -1), power_of_two(exponent)
