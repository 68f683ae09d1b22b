"""A block of rows on the array engine, with what each row counts for."""

from typing import NamedTuple

from ..inputs.convert import numbers_of, side_by_side
from ..inputs.data import Data
from ..libraries import Array, Backend, backend_of
from ..numerics.arithmetic import select, square_root
from ..numerics.double_double import Number, as_double_double, backend_for, rounded
from ..numerics.products import column_sums
from ..numerics.scalar import with_primitives
from .weights import refined_root, weigh_row, weight_power

_weigh_rows = with_primitives(weigh_row, where=select, sqrt=square_root)
_refined_roots = with_primitives(refined_root, where=select)


class Rows(NamedTuple):
    """All but `x` and `y` have shape (designs, rows, 1), or are None if all rows count the same.

    Invalid input stays in the block as NaN or infinity, and so shows up in its sums.
    """

    x: Number  # (designs, rows, features)
    y: Number  # (designs, rows, targets)
    present: Array | None = None  # neither padding nor of weight 0
    complete: Array | None = None  # neither padding nor with a gap
    usable: Array | None = None  # both
    weights: Array | None = None  # as the caller passed them, with 1 for a gap
    plain_root: Array | None = None  # of the weights
    is_sigma: bool = False

    def root(self, extended: bool = False) -> Number | None:
        """Square roots of the weights, 0 for a row that does not count; None if all are 1."""
        if self.weights is None:
            return None if self.usable is None else backend_of(self.usable).cast(self.usable)
        if extended:
            return _refined_roots(self.plain_root, as_double_double(self.weights), self.is_sigma)
        return self.plain_root

    def counts_by_row(self) -> Array:
        """(designs, rows, ROW_COUNTS)"""
        backend = backend_for(self.x)
        xp, ones = backend.xp, backend.xp.ones((*self.x.shape[:2], 1), dtype=backend.real)
        usable, present = (
            ones if a is None else backend.cast(a) for a in (self.usable, self.present)
        )
        logs = 0 * ones if self.weights is None else self.log_weights()
        return xp.concat([usable, present, logs], axis=-1)

    def log_weights(self) -> Array:
        xp = backend_of(self.weights).xp
        return xp.log(xp.where(self.usable, self.weights, 1.0)) * weight_power(self.is_sigma)

    def row_counts(self) -> Array:
        """(designs, ROW_COUNTS)"""
        if self.usable is not None:
            return column_sums(self.counts_by_row())
        return full_row_counts(backend_for(self.x), *self.x.shape[:2])


def full_row_counts(backend: Backend, designs: int, rows: int) -> Array:
    """The row counts of designs whose rows all have weight 1."""
    xp = backend.xp
    counts = xp.asarray([[rows, rows, 0]], dtype=backend.real)
    return counts * xp.ones((designs, 1), dtype=backend.real)


def rows_of(data: Data, backend: Backend, inside: Array | None = None) -> Rows:
    """A block of the data as numbers on `backend`. `inside` is False for rows that only pad it."""
    xp = backend.xp
    x = side_by_side(data.x, backend)
    y = numbers_of(data.y, backend)
    complete = inside
    if data.drop:
        gaps_x, gaps_y = xp.isnan(rounded(x)), xp.isnan(rounded(y))
        gaps = xp.any(gaps_x, axis=-1, keepdims=True) | xp.any(gaps_y, axis=-1, keepdims=True)
        x, y = select(~gaps_x, x), select(~gaps_y, y)
        complete = ~gaps if inside is None else inside & ~gaps
    if data.weights is None:
        return Rows(x, y, present=inside, complete=complete, usable=complete)
    passed = rounded(numbers_of(data.weights, backend))
    ones = xp.ones_like(passed)
    flags = (ones if flag is None else backend.cast(flag) for flag in (inside, complete))
    root, usable, present, weights = _weigh_rows(*flags, passed, data.is_sigma, data.drop)
    if complete is not None:
        complete = complete & (passed == passed)
    return Rows(x, y, present > 0, complete, usable > 0, weights, root, data.is_sigma)
