"""Where the columns lie and how far they spread: the basis in which rows are summed."""

from typing import NamedTuple

from ..libraries import Array, backend_of
from .design import Basis, Spread
from .doubled import Doubled
from .model import Model
from .numbers import Number, backend_for, rounded
from .rows import Rows


class Survey(NamedTuple):
    basis: Basis  # with weighted means as shifts
    mass: Array  # (designs,): the sum of the weights over the square of `basis.spread.root`


def centre_of(model: Model, rows: Rows) -> Basis:
    """The weighted means of a few rows: a cheap shift, which the error estimate then checks."""
    x, y = rounded(rows.x), rounded(rows.y)
    xp = backend_of(x).xp
    if rows.usable is None:
        shares = xp.full((1, x.shape[1]), 1 / x.shape[1], dtype=x.dtype)
    else:
        shares = _shares(rows.root())[0]
    return for_model(model, Basis((shares @ x)[:, 0, :], (shares @ y)[:, 0, :]))


def survey_of(rows: Rows) -> Survey:
    backend = backend_for(rows.x)
    xp, root = backend.xp, rows.root()
    designs, count, _ = rows.x.shape
    if root is None:
        shares = evenly = xp.full((1, count), 1 / count, dtype=backend.real)
        largest = xp.ones(designs, dtype=backend.real)
        mass, heaviest = largest * count, None
    else:
        shares, largest, mass = _shares(root)
        counted = backend.cast(shares > 0)
        evenly = counted / xp.clip(xp.sum(counted, axis=-1, keepdims=True), min=1.0)
        heaviest = counted * backend.cast(
            xp.arange(count) == xp.argmax(shares, axis=-1, keepdims=True)
        )

    def locate(values: Number) -> tuple[Array, Array]:
        # Measured from one of the rows, so that a constant column has no spread at all.
        pivot = rounded(values)[:, :1, :] if heaviest is None else heaviest @ rounded(values)
        offsets = rounded(values) - pivot
        if isinstance(values, Doubled):
            offsets = offsets + values.low
        return (pivot + shares @ offsets)[:, 0, :], (evenly @ xp.abs(offsets))[:, 0, :]

    (shift, x_spread), (level, y_spread) = locate(rows.x), locate(rows.y)
    return Survey(Basis(shift, level, Spread(x_spread, y_spread, largest)), mass)


def merge_surveys(a: Survey, b: Survey) -> Survey:
    xp = backend_of(a.mass).xp
    first, second = a.basis.spread, b.basis.spread
    assert first is not None and second is not None
    root = xp.maximum(first.root, second.root)
    divisor = xp.where(root == 0, 1.0, root)
    mass_a, mass_b = a.mass * (first.root / divisor) ** 2, b.mass * (second.root / divisor) ** 2
    mass = mass_a + mass_b
    share = (mass_b / xp.where(mass == 0, 1.0, mass))[:, None]
    both = ((a.mass != 0) & (b.mass != 0))[:, None]

    def combine(
        mean_a: Array, mean_b: Array, spread_a: Array, spread_b: Array
    ) -> tuple[Array, ...]:
        gap = mean_b - mean_a
        mean = xp.where(share < 0.5, mean_a + share * gap, mean_b - (1 - share) * gap)
        return mean, xp.maximum(xp.maximum(spread_a, spread_b), xp.where(both, xp.abs(gap), 0.0))

    shift, x_spread = combine(a.basis.shift, b.basis.shift, first.x, second.x)
    level, y_spread = combine(a.basis.level, b.basis.level, first.y, second.y)
    return Survey(Basis(shift, level, Spread(x_spread, y_spread, root)), mass)


def for_model(model: Model, basis: Basis) -> Basis:
    """`basis` without the shifts that a model with no intercept cannot absorb."""
    if model.intercept:
        return basis
    xp, (shift, level, spread) = backend_of(basis.shift).xp, basis
    if spread is not None:
        spread = spread._replace(y=xp.maximum(spread.y, xp.abs(level)))
        if not model.shifted:
            spread = spread._replace(x=xp.maximum(spread.x, xp.abs(shift)))
    return Basis(shift if model.shifted else xp.zeros_like(shift), xp.zeros_like(level), spread)


def _shares(root: Array) -> tuple[Array, Array, Array]:
    """Weights as (designs, 1, rows) summing to 1, the largest root, and the mass."""
    xp = backend_of(root).xp
    largest = xp.max(root.mT, axis=-1, keepdims=True)
    weights = (root.mT / xp.where(largest == 0, 1.0, largest)) ** 2
    mass = xp.sum(weights, axis=-1, keepdims=True)
    return weights / xp.where(mass == 0, 1.0, mass), largest[:, 0, 0], mass[:, 0, 0]
