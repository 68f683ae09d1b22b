"""Terms of rows in a shifted, scaled basis, and the changes between such bases."""

from typing import NamedTuple

import numpy as np

from ..libraries import Array, backend_of
from .doubled import Doubled
from .model import Model
from .numbers import (
    Number,
    backend_for,
    concat,
    doubled,
    each,
    exactly_times,
    exponent_of,
    power_of_two,
    rounded,
    take,
    times_power_of_two,
)
from .rows import Rows


class Spread(NamedTuple):
    """Typical magnitudes, zero where nothing varies. Only their powers of two are used."""

    x: Array  # (designs, features)
    y: Array  # (designs, targets)
    root: Array  # (designs,), of the square roots of the weights


class Exponents(NamedTuple):
    """The powers of two that the shifted features, targets and root weights are divided by."""

    x: Array
    y: Array
    root: Array


class Basis(NamedTuple):
    """What is subtracted from each column and, unless `spread` is None, how it is scaled."""

    shift: Array  # (designs, features)
    level: Array  # (designs, targets)
    spread: Spread | None = None

    def finite(self) -> "Basis":
        """With 0 for what is not finite: after such a shift, every row would pass for a gap."""
        xp = backend_of(self.shift).xp
        return each(lambda part: xp.where(xp.isfinite(part), part, 0.0), self)

    def exponents(self) -> Exponents | None:
        if self.spread is None:
            return None
        xp = backend_of(self.shift).xp
        x = xp.where(self.spread.x > 0, self.spread.x, xp.abs(self.shift))
        y = xp.where(self.spread.y > 0, self.spread.y, xp.abs(self.level))
        return Exponents(exponent_of(x), exponent_of(y), exponent_of(self.spread.root))


def design_of(model: Model, rows: Rows, basis: Basis, extended: bool) -> tuple[Number, Number]:
    """The terms and the shifted targets of `rows`, each row times the root of its weight."""
    constant, others, targets = design_in_parts(model, rows, basis, extended)
    return concat([constant, others], -1), targets


def design_in_parts(model: Model, rows: Rows, basis: Basis, extended: bool) -> tuple[Number, ...]:
    """`design_of` with the constant term apart, which saves a copy of the others."""
    exponents, root = basis.exponents(), rows.root(extended)
    x_scale = y_scale = None
    if exponents is not None:
        x_scale, y_scale = power_of_two(-exponents.x), power_of_two(-exponents.y)
        if root is not None:
            root = exactly_times(root, power_of_two(-exponents.root)[:, None, None])
    targets = centred(rows.y, basis.level, y_scale, root, extended)
    terms = terms_in_parts(model, rows.x, basis.shift, x_scale, root, extended)
    return *terms, targets if root is None else targets * root


def terms_of(
    model: Model, x: Number, shift: Array, scale: Array | None, root: Array | None = None
) -> Array:
    """(..., rows, terms) from (..., rows, features), with `root` or 1 as the constant term."""
    return concat(terms_in_parts(model, x, shift, scale, root, extended=False), -1)


def terms_in_parts(
    model: Model, x: Number, shift: Array, scale: Array | None, root: Number | None, extended: bool
) -> tuple[Number, Number]:
    leading = u = centred(x, shift, scale, root, extended)
    xp = backend_for(u).xp
    if model.shifted and not model.intercept:
        leading = centred(x, xp.zeros_like(shift), scale, root, extended)
    if root is None:
        return xp.ones_like(rounded(u)[..., :1]), _expand(model, leading, u)
    return root, _expand(model, leading * root, u)


def monomials(model: Model, values: Number) -> Number:
    """Each term's product of plain powers of `values`."""
    ones = backend_for(values).xp.ones_like(rounded(values)[..., :1])
    return concat([ones, _expand(model, values, values)], -1)


def term_exponents(model: Model, exponents: Array) -> Array:
    """The power of two that scales each term, from those that scale the features."""
    xp = backend_of(exponents).xp
    return concat(
        [xp.zeros_like(exponents[..., :1]), _expand(model, exponents, exponents, add=True)], -1
    )


def expansion(model: Model, offset: Number) -> Number:
    """The matrices `E` with `terms(u + offset) = E @ terms(u)`.

    Coefficients of `terms(u + offset)` times `E` are therefore coefficients of `terms(u)`.
    """
    rests, counts = model.link_matrices
    backend = backend_for(offset)
    return take(monomials(model, offset), rests, -1) * backend.from_host(counts)


def to_raw_powers(model: Model, shift: Array, exponents: Array | None, extended: bool) -> Number:
    """The expansion that turns internal coefficients into those of scaled, unshifted powers."""
    offset = -shift if exponents is None else -shift * power_of_two(-exponents)
    return expansion(model, doubled(offset) if extended else offset)


def rebased_coefficients(
    model: Model, coefficients: Array, old: tuple[Array, Array], new: tuple[Array, Array]
) -> Array:
    """Rows of `coefficients` in another basis; each basis is a shift and its exponents."""
    offset = (new[0] - old[0]) * power_of_two(-old[1])
    rescale = term_exponents(model, new[1] - old[1])[..., None, :]
    return times_power_of_two(coefficients @ expansion(model, offset), rescale)


def centred(
    values: Number, shift: Array, scale: Array | None, root: Number | None, extended: bool
) -> Number:
    shift = shift[..., None, :]
    if extended:
        values = doubled(values) - shift
    elif isinstance(values, Doubled):
        values = (values.high - shift) + values.low
    else:
        values = values - shift
    if scale is None:
        return values
    if root is not None:
        # A deleted row may hold anything finite, and must not overflow once it is scaled.
        values = exactly_times(values, backend_of(shift).cast(rounded(root) != 0))
    return exactly_times(values, scale[..., None, :])


def _expand(model: Model, leading: Number, u: Number, add: bool = False) -> Number:
    """Build the terms after the constant one degree at a time, then put them in order."""
    levels, previous = [leading], model.linear
    for degree in range(2, model.degree + 1):
        current = np.flatnonzero(model.degrees == degree)
        parents, factors = levels[-1], u
        if model.interactions:
            parents = take(parents, model.parent[current] - previous[0], -1)
            factors = take(u, model.feature[current], -1)
        levels.append(parents + factors if add else parents * factors)
        previous = current
    terms = concat(levels, -1)
    if model.degree == 1 or model.interactions or model.features == 1:
        return terms
    return take(terms, np.argsort(np.argsort(model.degrees[1:], kind="stable")), -1)
