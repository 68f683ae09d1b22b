"""A block of rows, with what each row counts for."""

from typing import NamedTuple

from ..libraries import Array, Backend, backend_of
from .numbers import Number, backend_for, doubled, rounded, sqrt, where
from .products import column_sums

# Columns of a tally: usable rows, rows of nonzero weight (usable or not), sum of log weights.
USABLE, PRESENT, LOG_WEIGHT = range(3)


class Rows(NamedTuple):
    """Invalid input stays in the block as NaN or infinity, and so shows up in its sums."""

    x: Number  # (designs, rows, features)
    y: Number  # (designs, rows, targets)
    given: Array | None  # (designs, rows, 1): the weights or the sigmas
    sigma: bool
    present: Array | None  # (designs, rows, 1): neither padding nor of weight 0
    usable: Array | None  # (designs, rows, 1): present and not dropped

    def root(self, extended: bool = False) -> Number | None:
        """Square roots of the weights, 0 for a row that does not count; None if all are 1."""
        if self.usable is None:
            return None
        backend = backend_of(self.usable)
        root = backend.cast(self.usable)
        if self.given is None:
            return root
        xp, given = backend.xp, self.given
        if not self.sigma:  # the root of 0 has no derivative, and such a row is not usable anyway
            given = xp.where(given == 0, 1.0, given)
        if extended:
            root, given = doubled(root), doubled(given)
        if not self.sigma:
            return root * sqrt(given)
        return where((self.given > 0) & xp.isfinite(self.given), root / given, xp.nan)

    def row_tallies(self) -> Array:
        """(designs, rows, 3)"""
        backend = backend_for(self.x)
        xp = backend.xp
        shape = (*self.x.shape[:2], 1)
        usable = present = xp.ones(shape, dtype=backend.real)
        if self.usable is not None:
            usable = backend.cast(self.usable)
        if self.present is not None:
            present = backend.cast(self.present)
        logs = xp.zeros(shape, dtype=backend.real)
        if self.given is not None:
            logs = xp.log(xp.where(self.usable, self.given, 1.0)) * (-2.0 if self.sigma else 1.0)
        return xp.concat([usable, present, logs], axis=-1)

    def tally(self) -> Array:
        """(designs, 3)"""
        if self.usable is not None:
            return column_sums(self.row_tallies())
        return full_tally(backend_for(self.x), *self.x.shape[:2])


def full_tally(backend: Backend, designs: int, rows: int) -> Array:
    """The tally of designs whose rows all have weight 1."""
    xp = backend.xp
    counts = xp.asarray([[rows, rows, 0]], dtype=backend.real)
    return counts * xp.ones((designs, 1), dtype=backend.real)


def rows_of(
    x: Number, y: Number, given: Array | None, sigma: bool, drop: bool, inside: Array | None = None
) -> Rows:
    """Decide which rows count. `inside` is False for rows that only pad the block."""
    xp = backend_for(x).xp
    present = inside
    if given is not None:
        weighted = xp.ones_like(given, dtype=xp.bool) if sigma else given != 0
        present = weighted if inside is None else weighted & inside
    usable = present
    if drop:
        gaps_x, gaps_y = xp.isnan(rounded(x)), xp.isnan(rounded(y))
        gaps = xp.any(gaps_x, axis=-1, keepdims=True) | xp.any(gaps_y, axis=-1, keepdims=True)
        x, y = where(~gaps_x, x), where(~gaps_y, y)
        if given is not None:
            gaps = gaps | xp.isnan(given)
            given = xp.where(xp.isnan(given), 1.0, given)
        usable = ~gaps if present is None else present & ~gaps
    return Rows(x, y, given, sigma, present, usable)
