"""Where the columns lie and how far they spread: the scaling in which rows are summed."""

from typing import NamedTuple

from ..libraries import Array, backend_of
from ..numerics.arithmetic import select
from ..numerics.double_double import DoubleDouble, Number, backend_for, rounded
from ..numerics.scalar import with_primitives
from ..terms.protocol import Terms
from ..terms.scaling import Scaling, Spread
from .rows import Rows
from .shift import snapped

_snapped = with_primitives(snapped, where=select)


class ColumnStats(NamedTuple):
    scaling: Scaling  # with weighted means as shifts
    weight_sum: Array  # (designs,): the sum of the weights over the square of `scaling.spread.root`


def centre_of(terms: Terms, rows: Rows) -> Scaling:
    """The weighted means of a few rows: a cheap shift, which the error estimate then checks."""
    x, y = rounded(rows.x), rounded(rows.y)
    xp = backend_of(x).xp
    if rows.usable is None:
        shares = xp.full((1, x.shape[1]), 1 / x.shape[1], dtype=x.dtype)
    else:
        shares = _shares(rows.root())[0]
    shift = _snapped((shares @ x)[:, 0, :], x[:, 0, :])
    return fitted_to_terms(terms, Scaling(shift, _snapped((shares @ y)[:, 0, :], y[:, 0, :])))


def column_stats(rows: Rows) -> ColumnStats:
    backend = backend_for(rows.x)
    xp, root = backend.xp, rows.root()
    designs, count, _ = rows.x.shape
    if root is None:
        shares = evenly = xp.full((1, count), 1 / count, dtype=backend.real)
        largest = xp.ones(designs, dtype=backend.real)
        weight_sum, heaviest = largest * count, None
    else:
        shares, largest, weight_sum = _shares(root)
        counted = backend.cast(shares > 0)
        evenly = counted / xp.clip(xp.sum(counted, axis=-1, keepdims=True), min=1.0)
        heaviest = counted * backend.cast(
            xp.arange(count) == xp.argmax(shares, axis=-1, keepdims=True)
        )

    def locate(values: Number) -> tuple[Array, Array]:
        # Measured from one of the rows, so that a constant column has no spread at all.
        pivot = rounded(values)[:, :1, :] if heaviest is None else heaviest @ rounded(values)
        offsets = rounded(values) - pivot
        if isinstance(values, DoubleDouble):
            offsets = offsets + values.low
        return (pivot + shares @ offsets)[:, 0, :], (evenly @ xp.abs(offsets))[:, 0, :]

    (shift, x_spread), (y_shift, y_spread) = locate(rows.x), locate(rows.y)
    return ColumnStats(Scaling(shift, y_shift, Spread(x_spread, y_spread, largest)), weight_sum)


def merge_column_stats(a: ColumnStats, b: ColumnStats) -> ColumnStats:
    xp = backend_of(a.weight_sum).xp
    first, second = a.scaling.spread, b.scaling.spread
    assert first is not None and second is not None
    root = xp.maximum(first.root, second.root)
    divisor = xp.where(root == 0, 1.0, root)
    weight_a = a.weight_sum * (first.root / divisor) ** 2
    weight_b = b.weight_sum * (second.root / divisor) ** 2
    weight_sum = weight_a + weight_b
    share = (weight_b / xp.where(weight_sum == 0, 1.0, weight_sum))[:, None]
    both = ((a.weight_sum != 0) & (b.weight_sum != 0))[:, None]

    def combine(
        mean_a: Array, mean_b: Array, spread_a: Array, spread_b: Array
    ) -> tuple[Array, ...]:
        gap = mean_b - mean_a
        mean = xp.where(share < 0.5, mean_a + share * gap, mean_b - (1 - share) * gap)
        return mean, xp.maximum(xp.maximum(spread_a, spread_b), xp.where(both, xp.abs(gap), 0.0))

    shift, x_spread = combine(a.scaling.shift, b.scaling.shift, first.x, second.x)
    y_shift, y_spread = combine(a.scaling.y_shift, b.scaling.y_shift, first.y, second.y)
    return ColumnStats(Scaling(shift, y_shift, Spread(x_spread, y_spread, root)), weight_sum)


def fitted_to_terms(terms: Terms, scaling: Scaling) -> Scaling:
    """`scaling` without the shifts that a model with no intercept cannot absorb."""
    if terms.intercept:
        return scaling
    xp, (shift, y_shift, spread) = backend_of(scaling.shift).xp, scaling
    if spread is not None:
        spread = spread._replace(y=xp.maximum(spread.y, xp.abs(y_shift)))
        if not terms.is_shifted:
            spread = spread._replace(x=xp.maximum(spread.x, xp.abs(shift)))
    return Scaling(
        shift if terms.is_shifted else xp.zeros_like(shift), xp.zeros_like(y_shift), spread
    )


def _shares(root: Array) -> tuple[Array, Array, Array]:
    """Weights as (designs, 1, rows) summing to 1, the largest root, and the mass."""
    xp = backend_of(root).xp
    largest = xp.max(root.mT, axis=-1, keepdims=True)
    weights = (root.mT / xp.where(largest == 0, 1.0, largest)) ** 2
    weight_sum = xp.sum(weights, axis=-1, keepdims=True)
    return (
        weights / xp.where(weight_sum == 0, 1.0, weight_sum),
        largest[:, 0, 0],
        weight_sum[:, 0, 0],
    )
