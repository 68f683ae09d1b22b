"""The shifts and scales that make the columns of a design well conditioned."""

from typing import NamedTuple

import numpy as np

from ..libraries import Array, backend_of
from ..numerics.double_double import DoubleDouble, Number, as_double_double, rounded
from ..numerics.powers_of_two import exactly_times, exponent_of
from ..numerics.trees import take, tree_map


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


class Scaling(NamedTuple):
    """What is subtracted from each column and, unless `spread` is None, how it is scaled."""

    shift: Array  # (designs, features)
    y_shift: Array  # (designs, targets)
    spread: Spread | None = None

    def finite(self) -> "Scaling":
        """With 0 for what is not finite: after such a shift, every row would pass for a gap."""
        xp = backend_of(self.shift).xp
        return tree_map(lambda part: xp.where(xp.isfinite(part), part, 0.0), self)

    def of_features(self, features: np.ndarray) -> "Scaling":
        spread = self.spread and self.spread._replace(x=take(self.spread.x, features, 1))
        return Scaling(take(self.shift, features, 1), self.y_shift, spread)

    def exponents(self) -> Exponents:
        assert self.spread is not None
        xp = backend_of(self.shift).xp
        x = xp.where(self.spread.x > 0, self.spread.x, xp.abs(self.shift))
        y = xp.where(self.spread.y > 0, self.spread.y, xp.abs(self.y_shift))
        return Exponents(exponent_of(x), exponent_of(y), exponent_of(self.spread.root))


def centred(values: Number, shift: Array, extended: bool = False) -> Number:
    """(..., rows, columns) less a shift for each column; exactly, if `extended`."""
    shift = shift[..., None, :]
    if extended:
        return as_double_double(values) - shift
    if isinstance(values, DoubleDouble):
        return (values.high - shift) + values.low
    return values - shift


class ShiftedFeatures(NamedTuple):
    """A block of features, or of targets, and how to shift and scale it."""

    x: Number  # (..., rows, features)
    shift: Array  # (..., features)
    scale: Array | None = None  # powers of two
    root: Number | None = None  # (..., rows, 1): the root of each row's weight
    extended: bool = False

    def values(self, shifted: bool = True) -> Number:
        """Shifted and scaled, but not weighted."""
        backend = backend_of(self.shift)
        values = centred(
            self.x, self.shift if shifted else backend.xp.zeros_like(self.shift), self.extended
        )
        if self.scale is None:
            return values
        if self.root is not None:
            # A deleted row may hold anything finite, and must not overflow once it is scaled.
            values = exactly_times(values, backend.cast(rounded(self.root) != 0))
        return exactly_times(values, self.scale[..., None, :])
