"""Features that are worked out from a column of X, a block at a time."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from ..libraries import Array, Backend
from ..numerics.double_double import DoubleDouble, Number, as_double_double, rounded
from .convert import TICKS_PER_SECOND, Derived, dtype_of, numbers_of


@dataclass(frozen=True)
class Indicators(Derived):
    """From the codes of a categorical column: 1 or 0 for each level from `first` on."""

    first: int
    levels: int
    dtype, is_read_in_place = np.dtype(bool), True

    @property
    def columns(self) -> int:
        return self.levels - self.first

    def numbers(self, backend: Backend) -> Number:
        codes = rounded(numbers_of(self.values, backend))
        indicators = backend.cast(
            codes == backend.xp.arange(self.first, self.levels, dtype=codes.dtype)
        )
        return indicators + codes * 0.0 if dtype_of(self.values).kind == "f" else indicators


@dataclass(frozen=True)
class InUnit(Derived):
    """Times or durations, counted in so many `seconds`."""

    seconds: int

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return dtype_of(self.values)

    @property
    def columns(self) -> int:
        return self.values.shape[2]

    @property
    def is_read_in_place(self) -> bool:  # type: ignore[override]
        return self.dtype.kind in "mM" and self.ticks < 1 << 62

    @property
    def ticks(self) -> int:
        return self.seconds * int(TICKS_PER_SECOND.get(np.datetime_data(self.dtype)[0], 1))

    def numbers(self, backend: Backend) -> Number:
        return as_double_double(numbers_of(self.values, backend)) / float(self.seconds)


@dataclass(frozen=True)
class Waves(Derived):
    """The sine and the cosine of each multiple of a phase, up to so many `harmonics`."""

    period: Fraction  # in seconds, for times
    harmonics: int
    dtype, is_read_in_place = np.dtype(float), False

    @property
    def columns(self) -> int:
        return 2 * self.harmonics

    def numbers(self, backend: Backend) -> Array:
        xp, angle = backend.xp, self._turns(backend) * (2 * math.pi)
        sine, cosine = waves = [xp.sin(angle), xp.cos(angle)]
        for _ in range(1, self.harmonics):
            last_sine, last_cosine = waves[-2:]
            waves += [
                last_sine * cosine + last_cosine * sine,
                last_cosine * cosine - last_sine * sine,
            ]
        return xp.moveaxis(xp.stack([wave[..., 0] for wave in waves]), 0, -1)

    def _turns(self, backend: Backend) -> Array:
        """The phase. A remainder is exact, so it keeps its digits however far x is from 0."""
        xp, x = backend.xp, numbers_of(self.values, backend)
        period = float(np.float32(self.period) if backend.real == xp.float32 else self.period)
        rest = xp.remainder(rounded(x), period)
        if excess := float(self.period - Fraction(period)):
            rest = rest - (rounded(x) - rest) * (excess / period)
        return (rest + x.low if isinstance(x, DoubleDouble) else rest) / period
